#!/bin/sh
# Makes sure of etcd and Kubernetes 1.34.3, from PATH or else from conda-forge, and of the three
# kubelets before it. What is installed goes into folders of TOOLS.
set -eu
tools=$1
version=1.34.3
PATH="$tools/kubernetes/bin:$PATH"

install() {
    prefix=$tools/$1
    shift
    if ! command -v micromamba >/dev/null; then
        echo "Install micromamba, or put the programs of $* into $prefix/bin." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# The version is read from the API server, so that no kubelet runs outside the jail.
if ! { command -v etcd && command -v kubelet && command -v kubectl &&
    kube-apiserver --version | grep "v$version"; } >/dev/null 2>&1; then
    install kubernetes \
        "kubernetes-node=$version" "kubernetes-server=$version" "kubernetes-client=$version" \
        etcd=3.4.16
fi
for older in 1.31.4 1.32.3 1.33.4; do
    [ -x "$tools/kubelet-$older/bin/kubelet" ] || install "kubelet-$older" "kubernetes-node=$older"
done
