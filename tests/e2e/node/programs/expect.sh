#!/bin/sh
# expect [COMMAND OUTPUT]... fails unless each shell command prints what follows it.
status=0
while [ $# -gt 0 ]; do
    output=$(eval "$1" 2>&1)
    [ "$output" = "$2" ] || { echo "unexpected: $1 printed '$output', not '$2'"; status=1; }
    shift 2
done
[ $status = 0 ] && echo "all is as expected"
