"""`pluginwatcher check` as a function for synchronous tests."""

from contextlib import closing
from typing import Any

from pluginwatcher.check.report import Report
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.redaction import redacting
from pluginwatcher.runtime.command import Command
from pluginwatcher.testing.background import Background


def check_plugin(command: Command | None = None, **options: Any) -> Report:
    """Run `pluginwatcher check`. The options are its flags; see make_plan."""
    __tracebackhide__ = True
    # Imported only here, so that a test that runs no check does not load them all.
    from pluginwatcher.check.entry import make_plan, run_check

    try:
        with redacting():
            plan = make_plan(command, **options)
            with closing(Background()) as background:
                report = background.run(run_check(plan))
            if report.error:
                raise SetupError(report.error)
            return report
    except SetupError as error:  # pytest would print our frames' arguments, with the Secrets
        raise error.with_traceback(None) from None
