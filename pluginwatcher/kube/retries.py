"""How long our loops pause after a request has failed."""

from pluginwatcher.kube.client import ApiError
from pluginwatcher.kube.transport.backoff import next_pause
from pluginwatcher.model import timings


class Retries:
    """One run of failures. The client holds back early requests, but does not wait for us."""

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
        # A request that no server takes is a burden to none, and drivers are waiting.
        longest = timings.LONGEST_REFUSAL_PAUSE if error.code else timings.LONGEST_OUTAGE_PAUSE
        self._pause = next_pause(self._pause, longest)
        return self._pause
