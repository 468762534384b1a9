"""Tells the user how a check is getting on, while it runs."""

import sys
from typing import TYPE_CHECKING

from pluginwatcher.check.report import Report
from pluginwatcher.report.terminal import console

if TYPE_CHECKING:
    from pluginwatcher.check.display import TextReport


class Progress:
    """Is told how a check is getting on. This one shows nothing."""

    def doing(self, activity: str) -> None:
        """A wait begins, which may be long."""

    def known(self, report: Report) -> None:
        """The report has the checks that have ended so far."""


class ShownProgress(Progress):
    """Prints the lines of a text report as they are known, and has a spinner on a terminal."""

    def __init__(self, text: "TextReport | None") -> None:
        self._text = text
        self._spinner = (
            console(stderr=True).status("", spinner="line") if sys.stderr.isatty() else None
        )

    def doing(self, activity: str) -> None:
        if self._spinner:
            self._spinner.update(activity)
            self._spinner.start()

    def known(self, report: Report) -> None:
        if self._text:
            self.close()
            self._text.show_checks(report)
            if self._spinner:
                self._spinner.start()

    def close(self) -> None:
        if self._spinner:
            self._spinner.stop()
