"""`pluginwatcher check`."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import click

from pluginwatcher.cli import completion, github, options
from pluginwatcher.cli import junit as junit_option
from pluginwatcher.cli.lint import kubelet_root, kubelet_version, namespace, runtime_config
from pluginwatcher.host.clock import PausingLoop
from pluginwatcher.model.text import quote
from pluginwatcher.report.terminal import console, print_error, print_json

T = TypeVar("T")


def _pairs(_: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, equals, value in (each.partition("=") for each in values):
        if not (name and equals):
            raise click.BadParameter(f"give {option.metavar}")
        if name in pairs and option.name != "env":
            raise click.BadParameter(f"{quote(name)} is given twice")
        pairs[name] = value
    return pairs


def _repeated_pair(flag: str, name: str, metavar: str, help_: str) -> options.Decorator:
    help_ = f"{help_} Repeats."
    return click.option(flag, name, multiple=True, metavar=metavar, callback=_pairs, help=help_)


@click.command(cls=github.Command, context_settings={"allow_interspersed_args": False})
@click.argument(
    "command",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="[-- COMMAND...]",
    shell_complete=completion.files,
)
@click.option(
    "-f",
    "--filename",
    "manifest",
    multiple=True,
    metavar="FILE|DIR|-",
    shell_complete=completion.files,
    help="Check the plugin pod of this manifest. Repeats.",
)
@_repeated_pair("--exec", "exec", "CONTAINER=PROGRAM", "Run PROGRAM as that container.")
@_repeated_pair("--image", "images", "CONTAINER=ARCHIVE", "Run it from an image file or folder.")
@click.option(
    "--without", multiple=True, metavar="CONTAINER", help="Do not run this container. Repeats."
)
@click.option("--workload", metavar="NAME", help="The workload to check, if there are several.")
@namespace
@kubelet_root
@click.option(
    "--socket",
    metavar="PATH",
    shell_complete=completion.files,
    help="Check a running plugin's registration socket.",
)
@click.option(
    "--csi-endpoint",
    metavar="PATH",
    shell_complete=completion.files,
    help="Check a running CSI driver's socket.",
)
@click.option(
    "--sidecar",
    "sidecars",
    multiple=True,
    metavar="'COMMAND'",
    help="Run this beside the command. Repeats.",
)
@_repeated_pair("--env", "env", "NAME=VALUE", "Give the plugin this variable.")
@click.option(
    "--isolate", is_flag=True, help="Run the command as a pod, with its own mounts and ports."
)
@click.option(
    "--host-paths", is_flag=True, help="Give the command a private /var/lib/kubelet, and no more."
)
@kubelet_version
@runtime_config
@click.option("--then", metavar="'COMMAND'", help="Run this once the plugin is registered.")
@click.option("--allocate", is_flag=True, help="Require that a pod gets its devices or claim.")
@click.option("--mount", is_flag=True, help="Require that a pod gets its volume.")
@click.option(
    "--apiserver",
    type=click.Choice(["embedded", "real"]),
    help="With real, start etcd and kube-apiserver, and apply the input.  [default: embedded]",
)
@options.path("--kubeconfig", "FILE", "Use this API server, and not the embedded one.")
@options.path("--node", "FILE|-", "Start from this Node: kubectl get node NAME -o json.")
@click.option("--node-name", metavar="NAME", help="The Node's name.  [default: node-1]")
@options.path(
    "--node-files", "DIR", "Lay this over the node's files, such as a fake sys/ and dev/."
)
@click.option(
    "--until",
    type=click.Choice(["apply", "start", "register", "recover", "serve"]),
    help="Stop after this stage.",
)
@options.path("--log-dir", "DIR", "Keep the whole output of each program here.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--only",
    multiple=True,
    metavar="ID",
    shell_complete=completion.check_and_rule_ids,
    help="Report only this check or rule. Repeats.",
)
@click.option(
    "--skip",
    multiple=True,
    metavar="ID",
    shell_complete=completion.check_and_rule_ids,
    help="Leave out this check or rule. Repeats.",
)
@options.seconds(
    "--timeout", None, "The longest wait for any one thing.  [default: 15, or a call's deadline]"
)
@options.seconds(
    "--settle",
    None,
    "How long to watch the first registration.  [default: 2.5; 0.4 for a running plugin]",
)
@click.option("--no-registrar", is_flag=True, help="Never stand in for node-driver-registrar.")
@options.output_format_or("github")
@junit_option.option
def check(
    command: tuple[str, ...],
    manifest: tuple[str, ...],
    output_format: str,
    junit: Path | None,
    no_registrar: bool,
    **given: Any,
) -> None:
    """Say what a kubelet would do with a plugin, and why.

    Give the plugin as a manifest (-f), as a command after --, or as a socket that it already
    serves. In the command, {root}, {registry}, {device_plugins} and {csi_socket} stand for paths in
    a private kubelet root, {kubeconfig} for an embedded API server, {cdi} for the directory of CDI
    specs, {node_name} for the Node's name and {pod_uid} for the pod's UID.

    \b
    Examples:
      helm template ./chart | pluginwatcher check -f - --exec driver=./driver
      pluginwatcher check -f node.yaml --image driver=driver.tar --strict
      pluginwatcher check -- ./driver --endpoint=unix://{csi_socket}
      pluginwatcher check --isolate --kubelet-version all -- ./device-plugin
    """
    if command and manifest:
        raise click.UsageError(
            f"give exactly one of -f and a command, and {quote(command[0])} starts a command. "
            "If it belongs to an option, use quotes, as in --exec 'driver=python3 driver.py'"
        )
    if command and command[0].endswith((".yaml", ".yml")):
        raise click.UsageError(f"{quote(command[0])} is no program: give a manifest with -f")
    options.collect_garbage_rarely()
    options.prepare_process(runs_plugins=True)
    from pluginwatcher.check.display import TextReport
    from pluginwatcher.check.entry import make_plan, run_check
    from pluginwatcher.check.progress import ShownProgress
    from pluginwatcher.report.junit_file import write_report
    from pluginwatcher.runtime.subordinate_ids import take_subordinate_ids

    plan = make_plan(
        command or None, manifest=manifest or None, registrar=not no_registrar, **given
    )
    if plan.subject.isolation == "containers" and plan.running_releases and not plan.then_uses_sudo:
        take_subordinate_ids()
    text = TextReport(console()) if output_format != "json" else None
    with (
        closing(ShownProgress(text)) as progress,
        asyncio.Runner(loop_factory=PausingLoop) as runner,
    ):
        report = runner.run(_interruptibly(run_check(plan, progress)))
    try:
        if junit:
            write_report(junit, report.to_junit())
    finally:
        if not text:
            print_json(report.to_json())
        elif report.checks or not report.error:
            text.finish(report)
        if output_format == "github":
            github.publish(report)
    if report.error:
        print_error(f"Error: {report.error}")
    raise SystemExit(report.exit_code)


async def _interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """On a signal, clean up in full, then exit as a shell would report it."""
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        if len(received) == 1:
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores SIGHUP, for example
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        return await task
    except asyncio.CancelledError:
        raise SystemExit(128 + received[0]) from None
