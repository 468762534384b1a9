"""Tells a plugin where the API server is: by a kubeconfig, or by a service account."""

import json
from dataclasses import replace
from pathlib import Path

from pluginwatcher.model.podspec import Absent, Container, PodSpec, Volume, VolumeMount

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def write_kubeconfig(path: Path, port: int, secret: str) -> None:
    """client-go sends no token over plain HTTP, so the secret is also part of the server's URL."""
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
    """Whether a cluster creates this missing object by itself. The sandbox then does so too."""
    is_ca = (absent.kind, absent.name) == ("ConfigMap", "kube-root-ca.crt") and not absent.variable
    return is_ca or absent.kind == "serviceAccountToken"


def with_service_account(pod: PodSpec, token: str, ca: bytes) -> PodSpec:
    """Add the service account volume to a pod, as admission does.

    Also fill in the tokens and the CA of the pod's own projected volumes.
    """
    files = {"token": token.encode(), "ca.crt": ca, "namespace": pod.namespace.encode()}
    volume = Volume(name=f"kube-api-access-{pod.uid[:5]}", kind="projected", files=files)
    automatic = VolumeMount(volume=volume, path=_SERVICE_ACCOUNT, read_only=True)
    # A kubelet gives a token to the user that all containers run as, whatever its volume's mode.
    users = {each.security.run_as_user for each in pod.containers}
    has_one_user = len(users) == 1 and users != {None}

    def filled(mount: VolumeMount) -> VolumeMount:
        provided = dict(
            ("ca.crt", ca) if each.kind == "ConfigMap" else (each.name, files["token"])
            for each in filter(is_provided, mount.volume.absent)
        )
        modes = dict.fromkeys(provided.keys() - {"ca.crt"}, 0o644) if has_one_user else {}
        old = mount.volume
        new = replace(old, files={**old.files, **provided}, modes={**old.modes, **modes})
        return replace(mount, volume=new)

    def admitted(container: Container) -> Container:
        mounts = tuple(map(filled, container.mounts))
        if pod.automounts_token and all(m.path.rstrip("/") != _SERVICE_ACCOUNT for m in mounts):
            mounts += (automatic,)
        return replace(container, mounts=mounts)

    return replace(pod, containers=tuple(map(admitted, pod.containers)))
