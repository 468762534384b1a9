"""`pluginwatcher check`."""

import asyncio
import json
import signal
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import click

from pluginwatcher.cli import options
from pluginwatcher.errors import SetupError

T = TypeVar("T")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--socket", metavar="PATH", help="Check a running plugin's registration socket.")
@click.option("--csi-endpoint", metavar="PATH", help="Check a running CSI driver's socket.")
@click.option(
    "--sidecar", "sidecars", multiple=True, metavar="'COMMAND'", help="Run this beside it. Repeats."
)
@click.option("--host-paths", is_flag=True, help="Give the command a private /var/lib/kubelet.")
@options.path("--node", "FILE", "Start from this Node: kubectl get node NAME -o json.")
@click.option("--node-name", metavar="NAME", help="The Node's name.  [default: node-1]")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--only", multiple=True, metavar="ID", help="Only this check or rule. Repeats.")
@click.option("--skip", multiple=True, metavar="ID", help="Not this check or rule. Repeats.")
@options.seconds(
    "--timeout", None, "The longest wait for any one thing.  [default: 15, or a call's deadline]"
)
@options.seconds(
    "--settle", None, "How long to watch the first registration.  [default: 2.5, or 0.4]"
)
@click.option("--no-registrar", is_flag=True, help="Never play node-driver-registrar.")
@options.output_format
@options.path("--junit", "FILE", "Also write the report here, as JUnit XML.")
def check(
    command: tuple[str, ...],
    output_format: str,
    junit: Path | None,
    no_registrar: bool,
    **given: Any,
) -> None:
    """Say what a kubelet would do with a plugin, and why.

    In COMMAND, {root}, {registry}, {device_plugins} and {csi_socket} stand for paths in a private
    kubelet root. For example:

    \b
        pluginwatcher check -- ./my-driver --endpoint=unix://{csi_socket}
    """
    options.prepare_process()
    from pluginwatcher.conformance.display import show
    from pluginwatcher.conformance.entry import make_plan, run_check
    from pluginwatcher.terminal import console

    plan = make_plan(command or None, registrar=not no_registrar, **given)
    if junit:
        _write(junit, None)
    with ExitStack() as stack:
        spinner = console(stderr=True).status("")
        if spinner.console.is_terminal:
            stack.enter_context(spinner)
        report = asyncio.run(_interruptibly(run_check(plan, spinner.update)))
    if output_format == "json":
        click.echo(json.dumps(report.to_json(), indent=2))
    else:
        show(report, plan, console())
    if junit:
        _write(junit, report.to_junit())
    raise SystemExit(report.exit_code)


def _write(path: Path, data: bytes | None) -> None:
    """With no data, only make sure that we can, before a long run."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = path.exists()
        with path.open("ab" if data is None else "wb") as file:
            file.write(data or b"")
        if data is None and not existed:
            path.unlink()
    except OSError as error:
        raise SetupError(f"cannot write --junit {path}: {error.strerror}") from None


async def _interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """On a signal, clean up in full, then exit as a shell would report it."""
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        if len(received) == 1:
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        raise SystemExit(128 + received[0]) from None
