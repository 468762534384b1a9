"""The `pluginwatcher` command. Heavy modules are imported by the subcommand that needs them."""

from typing import Any

import click

from pluginwatcher.cli import check, doctor, rules, run, status
from pluginwatcher.errors import SetupError
from pluginwatcher.text import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pluginwatcher")
def main() -> None:
    """The kubelet's plugin-registration watcher.

    Exit status: 0 fine, 1 the plugin or node is at fault, 2 the command could not do its job.
    """


for _command in (run.run, status.status, check.check, doctor.doctor, doctor.monitor, rules.rules):
    main.add_command(_command)
