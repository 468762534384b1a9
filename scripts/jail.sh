#!/bin/sh
# Runs a command where a real kubelet can do no harm. As root, a kubelet rewrites sysctls and
# cgroups; here those are read-only, and the network, processes and /var/lib are private.
set -eu

if [ "${1-}" != --inside ]; then
    exec unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
        "$0" --inside "$@"
fi
shift
[ $$ = 1 ] || { echo "jail.sh: --inside is for the script's own use" >&2; exit 2; }

ip link set lo up
for directory in /var/lib /var/log /run; do
    mount -t tmpfs tmpfs "$directory"
done
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
awk '$3 ~ /^cgroup/ {print $2}' /proc/mounts | while read -r cgroup; do
    mount -o remount,bind,ro "$cgroup"
done

# Not exec: this shell stays as the first process, to reap orphans.
"$@"
