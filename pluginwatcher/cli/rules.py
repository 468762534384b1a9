"""`pluginwatcher rules`."""

from collections.abc import Mapping
from dataclasses import asdict

import click

from pluginwatcher.cli import completion, options
from pluginwatcher.model.checks import CheckDescription, check_descriptions
from pluginwatcher.model.rules import RULES, Rule, unknown_id
from pluginwatcher.report.terminal import console, print_json, table

_INNER_FIELDS = ("stage", "traits", "foretold_by")


@click.command()
@click.argument("id_", metavar="[ID]", required=False, shell_complete=completion.check_and_rule_ids)
@options.output_format
def rules(id_: str | None, output_format: str) -> None:
    """List the rules and the checks, or explain one.

    A finding cites a rule. A check is one step of `pluginwatcher check`, which may find several.

    \b
    Examples:
      pluginwatcher rules
      pluginwatcher rules endpoint-missing
      pluginwatcher rules sigkill
    """
    chosen = [RULES[each] for each in RULES if id_ in (None, each)]
    checks = [each for each in check_descriptions().values() if id_ in (None, each.id)]
    if id_ is not None and not (chosen or checks):
        raise unknown_id(id_, [*RULES, *check_descriptions()])
    if output_format == "json":
        described = {"rules": list(map(_as_json, chosen)), "checks": list(map(asdict, checks))}
        print_json({"schema": 1, **described})
    elif id_:
        print("\n\n".join([*map(_explain_rule, chosen), *map(_explain_check, checks)]))
    else:
        rows = [[rule.id, rule.severity, rule.expected] for rule in chosen]
        console().print(table(["RULE", "SEVERITY", "EXPECTED"], rows), end="\n\n")
        rows = [[check.id, check.stage, check.passes_if] for check in checks]
        console().print(table(["CHECK", "STAGE", "PASSES IF"], rows))


def _as_json(rule: Rule) -> dict[str, object]:
    """The traits are left out, as they only steer our own code."""
    return {key: value for key, value in asdict(rule).items() if key not in _INNER_FIELDS}


def _explain_rule(rule: Rule) -> str:
    facts = {
        "expected": rule.expected,
        "fix": rule.fixes(f"\n{'':11}"),
        "kubelet": rule.kubelet_errors(f"\n{'':11}"),
        "source": rule.source,
    }
    return _explanation(f"{rule.id} ({rule.severity})", facts)


def _explain_check(check: CheckDescription) -> str:
    facts = {"passes if": check.passes_if, "needs": check.needs, "more": f"docs/{check.page}"}
    return _explanation(f"{check.id} (a check of the stage {check.stage})", facts)


def _explanation(heading: str, facts: Mapping[str, str]) -> str:
    width = max(map(len, facts))
    lines = [f"  {label:{width}} {text}" for label, text in facts.items() if text]
    return "\n".join([heading, *lines])
