"""`check --format github`: after the text report, an annotation for each finding and a summary."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from pluginwatcher.cli import junit
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import in_short
from pluginwatcher.report import github, markdown
from pluginwatcher.report.findings import describe, tally
from pluginwatcher.report.not_judged import in_brief
from pluginwatcher.report.unexpected import explain

if TYPE_CHECKING:
    from pluginwatcher.check.report import Report

_HEADINGS = {
    0: "## :white_check_mark: pluginwatcher check: no stage has failed",
    1: "## :x: pluginwatcher check: it has failed",
    2: "## :warning: pluginwatcher check: it cannot be judged",
}
_TEXT_REPORT = f"{__name__}.text_report"
"""The key in click's `meta` of a stack that keeps workflow commands stopped until it is closed."""


class Command(junit.Command):
    """Reports an error that leaves no report, too, even if that is a usage error."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with publishing_errors(self.value_of("--format", ctx, args) == "github"):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params["output_format"] != "github":
            return super().invoke(ctx)
        with publishing_errors(), ExitStack() as ctx.meta[_TEXT_REPORT]:
            ctx.meta[_TEXT_REPORT].enter_context(github.commands_stopped())
            return super().invoke(ctx)


@contextmanager
def publishing_errors(is_wanted: bool = True) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_wanted and not isinstance(error, click.exceptions.Exit):
            reason = printable(_reason_for(error))
            print(_annotation_of_error(reason))
            with suppress(SetupError):  # the first error is the one to tell
                github.add_to_summary([_HEADINGS[2], markdown.code(reason)])
        raise


def publish(report: "Report") -> None:
    from pluginwatcher.check.display import each_once

    click.get_current_context().meta[_TEXT_REPORT].close()
    findings = {
        finding: _lines_of(finding, confirmations, report)
        for finding, confirmations in each_once(report.findings).items()
    }
    if report.error:
        print(_annotation_of_error(printable(report.error)))
    for finding, lines in findings.items():
        print(github.annotation(finding.severity, lines, title=finding.rule, **_place(finding)))
    github.add_to_summary(_summary(report, findings))


def _reason_for(error: Exception) -> str:
    return error.format_message() if isinstance(error, click.ClickException) else explain(error)


def _annotation_of_error(reason: str) -> str:
    return github.annotation("error", [reason], title="It cannot be judged")


def _lines_of(finding: Finding, confirmations: Sequence[Finding], report: "Report") -> list[str]:
    """As in the text report, but an info has its fix too."""
    facts = [("fix", finding.fix)] * (finding.severity == "info")
    facts += [("when run", f"{each.subject}: {each.message}") for each in confirmations]
    facts += [("releases", in_short(report.versions_with(finding)))]
    described = "".join(text for text, _ in describe(finding)).split("\n")
    return [*described, *(f"  {label:10}{fact}" for label, fact in facts)]


def _place(finding: Finding) -> dict[str, str]:
    """The manifest's line or, for a rendering from outside the repository, Helm's template."""
    from pluginwatcher.manifest import helm

    if isinstance(finding, ManifestFinding):
        if file := github.in_repository(finding.file):
            return {"file": file, "line": str(finding.line)}
        if finding.template and (file := github.in_repository(helm.locate(finding.template))):
            return {"file": file, "line": "1"}
    return {}


def _summary(report: "Report", findings: dict[Finding, list[str]]) -> Iterator[str]:
    from pluginwatcher.check.conclusion import conclusion

    yield _HEADINGS[report.exit_code]
    if report.error:
        yield markdown.code(printable(report.error))
    yield markdown.code(conclusion(report))
    stages = [[each.id, each.status, markdown.code(each.brief_reason)] for each in report.stages]
    yield markdown.table(["Stage", "Result", "Why"], stages)
    yield f"Kubelet {in_short(each.version for each in report.releases)}: {tally(findings)}."
    yield from map(markdown.code_block, findings.values())
    sections = {
        "Not judged": in_brief(report.not_judged),
        "Notes on the run": report.notes,
        "The last output": report.output,
    }
    for title, lines in sections.items():
        if lines:
            yield f"### {title}\n\n{markdown.code_block(lines)}"
