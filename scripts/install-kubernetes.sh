#!/bin/sh
# Makes sure of etcd and Kubernetes 1.34.3: from PATH, or else from conda-forge into PREFIX.
set -eu
prefix=$1
version=1.34.3
PATH="$prefix/bin:$PATH"

# The version is read from the API server, so that no kubelet runs outside the jail.
if command -v etcd >/dev/null && command -v kubelet >/dev/null && command -v kubectl >/dev/null &&
    kube-apiserver --version 2>/dev/null | grep -q "v$version"; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "Put etcd and Kubernetes $version on PATH, or install micromamba." >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "kubernetes-node=$version" "kubernetes-server=$version" "kubernetes-client=$version" etcd
