"""The two ways in which we fail to use an API server."""

import re

from pluginwatcher.model.text import printable

# For these two cases, a Status has no field but its message. Everybody else reads the attributes.
_BY_AUTHORIZER = re.compile(r"User .* cannot ")
"""Authorizers, which judge the user, and admission, which judges the data, both say Forbidden."""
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
        """The seconds for which the server asked to be left alone."""
        is_unauthorized = code == 401 or (code == 403 and bool(_BY_AUTHORIZER.search(str(self))))
        self.is_misconfigured = is_misconfigured or is_unauthorized
        """Whether the fault is in our credentials or permissions, so that waiting will not help."""
        is_too_big = code == 500 and bool(_TOO_BIG.search(str(self)))
        is_invalid = code in (400, 403, 413, 422) and not self.is_misconfigured
        self.refuses_data = is_too_big or is_invalid
        """Whether the same request with other content may succeed."""
