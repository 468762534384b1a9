"""`pluginwatcher status`."""

import json
import time
from pathlib import Path

import click

from pluginwatcher.cli import options
from pluginwatcher.daemon.control import Status, ask_status
from pluginwatcher.errors import SetupError
from pluginwatcher.layout import Layout
from pluginwatcher.text import printable


@click.command()
@options.path("--root-dir", "DIR", "The root of the running daemon.", required=True)
@click.option(
    "--wait", multiple=True, metavar="NAME", help="Block until it is registered. Repeats."
)
@options.seconds("--timeout", 30, "How long --wait waits.")
@options.output_format
def status(root_dir: Path, wait: tuple[str, ...], timeout: float, output_format: str) -> None:
    """Show the plugins of a running daemon."""
    report, missing = _wait(Layout.of(root_dir).status_socket, wait, timeout if wait else 0)
    if output_format == "json":
        click.echo(json.dumps(report, indent=2))
    else:
        _show(report, root_dir.absolute())
    for name in missing:
        errors = [p["error"] for p in report["plugins"] if p["name"] == name and p["error"]]
        reason = f": {errors[0]}" if errors else ""
        click.echo(f"{name} is not registered after {timeout:g} s{reason}", err=True)
    raise SystemExit(1 if missing else 0)


def _wait(socket: Path, names: tuple[str, ...], timeout: float) -> tuple[Status, list[str]]:
    """The last status and the names that it lacks. The daemon itself may still be starting."""
    give_up = time.monotonic() + timeout
    while True:
        is_last = time.monotonic() >= give_up
        try:
            report = ask_status(socket)
        except SetupError:
            if is_last:
                raise
        else:
            registered = {p["name"] for p in report["plugins"] if p["state"] == "registered"}
            missing = [name for name in map(printable, names) if name not in registered]
            if is_last or not missing:
                return report, missing
        time.sleep(0.05)


def _show(report: Status, root: Path) -> None:
    from pluginwatcher.terminal import console, table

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
            out.print(f"\n{plugin['name'] or plugin['socket']}: {plugin['error']}")
            out.print(f"  fix: {plugin['fix']}")
    for problem in report["problems"]:
        out.print(f"\n{problem['rule']}: {problem['message']}\n  fix: {problem['fix']}")
