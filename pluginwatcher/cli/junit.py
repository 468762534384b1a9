"""The --junit option, for a command that must never leave the report of an earlier run."""

import os
from pathlib import Path

import click

from pluginwatcher.cli import options

option = options.path("--junit", "FILE", "Also write the report here, as JUnit XML.")


class Command(click.Command):
    """Clears the report before parsing arguments, so that even a usage error leaves no old one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if path := self.value_of("--junit", ctx, args):
            from pluginwatcher.report.junit_file import prepare_report

            prepare_report(Path(os.path.expanduser(path)))
        return super().parse_args(ctx, args)

    def value_of(self, flag: str, ctx: click.Context, args: list[str]) -> str | None:
        """Find an option's value. Click's parser would stop at an earlier unknown option."""
        if ctx.resilient_parsing:  # the shell is only completing a word
            return None
        valued = {
            name
            for each in self.params
            if isinstance(each, click.Option) and not each.is_flag
            for name in each.opts
        }
        known = {name for each in self.params for name in each.opts}
        found, previous, words = None, "", iter(args)
        for word in words:
            name, has_value, value = word.partition("=")
            may_be_value = previous.startswith("-") and previous.partition("=")[0] not in known
            if word in ctx.help_option_names:
                return None
            if word == "--" or not (word[:1] == "-" or ctx.allow_interspersed_args or may_be_value):
                break  # the rest is the plugin's command
            if name in valued and not has_value:
                value = next(words, "")
            found, previous = value if name == flag else found, word
        return found
