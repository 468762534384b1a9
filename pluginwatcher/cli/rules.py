"""`pluginwatcher rules`."""

from dataclasses import asdict

import click

from pluginwatcher.cli import completion, options
from pluginwatcher.model.rules import RULES, Rule, unknown_id
from pluginwatcher.report.terminal import console, print_json, table

_INNER_FIELDS = ("stage", "traits", "foretold_by")


@click.command()
@click.argument("rule_id", metavar="[ID]", required=False, shell_complete=completion.rule_ids)
@options.output_format
def rules(rule_id: str | None, output_format: str) -> None:
    """List the rules, or explain one.

    \b
    Examples:
      pluginwatcher rules
      pluginwatcher rules endpoint-missing
    """
    if rule_id is not None and rule_id not in RULES:
        raise unknown_id(rule_id, RULES)
    chosen = [RULES[rule_id]] if rule_id else list(RULES.values())
    if output_format == "json":
        print_json({"schema": 1, "rules": list(map(_as_json, chosen))})
    elif rule_id:
        console().print(_explain(chosen[0]))
    else:
        rows = [[rule.id, rule.severity, rule.expected] for rule in chosen]
        console().print(table(["RULE", "SEVERITY", "EXPECTED"], rows))


def _as_json(rule: Rule) -> dict[str, object]:
    """The traits are left out, as they only steer our own code."""
    return {key: value for key, value in asdict(rule).items() if key not in _INNER_FIELDS}


def _explain(rule: Rule) -> str:
    facts = {
        "expected": rule.expected,
        "fix": rule.fixes(f"\n{'':11}"),
        "kubelet": rule.kubelet_errors(f"\n{'':11}"),
        "source": rule.source,
    }
    lines = [f"  {label:9}{text}" for label, text in facts.items() if text]
    return "\n".join([f"{rule.id} ({rule.severity})", *lines])
