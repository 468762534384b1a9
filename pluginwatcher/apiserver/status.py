"""The server's refusals, and the record that is kept of them."""

from collections.abc import Awaitable
from dataclasses import dataclass

from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.objects import Object

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    410: "Expired",
    413: "RequestEntityTooLarge",
    415: "UnsupportedMediaType",
    422: "Invalid",
    431: "BadRequest",
    501: "BadRequest",
    503: "ServiceUnavailable",
}


class StatusError(ApiError):
    """A real server would refuse the request too."""

    def __init__(
        self, code: int, message: str, reason: str = "", whole: Object | None = None
    ) -> None:
        """`whole` is the Status, if a real server has given one."""
        super().__init__(code, message)
        self.reason = reason or _REASONS.get(code, "InternalError")
        self._whole = whole

    def status(self) -> Object:
        if self._whole:
            return self._whole
        cause = {"code": self.code, "reason": self.reason, "message": str(self)}
        return {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", **cause}


class Unserved(StatusError):
    """A real cluster might have served the request, so what follows is not the driver's fault."""


@dataclass(frozen=True)
class Refused:
    method: str
    path: str
    plural: str
    code: int
    message: str

    def __str__(self) -> str:
        return f"{self.method} {self.path}: {self.message}"


async def succeeds(request: Awaitable[object], *, unless: int) -> bool:
    """False if the request is refused with this code. Any other refusal is raised."""
    try:
        await request
    except ApiError as error:
        if error.code != unless:
            raise
        return False
    return True
