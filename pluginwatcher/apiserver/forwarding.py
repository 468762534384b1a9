"""Passes a plugin's request on to a real API server, and says whose fault a refusal is."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.status import MALFORMED, StatusError, Unserved
from pluginwatcher.kube.client import ApiError
from pluginwatcher.kube.transport.connection import ApiConnection
from pluginwatcher.manifest.secrets import mask_of
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.redaction import conceal

_JSON = "application/json"
_THROUGH_A_KUBELET = ("proxy", "log", "exec", "attach", "portforward")
"""The subresources for which the server must reach a node or a pod, which it cannot here."""


@dataclass(frozen=True)
class Response:
    code: int
    """It is 0 for a watch, which has been streamed to the plugin already."""
    body: Object | bytes
    media: str = _JSON

    def decoded(self) -> Object:
        """The body as a dict, which is empty if the body is not a JSON object."""
        with suppress(*MALFORMED):
            return dict(json.loads(self.body) if isinstance(self.body, bytes) else self.body)
        return {}


@dataclass(frozen=True)
class Forwarder:
    """The credentials with which a plugin's requests reach the server."""

    connection: ApiConnection
    is_own_account: bool = False
    """Whether they are the pod's own, so that a denial by the authorizer is the plugin's fault."""
    excuse: str = ""
    """A refusal with these words may come of credentials that differ from those in a cluster."""

    async def forward(self, exchange: Exchange, params: Mapping[str, str] = {}) -> Response:
        """Return the server's response, or raise StatusError. `params` replace the plugin's."""
        method, target, has_begun = exchange.method, exchange.target, False
        if params:
            path, _, query = target.partition("?")
            given = [(k, v) for k, v in parse_qsl(query, keep_blank_values=True) if k not in params]
            target = f"{path}?{urlencode([*given, *params.items()])}"
        headers = {k: v for k, v in exchange.headers.items() if k in ("content-type", "user-agent")}
        # Never ask for protobuf or CBOR, since we must read errors and written objects.
        accept = exchange.headers.get("accept", "*/*").split(",") if method == "GET" else []
        readable = (each for each in accept if "protobuf" not in each and "cbor" not in each)
        headers["accept"] = ",".join(readable) or _JSON
        has_secrets, unread = RequestPath.of(exchange.path).plural == "secrets", b""
        try:
            async with self.connection.forward(
                method, target, headers, exchange.body, is_watch=exchange.is_watch
            ) as reply:
                media = reply.headers.get("content-type", _JSON)
                if has_begun := exchange.is_watch and reply.status == 200:
                    exchange.start_stream(media)
                    async for chunk in reply.chunks:
                        if has_secrets:
                            *events, unread = (unread + chunk).split(b"\n")
                            _conceal_secrets(*events)
                        await exchange.send(chunk)
                    exchange.end_stream()
                    return Response(0, b"")
                body = b"".join([chunk async for chunk in reply.chunks])
        except ApiError as error:
            if has_begun:
                return Response(0, b"")
            raise Unserved(503, str(error)) from None
        answer = Response(reply.status, body, media)
        if answer.code >= 400:
            raise self.refusal(exchange.method, RequestPath.of(exchange.path), answer)
        if has_secrets:
            _conceal_secrets(body)
        return answer

    def refusal(self, method: str, place: RequestPath, answer: Response) -> StatusError:
        """It is Unserved if the plugin's own cluster might have served the request."""
        code, status = answer.code, answer.decoded()
        if not isinstance(status.get("message"), str):  # an unknown API group gets plain text
            reason = "has no such resource" if code == 404 else f"answered {code}"
            status = StatusError(code, f"the server {reason}").status()
        message = status["message"]
        is_denied = code == 403 and self.is_own_account
        may_work_elsewhere = (
            (ApiError(code, message).is_misconfigured and not is_denied)
            or (code == 404 and method != "DELETE" and place.may_exist_in_a_real_cluster)
            or (code != 403 and place.subresource.partition("/")[0] in _THROUGH_A_KUBELET)
            or (self.excuse and self.excuse in message)
        )
        return (Unserved if may_work_elsewhere else StatusError)(code, message, whole=status)


def _conceal_secrets(*answers: bytes) -> None:
    """Mask the values of the Secrets that the plugin reads, since it may log them.

    Each answer is a Secret, a list of them, or a watch event.
    """
    for answer in answers:
        with suppress(*MALFORMED):
            found = json.loads(answer)
            conceal(
                (base64.b64decode(value), mask_of(key))
                for secret in found.get("items") or [found.get("object", found)]
                for key, value in at(secret, "data").items()
            )
