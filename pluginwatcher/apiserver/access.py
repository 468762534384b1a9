"""How a driver is told of the server: by a kubeconfig, or as in a cluster."""

import json
from dataclasses import replace
from pathlib import Path

from pluginwatcher.model.podspec import Absent, Container, PodSpec, Volume, VolumeMount

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def write_kubeconfig(path: Path, port: int, secret: str) -> None:
    """client-go sends no token over plain HTTP, so the server's path holds the secret too."""
    name = "pluginwatcher"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": f"http://127.0.0.1:{port}/{secret}"}}],
        "users": [{"name": name, "user": {"token": secret}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(config, indent=2), encoding="utf-8")


def is_provided(absent: Absent) -> bool:
    """Whether a cluster provides this by itself, as we then do."""
    is_ca = (absent.kind, absent.name) == ("ConfigMap", "kube-root-ca.crt") and not absent.variable
    return is_ca or absent.kind == "serviceAccountToken"


def with_service_account(pod: PodSpec, token: str, ca: bytes) -> PodSpec:
    """The pod with the volume that admission adds, and with the tokens that it projects itself."""
    files = {"token": token.encode(), "ca.crt": ca, "namespace": pod.namespace.encode()}
    volume = Volume(name=f"kube-api-access-{pod.uid[:5]}", kind="projected", files=files)
    automatic = VolumeMount(volume=volume, path=_SERVICE_ACCOUNT, read_only=True)

    def filled(mount: VolumeMount) -> VolumeMount:
        provided = dict(
            ("ca.crt", ca) if each.kind == "ConfigMap" else (each.name, files["token"])
            for each in filter(is_provided, mount.volume.absent)
        )
        return replace(
            mount, volume=replace(mount.volume, files={**mount.volume.files, **provided})
        )

    def admitted(container: Container) -> Container:
        mounts = tuple(map(filled, container.mounts))
        if pod.automounts_token and all(m.path.rstrip("/") != _SERVICE_ACCOUNT for m in mounts):
            mounts += (automatic,)
        return replace(container, mounts=mounts)

    return replace(pod, containers=tuple(map(admitted, pod.containers)))
