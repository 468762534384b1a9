"""`pluginwatcher doctor` and `pluginwatcher monitor`."""

import asyncio
import json
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from pluginwatcher.cli import options
from pluginwatcher.errors import node_extra

if TYPE_CHECKING:
    from pluginwatcher.doctor.diagnosis import Diagnosis


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    shared: list[options.Decorator] = [
        options.path("--root-dir", "DIR", "The kubelet's root.  [default: the running kubelet's]"),
        options.kubeconfig,
        options.in_cluster,
        click.option(
            "--node-name", metavar="NAME", help="[default: the kubelet's, or the host name]"
        ),
        click.option(
            "--expect", multiple=True, metavar="NAME", help="A plugin that must be here. Repeats."
        ),
        click.option(
            "--get-info", is_flag=True, help="Call GetInfo, to check endpoints and versions."
        ),
        click.option("--claims", is_flag=True, help="Also read the cluster's claims and volumes."),
        options.output_format,
    ]
    return reduce(lambda inner, option: option(inner), reversed(shared), command)


@click.command()
@_shared_options
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def doctor(output_format: str, strict: bool, **given: Any) -> None:
    """Find out why a plugin is not registered on this node. It only looks."""
    options.prepare_process()
    options.uses_api(given["kubeconfig"], given["in_cluster"])
    from pluginwatcher.doctor.diagnosis import admit, diagnose
    from pluginwatcher.report import exit_code

    async def look() -> "Diagnosis":
        async with admit(**given) as patient:
            return await diagnose(patient)

    diagnosis = asyncio.run(look())
    if output_format == "json":
        click.echo(json.dumps(diagnosis.to_json(), indent=2))
    else:
        _show(diagnosis)
    raise SystemExit(exit_code(diagnosis.findings, strict=strict))


@click.command()
@_shared_options
@options.http_endpoint(required=True)
@options.log_format
@options.seconds("--interval", 10, "Between looks, when no event prompts one.")
@options.seconds("--grace", 5, "How long a fault must last to be reported.")
def monitor(
    http_endpoint: tuple[str, int],
    output_format: str,
    log_format: str,
    interval: float,
    grace: float,
    **given: Any,
) -> None:
    """Keep diagnosing this node, and serve the findings as metrics. It only looks."""
    options.exit_cleanly_on_signals()
    options.prepare_process()
    options.uses_api(given["kubeconfig"], given["in_cluster"])
    from pluginwatcher.daemon.logs import make_log
    from pluginwatcher.daemon.process import run_until_signalled
    from pluginwatcher.doctor.diagnosis import admit

    with node_extra("monitor"):
        from pluginwatcher.daemon.monitor import Monitor
    log = make_log("json" if "json" in (output_format, log_format) else "text")

    async def watch() -> None:
        async with admit(**given) as patient:
            await Monitor(patient, log, interval=max(interval, 0.1), grace=grace).run(http_endpoint)

    run_until_signalled(watch())
    log.info("stopped")


def _show(diagnosis: "Diagnosis") -> None:
    from pluginwatcher.report import describe, tally
    from pluginwatcher.terminal import console, table

    out = console()
    out.print(f"Node {diagnosis.node_name}, kubelet root {diagnosis.root_dir}", style="bold")
    rows = [
        [
            plugin["name"] or "?",
            plugin["type"] or "?",
            plugin["reach"],
            {True: "yes", False: "no", None: "?"}[plugin["in_csinode"]],
            plugin["socket"].removeprefix(f"{diagnosis.root_dir}/"),
        ]
        for plugin in diagnosis.plugins
    ]
    columns = ["NAME", "TYPE", "CONNECT", "IN CSINODE", "SOCKET"]
    out.print(table(columns, rows) if rows else "No socket was seen in the registry.")
    for finding in diagnosis.findings:
        out.print("", describe(finding), sep="\n")
    unknowns = sum(finding.rule == "unknown" for finding in diagnosis.findings)
    out.print(f"\n{tally(diagnosis.findings)}, {unknowns} unknown.", style="bold")
