#!/bin/sh
# Runs a command where a real kubelet can do no harm. As root, a kubelet rewrites sysctls and
# cgroups; here those are read-only, and the network, processes and /var/lib are private.
#
#     jail.sh [--node] COMMAND...
#
# --node makes room for a container runtime too, whose privileged pods get all of /dev and /sys.
# Root has the ids 0 to 65535 in the jail, and any other user has one. Jails can be nested.
set -eu

IDS=65536
NAMESPACES="--net --mount --pid --uts --ipc --fork --kill-child --mount-proc"

has_ids() {
    for map in uid_map gid_map; do
        awk -v ids=$IDS '$1 == 0 && $3 >= ids {ok = 1} END {exit !ok}' /proc/self/$map || return
    done
}

# Only a process outside a user namespace can give it more than one id.
give_ids_to() {
    ours=$(readlink /proc/self/ns/user)
    while [ "$(readlink "/proc/$1/ns/user")" = "$ours" ]; do sleep 0.01; done
    for map in gid_map uid_map; do
        echo "0 0 $IDS" >"/proc/$1/$map" || kill "$1"
    done
}

make_room_for_a_runtime() {
    mkdir /run/jail/etc /run/jail/work /run/jail/dev
    mount -t overlay -o lowerdir=/etc,upperdir=/run/jail/etc,workdir=/run/jail/work overlay /etc
    mount -t tmpfs -o mode=755 tmpfs /run/jail/dev
    for device in null zero full random urandom tty; do
        touch /run/jail/dev/$device
        mount --bind /dev/$device /run/jail/dev/$device
    done
    mount --move /run/jail/dev /dev
    mkdir /dev/shm
    mount -t tmpfs tmpfs /dev/shm
    ln -s /proc/self/fd /dev/fd
    mount -o remount,bind,ro /sys
    mount --make-rshared /
}

case ${1-} in
--inside) shift ;;
--await-ids)
    shift
    until grep -q . /proc/self/uid_map; do sleep 0.01; done
    exec unshare $NAMESPACES "$0" --inside "$@"
    ;;
*)
    if [ "$(id -u)" != 0 ]; then
        exec unshare --user --map-root-user $NAMESPACES "$0" --inside "$@"
    elif grep -qzx -e --inside /proc/1/cmdline && [ -d /run/jail ]; then
        exec unshare $NAMESPACES "$0" --inside "$@"
    elif has_ids; then
        (give_ids_to $$ &)
        exec unshare --user "$0" --await-ids "$@"
    fi
    exec unshare --user --map-root-user $NAMESPACES "$0" --inside "$@"
    ;;
esac
[ $$ = 1 ] || { echo "jail.sh: --inside is for the script's own use" >&2; exit 2; }

ip link set lo up
for directory in /var/lib /var/log /run; do
    mount -t tmpfs -o mode=755 tmpfs "$directory"
done
# The kernel lets a nested user namespace mount /proc only if some /proc has no part covered.
# This one is for that, and no path leads to it.
mkdir -p /run/jail/proc
mount -t proc proc /run/jail/proc
mount -t tmpfs -o mode=755 tmpfs /run/jail
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
awk '$3 ~ /^cgroup/ {print $2}' /proc/mounts | while read -r cgroup; do
    mount -o remount,bind,ro "$cgroup"
done
if [ "$1" = --node ]; then
    shift
    make_room_for_a_runtime
fi

# Not exec: this shell stays as the first process, to reap orphans.
"$@"
