"""`pluginwatcher status`."""

import time
from pathlib import Path

import click

from pluginwatcher.cli import options
from pluginwatcher.daemon.control import Status, ask_status
from pluginwatcher.host.layout import Layout
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import pointer
from pluginwatcher.model.text import at_line_start, printable
from pluginwatcher.report.terminal import console, print_error, print_json, table


@click.command()
@options.path("--root-dir", "DIR", "The root of the running daemon.", required=True)
@click.option(
    "--wait", multiple=True, metavar="NAME", help="Wait until this plugin is registered. Repeats."
)
@click.option("--reachable", is_flag=True, help="With --wait, also wait until it is reachable.")
@options.seconds("--timeout", 30, "How long --wait waits.")
@options.output_format
def status(
    root_dir: Path, wait: tuple[str, ...], reachable: bool, timeout: float, output_format: str
) -> None:
    """Show the plugins of a running daemon.

    \b
    Examples:
      pluginwatcher status --root-dir /tmp/node
      pluginwatcher status --root-dir /tmp/node --wait my.csi.example.com
    """
    if reachable and not wait:
        raise click.UsageError("--reachable needs --wait NAME")
    socket = Layout.of(root_dir).status_socket
    report, missing = _wait(socket, wait, timeout if wait else 0, reachable=reachable)
    if output_format == "json":
        print_json(report)
    else:
        _show(report, root_dir.absolute())
    for name in missing:
        errors = [p["error"] for p in report["plugins"] if p["name"] == name and p["error"]]
        reason = f": {errors[0]}" if errors else ""
        lack = "reachable" if name in _registered(report, reachable=False) else "registered"
        print_error(f"{name} is not {lack} after {timeout:g} s{reason}")
    raise SystemExit(1 if missing else 0)


def _wait(
    socket: Path, names: tuple[str, ...], timeout: float, *, reachable: bool
) -> tuple[Status, list[str]]:
    """Poll until these plugins are registered. Return the last status, and the missing names.

    The daemon itself may still be starting, so errors are ignored until the timeout.
    """
    give_up = time.monotonic() + timeout
    while True:
        is_last = time.monotonic() >= give_up
        try:
            report = ask_status(socket)
        except SetupError:
            if is_last:
                raise
        else:
            present = _registered(report, reachable=reachable)
            missing = [name for name in map(printable, names) if name not in present]
            if is_last or not missing:
                return report, missing
        time.sleep(timings.STATUS_POLL)


def _registered(report: Status, *, reachable: bool) -> set[str]:
    return {
        plugin["name"]
        for plugin in report["plugins"]
        if plugin["state"] == "registered" and (plugin["reachable"] or not reachable)
    }


def _show(report: Status, root: Path) -> None:
    out, plugins = console(), report["plugins"]
    columns = ["NAME", "TYPE", "STATE", "REACHABLE", "DEVICES", "RETRY", "REASON", "SOCKET"]
    rows = [
        [
            plugin["name"] or "-",
            plugin["type"] or "-",
            plugin["state"],
            "yes" if plugin["reachable"] else "no",
            "{allocatable}/{capacity}".format(**plugin["devices"]) if plugin["devices"] else "-",
            "-" if plugin["retry_in"] is None else f"in {plugin['retry_in']:g} s",
            plugin["rule"] or "-",
            plugin["socket"].removeprefix(f"{root}/"),
        ]
        for plugin in plugins
    ]
    out.print(
        table(columns, rows) if rows else f"No plugin has a socket under {printable(str(root))}."
    )
    for plugin in plugins:
        if plugin["error"]:
            out.print(f"\n{at_line_start(plugin['name'] or plugin['socket'])}: {plugin['error']}")
            out.print(f"  fix: {plugin['fix']}\n  more: {pointer(plugin['rule'])}")
    for problem in report["problems"]:
        out.print(f"\n{problem['rule']}: {problem['message']}\n  fix: {problem['fix']}")
        out.print(f"  more: {pointer(problem['rule'])}")
