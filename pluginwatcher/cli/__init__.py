"""The `pluginwatcher` command. It imports only the subcommand that is asked for."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from pluginwatcher.cli.failures import exit_2_on_errors
from pluginwatcher.model.redaction import redacting
from pluginwatcher.report.streams import safe_streams

_MODULES = {
    "check": "check",
    "doctor": "doctor",
    "lint": "lint",
    "monitor": "doctor",
    "rules": "rules",
    "run": "run",
    "status": "status",
}


class _Subcommands(UserDict[str, Any]):
    """Maps each subcommand to the name of its module, and imports that on lookup."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(found := self.data[name], str):
            return getattr(import_module(f"{__name__}.{found}"), name)
        return found


class _Group(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        with safe_streams(), redacting(), exit_2_on_errors():
            return super().main(*args, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        with exit_2_on_errors():  # here too, or click would catch some errors and exit with 1
            return super().invoke(ctx)


@click.group(
    cls=_Group,
    commands=_Subcommands(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="pluginwatcher")
def main() -> None:
    """Find out whether a kubelet would take a CSI, device or DRA plugin, and if not, why.

    Start with `lint` and `check` if you write a plugin, and with `doctor` if one is missing from a
    node. The exit status is 0 if all is well, 1 if the plugin or node is at fault, and 2 if the
    command could not do its job.

    \b
    For shell completion in bash, zsh or fish:
        eval "$(_PLUGINWATCHER_COMPLETE=bash_source pluginwatcher)"
        eval "$(_PLUGINWATCHER_COMPLETE=zsh_source pluginwatcher)"
        _PLUGINWATCHER_COMPLETE=fish_source pluginwatcher | source
    """
