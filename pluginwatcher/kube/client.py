"""The only module that knows lightkube. It gives the connection; objects stay plain dicts.

lightkube's typed calls are passed over because they cannot delete a collection by field, and
they drop the fields that their models do not know.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx2 as httpx
import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config import client_adapter
from lightkube.config.models import User

from pluginwatcher.errors import SetupError
from pluginwatcher.kube.objects import FIELD_MANAGER, Object
from pluginwatcher.text import printable

POLL_SECONDS = 3
POLLS_PER_WATCH = 20
"""A forbidden watch is tried again only this seldom: each try is a 403 in the audit log."""


@dataclass(frozen=True)
class Kind:
    group: str
    plural: str
    namespace: str = ""

    def url(self, *rest: str) -> str:
        base = f"apis/{self.group}/v1" if self.group else "api/v1"
        scope = ("namespaces", self.namespace) if self.namespace else ()
        return "/".join((base, *scope, self.plural, *rest))


NODES = Kind("", "nodes")
CSINODES = Kind("storage.k8s.io", "csinodes")
CSIDRIVERS = Kind("storage.k8s.io", "csidrivers")
SLICES = Kind("resource.k8s.io", "resourceslices")
LEASES = Kind("coordination.k8s.io", "leases", "kube-node-lease")
CLAIMS = Kind("", "persistentvolumeclaims")
VOLUMES = Kind("", "persistentvolumes")


class ApiError(Exception):
    """A request failed. The code is the HTTP status, or 0 if the server gave none."""

    def __init__(self, code: int, message: str, *, is_misconfigured: bool = False) -> None:
        super().__init__(printable(message))
        self.code = code
        # RBAC and the Node authorizer word a refusal so; admission, which judges data, does not.
        self.is_misconfigured = (
            is_misconfigured
            or code == 401
            or (code == 403 and " cannot " in message and "User " in message)
        )

    @property
    def refuses_data(self) -> bool:
        is_too_big = self.code == 500 and ("too large" in str(self) or "larger than" in str(self))
        return is_too_big or (self.code in (400, 403, 413, 422) and not self.is_misconfigured)


class Reader:
    """An API server that can only be read."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def get(self, kind: Kind, name: str) -> Object | None:
        try:
            return await self._request("GET", kind.url(name))
        except ApiError as error:
            if error.code != 404:
                raise
        return None

    async def items(self, kind: Kind, selector: str = "") -> AsyncIterator[Object]:
        params = {"fieldSelector": selector, "limit": "500"}
        while True:
            page = await self._request("GET", kind.url(), params)
            for item in page["items"]:
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token

    async def watch(
        self, kind: Kind, selector: str, on_change: Callable[[Object | None], None]
    ) -> None:
        """For ever, report each new state of the selected objects.

        None means "read again": something was deleted, or a change may have been missed. Where
        watching is forbidden, as it is for a node and its CSINode, that comes every few seconds.
        """
        params = {"watch": "true", "fieldSelector": selector, "timeoutSeconds": "300"}
        while True:
            try:
                async with self._send("GET", kind.url(), params, read_timeout=330) as response:
                    on_change(None)
                    async for line in _lines(response):
                        event = json.loads(line)
                        is_state = event["type"] in ("ADDED", "MODIFIED")
                        on_change(event["object"] if is_state else None)
            except ApiError as error:
                on_change(None)
                for _ in range(POLLS_PER_WATCH if error.code in (403, 404) else 0):
                    await asyncio.sleep(POLL_SECONDS)
                    on_change(None)
            await asyncio.sleep(1)

    async def _request(
        self,
        method: str,
        url: str,
        params: Mapping[str, str] | None = None,
        body: Object | None = None,
    ) -> Object:
        async with self._send(method, url, params, body) as response:
            reply: Object = json.loads(await response.aread())
            return reply

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        url: str,
        params: Mapping[str, str] | None,
        body: Object | None = None,
        read_timeout: float = 10,
    ) -> AsyncIterator[httpx.Response]:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        server = self._http.base_url.netloc.decode()
        try:
            async with self._http.stream(
                method,
                url,
                params=params,
                content=None if body is None else json.dumps(body),
                headers={"Content-Type": media, "User-Agent": FIELD_MANAGER},
                timeout=httpx.Timeout(10, connect=3, read=read_timeout),
            ) as response:
                if not response.is_success:
                    await response.aread()
                    raise ApiError(response.status_code, _complaint(response))
                yield response
        except json.JSONDecodeError:
            message = f"{server}, or the credential plugin, did not answer with JSON"
            raise ApiError(0, message, is_misconfigured=True) from None
        except (httpx.LocalProtocolError, UnicodeError):  # their text would quote the token
            message = "the token has characters that no token may have"
            raise ApiError(0, message, is_misconfigured=True) from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            message = f"cannot reach the API server at {server}: {error or type(error).__name__}"
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in message
            raise ApiError(0, message, is_misconfigured=is_untrusted) from None
        except (ConfigError, OSError, KeyError):  # their text may quote a plugin's output
            message = (
                "the kubeconfig's tokenFile or exec plugin gave no token. "
                "Plugins that issue certificates or need KUBERNETES_EXEC_INFO are not supported"
            )
            raise ApiError(0, message, is_misconfigured=True) from None


class Writer(Reader):
    async def create(self, kind: Kind, body: Object) -> Object:
        return await self._request("POST", kind.url(), None, body)

    async def patch(self, kind: Kind, live: Object, patch: Object, *subresource: str) -> Object:
        """Apply a merge patch, provided that the object is still as we saw it."""
        metadata = patch.get("metadata", {}) | {
            "resourceVersion": live["metadata"]["resourceVersion"]
        }
        url = kind.url(live["metadata"]["name"], *subresource)
        return await self._request("PATCH", url, None, patch | {"metadata": metadata})

    async def delete_all(self, kind: Kind, selector: str) -> None:
        await self._request("DELETE", kind.url(), {"fieldSelector": selector})

    async def may(self, verb: str, kind: Kind, name: str, subresource: str = "") -> bool:
        attributes = {"verb": verb, "group": kind.group, "resource": kind.plural, "name": name}
        spec = {"resourceAttributes": attributes | {"subresource": subresource}}
        reviews = Kind("authorization.k8s.io", "selfsubjectaccessreviews")
        return bool((await self.create(reviews, {"spec": spec}))["status"]["allowed"])


async def _lines(response: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own would also split at U+0085, which may stand inside a JSON string."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line


def _complaint(response: httpx.Response) -> str:
    if response.status_code == 401:
        return "the API server does not accept our credentials (401 Unauthorized)"
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return f"the API server answered {response.status_code} {response.reason_phrase}"


def connect(kubeconfig: Path | None) -> httpx.AsyncClient:
    """A client for this file, or with None for the pod's service account. Nothing is looked up."""
    source = f"the kubeconfig {kubeconfig}" if kubeconfig else "the pod's service account"
    # Parsers quote what they stumble on, which may be a token: only our own words go out.
    try:
        config = _read(kubeconfig) if kubeconfig else _in_cluster()
        server = urlsplit(config.cluster.server)
        if server.scheme not in ("http", "https") or not server.hostname:
            raise ConfigError("its server is not an https:// address")
        # Like kubectl, never send a proxy what is meant for this machine.
        is_remote = server.hostname not in ("localhost", "127.0.0.1", "::1")
        return client_adapter.AsyncClient(
            config, client_adapter.ConnectionParams(trust_env=is_remote)
        )
    except ConfigError as error:
        reason = str(error)
    except ssl.SSLError:
        reason = "a certificate or key in it is not valid PEM"
    except OSError as error:
        reason = f"cannot read {error.filename or 'a file that it names'}: {error.strerror}"
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        reason = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError, httpx.InvalidURL):
        reason = "its clusters, contexts or users are missing or malformed"
    raise SetupError(f"cannot use {source}: {reason}")


def _read(path: Path) -> SingleConfig:
    document = yaml.safe_load(path.read_bytes())
    document["users"] = document.get("users") or []
    config = KubeConfig.from_dict(document, path).get()
    assert config
    user = config.user or User()
    if user.token:
        user.token = user.token.strip()
    if user.token_file:
        user.token_file = str(config.abs_file(user.token_file))
    if user.exec:  # lightkube refuses v1, although a token comes back in the same form
        user.exec.apiVersion = "client.authentication.k8s.io/v1beta1"
    return config._replace(user=user)


def _in_cluster() -> SingleConfig:
    try:
        config = KubeConfig.from_service_account().get()
    except (ConfigError, KeyError):
        raise ConfigError("this is not a pod with a service account; use --kubeconfig") from None
    assert config
    return config
