"""`pluginwatcher doctor` and `pluginwatcher monitor`."""

import asyncio
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pluginwatcher.cli import options
from pluginwatcher.model.errors import node_extra

if TYPE_CHECKING:
    from pluginwatcher.doctor.evidence import Evidence


def _shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    shared: list[options.Decorator] = [
        options.path("--root-dir", "DIR", "The kubelet's root.  [default: the running kubelet's]"),
        options.path("--host-root", "DIR", "Where the node's / is mounted, when run in a pod."),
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
@options.save
@options.load
@options.strict
def doctor(
    output_format: str,
    all_nodes: bool,
    save: Path | None,
    load: Path | None,
    strict: bool,
    **given: Any,
) -> None:
    """Find out why a plugin is not registered, or serves no pod. It only looks.

    \b
    Examples:
      sudo pluginwatcher doctor --kubeconfig /etc/kubernetes/kubelet.conf
      pluginwatcher doctor --all-nodes --kubeconfig ~/.kube/config
      pluginwatcher doctor --load evidence.json
    """
    options.collect_garbage_rarely()
    from pluginwatcher.cli.diagnosis import report_live, report_saved

    if load:
        expect = given.pop("expect")
        options.refuse_beside_load(save=save, **given)
        raise SystemExit(report_saved(load, expect, output_format, strict=strict))
    collect = partial(_collect_cluster if all_nodes else _collect_node, given)
    raise SystemExit(report_live(collect, save, output_format, strict=strict))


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
    from pluginwatcher.doctor.collect.node import open_target

    with node_extra("monitor"):
        from pluginwatcher.cli.monitor import serve
    log = make_log("json" if "json" in (output_format, log_format) else "text")

    async def watch() -> None:
        async with open_target(**given, warn=log.warning) as target:
            await serve(target, http_endpoint, log, interval=interval, grace=grace)

    run_until_signalled(watch())
    log.info("stopped")


def _collect_node(given: dict[str, Any]) -> "Evidence":
    from pluginwatcher.doctor.collect.node import collect_node, open_target
    from pluginwatcher.report.terminal import print_error

    async def look() -> "Evidence":
        async with open_target(**given, warn=lambda text: print_error(f"Warning: {text}")) as node:
            return await collect_node(node)

    options.prepare_process()
    options.uses_api(given["kubeconfig"], given["in_cluster"])
    return asyncio.run(look())


def _collect_cluster(given: dict[str, Any]) -> "Evidence":
    for name in ("root_dir", "host_root", "node_name", "get_info"):
        if given[name]:
            raise click.UsageError(f"--{name.replace('_', '-')} is for one node, not --all-nodes")
    if not options.uses_api(given["kubeconfig"], given["in_cluster"]):
        raise click.UsageError(
            "--all-nodes needs --kubeconfig or --in-cluster. "
            "`kubectl pluginwatcher` finds the kubeconfig as kubectl does"
        )
    with node_extra("--all-nodes"):
        from pluginwatcher.cli.all_nodes import collect
    return collect(given["kubeconfig"], given["expect"], claims=given["claims"])
