#!/bin/sh
# The fake driver runs this before it mounts at $2. It prints what the kubelet has made there.
path=$2
modes=$(stat -c '"%n": "%a:%u:%g"' "${path%/*}/vol_data.json")
while [ "$path" != /var/lib/kubelet/pods ] && [ "$path" != /var/lib/kubelet/plugins/kubernetes.io/csi ]; do
    modes="$modes, $(stat -c '"%n": "%a:%u:%g"' "$path")"
    path=${path%/*}
done
echo "{\"call\": \"mount.fake\", \"path\": \"$2\", \"modes\": {$modes}, \"vol_data\": $(cat "${2%/*}/vol_data.json")}"
