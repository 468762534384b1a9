"""`kubectl pluginwatcher`: the one command that finds a kubeconfig by itself. It can only read."""

import sys
from pathlib import Path

import click
from click.shell_completion import ShellComplete

from pluginwatcher.cli import options
from pluginwatcher.cli.failures import exit_2_on_errors
from pluginwatcher.model.errors import node_extra
from pluginwatcher.model.redaction import redacting
from pluginwatcher.report.streams import safe_streams


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("command", required=False, metavar="[doctor]")
@options.path(
    "--kubeconfig", "FILE", "The kubeconfig.  [default: those in KUBECONFIG, or ~/.kube/config]"
)
@options.path(
    "--kuberc",
    "FILE",
    "The file that says which credential plugins may run.  [default: KUBERC, or ~/.kube/kuberc]",
)
@click.option(
    "--context", default="", metavar="NAME", help="The context to use.  [default: the current one]"
)
@click.option(
    "--all-nodes", is_flag=True, expose_value=False, help="Accepted, and always in effect."
)
@click.option(
    "--expect",
    multiple=True,
    metavar="NAME",
    help="A driver or resource that every node must have. Repeats.",
)
@options.save
@options.load
@options.strict
@click.option(
    "--format",
    "--output",
    "-o",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="How to print the report.  [default: text]",
)
@click.version_option(package_name="pluginwatcher")
def plugin(
    command: str | None,
    kubeconfig: Path | None,
    kuberc: Path | None,
    context: str,
    expect: tuple[str, ...],
    save: Path | None,
    load: Path | None,
    strict: bool,
    output_format: str,
) -> None:
    """Find the nodes that lack a CSI driver, a DRA driver or devices, and say why. It only reads.

    The exit status is 0 if all is well, 1 if a node is at fault, and 2 if the command could not do
    its job.

    \b
    Examples:
      kubectl pluginwatcher
      kubectl pluginwatcher --context prod --expect ebs.csi.aws.com -o json
    """
    if command not in (None, "doctor"):
        raise click.UsageError("this plugin is only `doctor --all-nodes`: use pluginwatcher itself")
    options.collect_garbage_rarely()
    with exit_2_on_errors():
        from pluginwatcher.cli.diagnosis import report_live, report_saved

        if load:
            options.refuse_beside_load(save=save, kubeconfig=kubeconfig, context=context)
            raise SystemExit(report_saved(load, expect, output_format, strict=strict))
        with node_extra("kubectl pluginwatcher"):
            from pluginwatcher.cli.all_nodes import collect
            from pluginwatcher.kube.transport.files import Kubeconfig
        found = Kubeconfig.as_kubectl_finds(kubeconfig, context, kuberc)
        raise SystemExit(
            report_live(lambda: collect(found, expect), save, output_format, strict=strict)
        )


def main() -> None:
    with safe_streams(), redacting(), exit_2_on_errors():
        plugin.main(prog_name="kubectl pluginwatcher")


def complete() -> None:
    """kubectl completes a plugin's arguments by running `kubectl_complete-NAME` with them."""
    *earlier, typed = sys.argv[1:] or [""]
    items = ShellComplete(plugin, {}, "", "").get_completions(earlier, typed)
    words = [item.value for item in items if item.type == "plain"]
    # The last line is a directive of kubectl's: 0 offers file names too, and 4 does not.
    print(*words, ":0" if len(words) < len(items) else ":4", sep="\n")
