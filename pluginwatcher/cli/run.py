"""`pluginwatcher run`."""

import socket
import sys
from pathlib import Path

import click

from pluginwatcher.cli import options
from pluginwatcher.kube import settings
from pluginwatcher.layout import Layout

_NODE_FLAGS = (
    "register_node",
    "register_schedulable",
    "register_with_taints",
    "enable_controller_attach_detach",
    "feature_gates",
)


def _kubelet_boolean(name: str, help_: str) -> options.Decorator:
    """As the kubelet spells them: --flag, or --flag=false."""

    def parse(_: click.Context, __: click.Parameter, value: str | None) -> bool | None:
        return None if value is None else settings.parse_boolean(value, name)

    return click.option(
        name, is_flag=False, flag_value="true", metavar="[=BOOL]", callback=parse, help=help_
    )


@click.command()
@options.path("--root-dir", "DIR", "The directory that holds plugins_registry.", required=True)
@options.path("--device-plugin-dir", "DIR", "Holds kubelet.sock.  [default: ROOT/device-plugins]")
@options.http_endpoint(required=False)
@options.log_format
@options.kubeconfig
@options.in_cluster
@click.option("--node-name", metavar="NAME", help="The Node to keep. Required with an API server.")
@_kubelet_boolean("--register-node", "Create the Node if it is missing.")
@click.option("--node-labels", multiple=True, metavar="K=V,...", help="Labels of a new Node.")
@click.option(
    "--register-with-taints",
    multiple=True,
    metavar="K[=V]:EFFECT,...",
    help="Taints of a new Node.",
)
@_kubelet_boolean("--register-schedulable", "False cordons a new Node.")
@_kubelet_boolean("--enable-controller-attach-detach", "False deletes the attach annotation.")
@click.option(
    "--feature-gates", multiple=True, metavar="GATE=BOOL", help=f"Only {settings.PROXY_GATE}."
)
@click.pass_context
def run(
    context: click.Context,
    root_dir: Path,
    device_plugin_dir: Path | None,
    http_endpoint: tuple[str, int] | None,
    log_format: str,
    kubeconfig: Path | None,
    in_cluster: bool,
    node_name: str | None,
    register_node: bool | None,
    node_labels: tuple[str, ...],
    register_with_taints: tuple[str, ...],
    register_schedulable: bool | None,
    enable_controller_attach_detach: bool | None,
    feature_gates: tuple[str, ...],
) -> None:
    """Register the plugins under a root directory, as a kubelet does."""
    options.exit_cleanly_on_signals()
    options.prepare_process()
    publish = options.uses_api(kubeconfig, in_cluster)
    if publish and node_name is None:
        raise click.UsageError("with an API server, give --node-name")
    node = settings.NodeSettings(
        name=socket.gethostname().lower()
        if node_name is None
        else settings.parse_node_name(node_name),
        register=bool(register_node),
        labels=settings.parse_labels(node_labels),
        taints=settings.parse_taints(register_with_taints),
        schedulable=register_schedulable is not False,
        attach_detach=enable_controller_attach_detach,
        kube_proxy_version=not settings.parse_feature_gates(feature_gates)[settings.PROXY_GATE],
    )

    # Or structlog would keep 5 MiB of rich loaded, to draw tracebacks that we never log.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    from pluginwatcher.daemon.logs import make_log
    from pluginwatcher.daemon.process import run_until_signalled
    from pluginwatcher.daemon.run import Daemon, RunOptions

    log = make_log(log_format)
    for flag in _NODE_FLAGS:
        if not publish and context.params[flag] not in (None, ()):
            log.warning(f"--{flag.replace('_', '-')} has no effect without an API server")
    layout = Layout.of(root_dir, device_plugin_dir)
    daemon = Daemon(RunOptions(layout, node, publish, kubeconfig, http_endpoint), log)
    run_until_signalled(daemon.run())
    log.info("stopped")
