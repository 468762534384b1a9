#!/bin/sh
# Makes sure of containerd, runc, the loopback CNI plugin and a static busybox, in TOOLS/runtime/bin.
# Debian's packages are unpacked and not installed, so that no service starts.
set -eu
bin=$1/runtime/bin
[ ! -d "$bin" ] || exit 0

mkdir -p "$1/runtime"
unpacked=$(mktemp -d "$1/runtime/unpacked.XXXXXX")
trap 'rm -rf "$unpacked"' EXIT
cd "$unpacked"
packages="containerd runc containernetworking-plugins busybox-static"
apt-get download -qq $packages || { apt-get update -qq && apt-get download -qq $packages; }
for package in *.deb; do
    dpkg-deb --extract "$package" root
done
mkdir bin
for program in containerd containerd-shim-runc-v2 ctr runc loopback busybox; do
    mv "$(find root -type f -perm -u+x -name $program \( -path '*bin/*' -o -path '*/cni/*' \))" bin/
done
mv bin "$bin"
