"""`pluginwatcher doctor` and `pluginwatcher monitor`."""

import asyncio
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from pluginwatcher.cli import options
from pluginwatcher.model.errors import node_extra
from pluginwatcher.model.plugin import DEVICE, DRA

if TYPE_CHECKING:
    from pluginwatcher.doctor.diagnosis import Diagnosis

_ANSWERS = {True: "yes", False: "no", None: "?"}


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    shared: list[options.Decorator] = [
        options.path("--root-dir", "DIR", "The kubelet's root.  [default: the running kubelet's]"),
        options.kubeconfig,
        options.in_cluster,
        click.option(
            "--node-name",
            metavar="NAME",
            help="The Node's name.  [default: the kubelet's, or the host name]",
        ),
        click.option(
            "--expect",
            multiple=True,
            metavar="NAME",
            help="A driver or resource that must be registered. Repeats.",
        ),
        click.option(
            "--get-info",
            is_flag=True,
            help="Also call each plugin's GetInfo, to check its endpoint and versions.",
        ),
        click.option(
            "--claims", is_flag=True, help="Also check PersistentVolumeClaims and their volumes."
        ),
        options.output_format,
    ]
    return reduce(lambda inner, option: option(inner), reversed(shared), command)


@click.command()
@_shared_options
@click.option("--all-nodes", is_flag=True, help="Look at every node, through the API server alone.")
@options.strict
def doctor(output_format: str, all_nodes: bool, strict: bool, **given: Any) -> None:
    """Find out why a plugin is not registered on this node. It only looks.

    \b
    Examples:
      sudo pluginwatcher doctor --kubeconfig /etc/kubernetes/kubelet.conf
      pluginwatcher doctor --all-nodes --kubeconfig ~/.kube/config
    """
    options.collect_garbage_rarely()
    if all_nodes:
        raise SystemExit(_all_nodes(output_format, strict, given))
    options.prepare_process()
    options.uses_api(given["kubeconfig"], given["in_cluster"])
    from pluginwatcher.doctor.diagnosis import diagnose, open_target
    from pluginwatcher.report.findings import conclude
    from pluginwatcher.report.terminal import print_error, print_json

    async def look() -> "Diagnosis":
        async with open_target(
            **given, warn=lambda text: print_error(f"Warning: {text}")
        ) as target:
            return await diagnose(target)

    diagnosis = asyncio.run(look())
    if output_format == "json":
        print_json(diagnosis.to_json())
    else:
        _show(diagnosis)
    raise SystemExit(conclude(diagnosis.findings, diagnosis.not_judged, strict=strict))


@click.command()
@_shared_options
@options.http_endpoint(required=True)
@options.log_format
@options.seconds("--interval", 10, "How often to look when nothing has changed.")
@options.seconds("--grace", 5, "How long a fault must last to be reported.")
def monitor(
    http_endpoint: tuple[str, int],
    output_format: str,
    log_format: str,
    interval: float,
    grace: float,
    **given: Any,
) -> None:
    """Keep diagnosing this node, and serve the findings as metrics. It only looks.

    \b
    Example:
      pluginwatcher monitor --in-cluster --node-name "$NODE" --http-endpoint :9808
    """
    options.prepare_process(is_daemon=True)
    options.uses_api(given["kubeconfig"], given["in_cluster"])
    from pluginwatcher.daemon.logs import make_log
    from pluginwatcher.daemon.process import run_until_signalled
    from pluginwatcher.doctor.diagnosis import open_target

    with node_extra("monitor"):
        from pluginwatcher.cli.monitor import serve
    log = make_log("json" if "json" in (output_format, log_format) else "text")

    async def watch() -> None:
        async with open_target(**given, warn=log.warning) as target:
            await serve(target, http_endpoint, log, interval=interval, grace=grace)

    run_until_signalled(watch())
    log.info("stopped")


def _all_nodes(output_format: str, strict: bool, given: dict[str, Any]) -> int:
    for name in ("root_dir", "node_name", "get_info"):
        if given[name]:
            raise click.UsageError(f"--{name.replace('_', '-')} is for one node, not --all-nodes")
    if not options.uses_api(given["kubeconfig"], given["in_cluster"]):
        raise click.UsageError(
            "--all-nodes needs --kubeconfig or --in-cluster. "
            "`kubectl pluginwatcher` finds the kubeconfig as kubectl does"
        )
    with node_extra("--all-nodes"):
        from pluginwatcher.cli.all_nodes import report
    return report(
        given["kubeconfig"], given["expect"], output_format, strict=strict, claims=given["claims"]
    )


def _show(diagnosis: "Diagnosis") -> None:
    from pluginwatcher.model.text import at_line_start
    from pluginwatcher.report.findings import print_diagnosis
    from pluginwatcher.report.terminal import console, table

    out = console()
    out.print(f"Node {diagnosis.node_name}, kubelet root {diagnosis.root_dir}", style="bold")
    plugins = diagnosis.plugins
    rows = [
        [
            plugin["name"] or "?",
            plugin["type"] or "?",
            plugin["reach"],
            "-" if plugin["type"] in (DEVICE, DRA) else _ANSWERS[plugin["in_csinode"]],
            plugin["broken_at"] or "-",
            plugin["socket"].removeprefix(f"{diagnosis.root_dir}/") or "-",
        ]
        for plugin in plugins
    ]
    columns = ["NAME", "TYPE", "CONNECT", "IN CSINODE", "BREAKS AT", "SOCKET"]
    out.print(table(columns, rows) if rows else "No plugin was seen.")
    for plugin in plugins:
        title = plugin["name"] or plugin["socket"] or plugin["pod"]
        out.print(f"\n{at_line_start(str(title))}", style="bold")
        for link in plugin["chain"]:
            rules = f" ({', '.join(link['rules'])})" if link["rules"] else ""
            line = f"  {link['link']:10}{link['state']:9}{link['detail']}{rules}"
            out.print(line, style="red" if link["state"] == "broken" else None)
    print_diagnosis(diagnosis.findings)
