"""The client's errors: an unusable kubeconfig, and a failed request."""

import re

from pluginwatcher.model.text import printable

# Only the message of a Status identifies these two cases. ApiError parses it here, so that other
# code can use its attributes.
_BY_AUTHORIZER = re.compile(r"User .* cannot ")
"""An authorizer's 403, which is about the user. Admission's 403 is about the request's data."""
_TOO_BIG = re.compile("too large|larger than")
"""When etcd finds an object too big, the API server passes that on as an internal error."""


class ConfigError(Exception):
    """The kubeconfig, or something that it names, is unusable. The message names the field."""


class ApiError(Exception):
    """A request failed. The code is the HTTP status, or 0 if the server gave none."""

    def __init__(
        self, code: int, message: str, *, is_misconfigured: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(printable(message))
        self.code = code
        self.retry_after = retry_after
        """The seconds that the server asked us to wait before the next request."""
        is_unauthorized = code == 401 or (code == 403 and bool(_BY_AUTHORIZER.search(str(self))))
        self.is_misconfigured = is_misconfigured or is_unauthorized
        """Whether the fault is in our credentials or permissions, so that waiting will not help."""
        is_too_big = code == 500 and bool(_TOO_BIG.search(str(self)))
        is_invalid = code in (400, 403, 413, 422) and not self.is_misconfigured
        self.refuses_data = is_too_big or is_invalid
        """Whether the same request with other content may succeed."""
