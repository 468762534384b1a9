"""`pluginwatcher run`."""

import socket
from pathlib import Path

import click

from pluginwatcher.cli import completion, options
from pluginwatcher.host.layout import Layout
from pluginwatcher.kube import settings
from pluginwatcher.model.release import MUTABLE_COUNT_GATE, PORTWORX_GATE, PROXY_GATE, RELEASES
from pluginwatcher.model.versions import in_short, parse_release

_NODE_FLAGS = (
    "register_node",
    "register_schedulable",
    "register_with_taints",
    "enable_controller_attach_detach",
)
_NODE_GATES = {PROXY_GATE, PORTWORX_GATE, MUTABLE_COUNT_GATE}


def _kubelet_boolean(name: str, help_: str) -> options.Decorator:
    """A boolean option in the kubelet's syntax: --flag, or --flag=false."""

    def parse(_: click.Context, __: click.Parameter, value: str | None) -> bool | None:
        return None if value is None else settings.parse_boolean(value, name)

    return click.option(
        name, is_flag=False, flag_value="true", metavar="[=BOOL]", callback=parse, help=help_
    )


@click.command()
@options.path("--root-dir", "DIR", "The directory that holds plugins_registry.", required=True)
@options.path(
    "--device-plugin-dir", "DIR", "Where to serve kubelet.sock.  [default: ROOT/device-plugins]"
)
@options.http_endpoint(required=False)
@options.log_format
@click.option(
    "--kubelet-version",
    shell_complete=completion.versions,
    metavar="VERSION",
    help=f"Behave as this release ({in_short(RELEASES)}), also where it stays stuck.",
)
@options.kubeconfig
@options.in_cluster
@click.option(
    "--node-name", metavar="NAME", help="The Node to publish to. Required with an API server."
)
@click.option(
    "--take-over",
    is_flag=True,
    help="Take a Node whose kubelet has stopped. This erases the CSINode's drivers, the node ID "
    "annotation, the counts of the device resources, and the Node's ResourceSlices.",
)
@_kubelet_boolean("--register-node", "Create the Node if it is missing.")
@click.option("--node-labels", multiple=True, metavar="K=V,...", help="Labels of a new Node.")
@click.option(
    "--register-with-taints",
    multiple=True,
    metavar="K[=V]:EFFECT,...",
    help="Taints of a new Node.",
)
@_kubelet_boolean("--register-schedulable", "If false, a new Node is cordoned.")
@_kubelet_boolean(
    "--enable-controller-attach-detach",
    "If false, delete the Node's controller-managed-attach-detach annotation.",
)
@click.option(
    "--feature-gates", multiple=True, metavar="GATE=BOOL,...", help="The kubelet's feature gates."
)
@click.pass_context
def run(
    context: click.Context,
    root_dir: Path,
    device_plugin_dir: Path | None,
    http_endpoint: tuple[str, int] | None,
    log_format: str,
    kubelet_version: str | None,
    kubeconfig: Path | None,
    in_cluster: bool,
    node_name: str | None,
    take_over: bool,
    register_node: bool | None,
    node_labels: tuple[str, ...],
    register_with_taints: tuple[str, ...],
    register_schedulable: bool | None,
    enable_controller_attach_detach: bool | None,
    feature_gates: tuple[str, ...],
) -> None:
    """Register the plugins under a root directory, as a kubelet does.

    \b
    Examples:
      pluginwatcher run --root-dir /tmp/node --kubelet-version 1.36
      pluginwatcher run --root-dir /tmp/node --kubeconfig admin.conf \\
          --node-name n1 --register-node
    """
    options.prepare_process(is_daemon=True)
    publish = options.uses_api(kubeconfig, in_cluster)
    if publish and node_name is None:
        raise click.UsageError("with an API server, give --node-name")
    if take_over and not publish:
        raise click.UsageError("--take-over needs an API server: give --kubeconfig or --in-cluster")
    gates = settings.parse_feature_gates(feature_gates)
    node = settings.NodeSettings(
        name=socket.gethostname().lower()
        if node_name is None
        else settings.parse_node_name(node_name),
        register=bool(register_node),
        labels=settings.parse_labels(node_labels),
        taints=settings.parse_taints(register_with_taints),
        schedulable=register_schedulable is not False,
        attach_detach=enable_controller_attach_detach,
        release=parse_release(kubelet_version, gates),
    )

    from pluginwatcher.daemon.logs import make_log
    from pluginwatcher.daemon.process import run_until_signalled
    from pluginwatcher.daemon.run import Daemon, RunOptions

    log = make_log(log_format)
    for flag in _NODE_FLAGS:
        if not publish and context.params[flag] not in (None, ()):
            log.warning(f"--{flag.replace('_', '-')} has no effect without an API server")
    if not publish and gates and gates.keys() <= _NODE_GATES:
        log.warning("--feature-gates has no effect without an API server")
    layout = Layout.of(root_dir, device_plugin_dir)
    daemon = Daemon(RunOptions(layout, node, publish, kubeconfig, http_endpoint, take_over), log)
    run_until_signalled(daemon.run())
    log.info("stopped")
