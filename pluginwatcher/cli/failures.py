"""Turns whatever goes wrong in a command into one line and an exit status that is never 1.

Status 1 blames the plugin or the node, and Python and click would both use it for our own errors.
"""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from pluginwatcher.report.terminal import print_error
from pluginwatcher.report.unexpected import explain


@contextmanager
def exit_2_on_errors() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        print_error(f"Error: {explain(error)}")
        raise SystemExit(2) from None
