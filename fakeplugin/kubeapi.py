"""As much of a Kubernetes client as the fake DRA driver needs."""

import base64
import json
import os
import ssl
import tempfile
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

import yaml

from fakeplugin.spec import IN_CLUSTER

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = 5


class Client:
    def __init__(self, kubeconfig: str) -> None:
        """Raise ValueError if the file cannot be used. Nothing is sent yet."""
        try:
            cluster, user, self._base = _settings(kubeconfig)
            self._server = cluster["server"].rstrip("/")
            token = self._file(user, "tokenFile").decode().strip() or user.get("token")
            self._headers = {"Authorization": f"Bearer {token}"} if token else {}
            handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
            handlers.append(urllib.request.HTTPSHandler(context=self._tls(cluster, user)))
        except (OSError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise ValueError(f"cannot use the kubeconfig {kubeconfig}: {error!r}") from None
        self._opener = urllib.request.build_opener(*handlers)

    def send(self, method: str, path: str, body: object = None) -> Any:
        """The server's answer, or None for 404. Any other failure is an OSError."""
        data = None if body is None else json.dumps(body).encode()
        headers = self._headers | {"Content-Type": "application/json"}
        request = urllib.request.Request(self._server + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=_TIMEOUT) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 404:
                    return None
                raise OSError(f"{method} {path}: {error.code} {error.read(500)!r}") from None
        except HTTPException as error:
            raise OSError(f"{method} {path}: {error!r}") from None

    def _file(self, holder: dict[str, Any], key: str) -> bytes:
        if data := holder.get(f"{key}-data"):
            return base64.b64decode(data)
        return Path(self._base, holder[key]).read_bytes() if holder.get(key) else b""

    def _tls(self, cluster: dict[str, Any], user: dict[str, Any]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if cluster.get("insecure-skip-tls-verify"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority := self._file(cluster, "certificate-authority"):
            context.load_verify_locations(cadata=authority.decode())
        elif self._server.startswith("https:"):
            context.load_default_certs()
        if certificate := self._file(user, "client-certificate"):
            with tempfile.NamedTemporaryFile(buffering=0) as chain:
                chain.write(certificate + b"\n" + self._file(user, "client-key"))
                context.load_cert_chain(chain.name)
        return context


def _settings(kubeconfig: str) -> tuple[dict[str, Any], dict[str, Any], Path]:
    """The cluster, the user, and the directory that their paths are relative to."""
    if kubeconfig == IN_CLUSTER:
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        cluster = {"server": server, "certificate-authority": "ca.crt"}
        return cluster, {"tokenFile": "token"}, _ACCOUNT
    config = yaml.safe_load(Path(kubeconfig).read_bytes())

    def named(kind: str) -> dict[str, dict[str, Any]]:
        return {each["name"]: each[kind] for each in config.get(f"{kind}s") or ()}

    context = named("context")[config["current-context"]]
    user = named("user").get(context.get("user", "")) or {}
    return named("cluster")[context["cluster"]], user, Path(kubeconfig).parent
