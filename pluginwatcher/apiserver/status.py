"""The errors with which the API server answers, and the sandbox's record of one."""

from collections.abc import Awaitable
from dataclasses import dataclass

from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.objects import Object

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""The exceptions that our code raises on JSON whose shape does not fit its kind."""

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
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
    """An error that is sent as a Status object. A real API server would give it too."""

    def __init__(
        self, code: int, message: str, reason: str = "", whole: Object | None = None
    ) -> None:
        """`whole` is a real server's Status object, which is then passed on unchanged."""
        super().__init__(code, message)
        self.reason = reason or _REASONS.get(code, "InternalError")
        self._whole = whole

    def status(self) -> Object:
        if self._whole:
            return self._whole
        cause = {"code": self.code, "reason": self.reason, "message": str(self)}
        return {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", **cause}


class Unserved(StatusError):
    """A request that fails here, but that a real cluster might have served.

    If the plugin fails afterwards, that is not taken to be its fault.
    """


@dataclass(frozen=True)
class Refused:
    """One request of a plugin that was answered with an error."""

    method: str
    path: str
    plural: str
    code: int
    message: str

    def __str__(self) -> str:
        return f"{self.method} {self.path}: {self.message}"


async def succeeds(request: Awaitable[object], *, unless: int) -> bool:
    """Await a request. Return False if it fails with the code `unless`, and raise other errors."""
    try:
        await request
    except ApiError as error:
        if error.code != unless:
            raise
        return False
    return True
