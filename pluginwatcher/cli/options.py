"""Options that several commands share."""

import atexit
import gc
import math
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pluginwatcher.cli import completion
from pluginwatcher.model.errors import require_linux

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _path(_: click.Context, __: click.Parameter, value: str | None) -> Path | None:
    # An empty string, as from an unset variable, would mean the working directory.
    if value == "":
        raise click.BadParameter("the path is empty")
    return None if value is None else Path(os.path.expanduser(value))


def _endpoint(_: click.Context, __: click.Parameter, value: str | None) -> tuple[str, int] | None:
    if value is None:
        return None
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and len(port) <= 5 and int(port) < 65536):
        raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:9808")
    return host.strip("[]"), int(port)


def _seconds(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise click.BadParameter("give a number of seconds")
    return value


def path(name: str, metavar: str, help_: str, *, required: bool = False) -> Decorator:
    return click.option(
        name,
        metavar=metavar,
        callback=_path,
        shell_complete=completion.files,
        required=required,
        help=help_,
    )


def seconds(name: str, default: float | None, help_: str) -> Decorator:
    return click.option(
        name,
        type=float,
        default=default,
        show_default=True,
        metavar="SECONDS",
        callback=_seconds,
        help=help_,
    )


def http_endpoint(*, required: bool) -> Decorator:
    return click.option(
        "--http-endpoint",
        metavar="HOST:PORT",
        callback=_endpoint,
        required=required,
        help="Serve /healthz, /readyz, /status and /metrics here.",
    )


def output_format_or(*others: str) -> Decorator:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", *others]),
        default="text",
        help="How to print.  [default: text]",
    )


output_format = output_format_or()
log_format: Decorator = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="How to write the log.  [default: text]",
)
strict: Decorator = click.option("--strict", is_flag=True, help="Fail on warnings too.")
kubeconfig = path("--kubeconfig", "FILE", "Reach the API server with this file.")
in_cluster: Decorator = click.option(
    "--in-cluster", is_flag=True, help="Reach the API server with the pod's service account."
)


save = path("--save", "FILE", "Also write the evidence here, for --load. With -, print only that.")
load = path("--load", "FILE", "Judge the evidence that --save wrote, and look at nothing else.")


def refuse_beside_load(**given: object) -> None:
    for name in filter(given.get, given):
        raise click.UsageError(f"--{name.replace('_', '-')} cannot be used with --load")


def uses_api(kubeconfig: Path | None, in_cluster: bool) -> bool:
    if kubeconfig and in_cluster:
        raise click.UsageError("give --kubeconfig or --in-cluster, not both")
    return bool(kubeconfig or in_cluster)


def collect_garbage_rarely() -> None:
    """Speed up a short-lived command, whose modules and decoded objects have hardly any cycles."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # otherwise Python scans all objects several times at exit


def prepare_process(*, runs_plugins: bool = False, is_daemon: bool = False) -> None:
    """Make the process-wide settings that a library must not make.

    This also checks that there are enough descriptors, threads and disk space.
    """
    if is_daemon:
        # These handlers apply while the daemon starts, until its event loop installs its own.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit(0))
    require_linux()
    from pluginwatcher.host import limits

    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if is_daemon:
        limits.raise_descriptor_limit()
    if runs_plugins:
        limits.require_space("/tmp")
    limits.require(limits.TO_RUN_PLUGINS if runs_plugins else limits.TO_WATCH)
