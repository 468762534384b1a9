"""How long to wait before retrying a failed API request."""

from pluginwatcher.kube.client import ApiError
from pluginwatcher.kube.transport.backoff import next_pause
from pluginwatcher.model import timings


class Retries:
    """Counts consecutive failures.

    The client fails a request that comes too early and does not delay it, so the caller must sleep
    for the returned time.
    """

    def __init__(self) -> None:
        self.failures = 0
        self._pause = 0.0

    def pause_after(self, error: ApiError) -> float:
        self.failures += 1
        if error.retry_after:
            return min(error.retry_after, timings.API_LONGEST_RETRY_AFTER)
        # A conflict, or a deletion that we had not heard of, usually needs only a fresh read.
        if error.code in (404, 409) and not self._pause:
            self._pause = timings.STALE_READ_PAUSE
        # While the server is unreachable, retries add no load and drivers are waiting, so keep the
        # pause short.
        longest = timings.LONGEST_REFUSAL_PAUSE if error.code else timings.LONGEST_OUTAGE_PAUSE
        self._pause = next_pause(self._pause, longest)
        return self._pause
