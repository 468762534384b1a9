"""Lets isolated scenarios begin as soon as the plugin has registered, while its first run settles.

They begin from the baseline that the first run has at that moment. Nearly always it ends with the
same one, and they count like any other. Otherwise the runner makes them again.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.first_run import baseline_of
from pluginwatcher.check.session import Session
from pluginwatcher.check.shared_runs import counts_for
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.release import Release


class HeadStart:
    def __init__(
        self, releases: Sequence[Release], begin: Callable[[Mapping[Release, Baseline]], None]
    ) -> None:
        """`begin` is called at most once: when the plugin has registered on every release."""
        self._releases, self._begin = releases, begin
        self._seen: list[tuple[Release, Baseline]] = []
        self._has_begun = False

    async def watch(self, session: Session) -> None:
        """Follow a first run, until it has a baseline to begin from."""
        try:
            await session.until(lambda: session.readiness().is_ready, None)
            if any(each.info.type == DEVICE for each in session.readiness().working):
                await asyncio.sleep(timings.HOLD)  # its other resources may follow at once
            state = session.readiness()
        except Exception:  # the run's own waits raise the same error
            return
        # A driver whose registrar we play may yet turn out to register by itself.
        if state.is_ready and not session.stand_in.is_playing:
            self._seen.append((session.release, baseline_of(session, state.working)))
            self._begin_if_all_have_registered()

    def _begin_if_all_have_registered(self) -> None:
        baselines = {
            release: baseline
            for running, baseline in self._seen
            for release in self._releases
            if counts_for(running, [release])
        }
        if len(baselines) == len(self._releases) and not self._has_begun:
            self._has_begun = True
            self._begin(baselines)
