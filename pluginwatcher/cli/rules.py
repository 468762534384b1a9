"""`pluginwatcher rules`."""

import json
from dataclasses import asdict

import click

from pluginwatcher.rules import RULES, Rule, unknown_id


@click.command()
@click.argument("rule_id", metavar="[ID]", required=False)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
def rules(rule_id: str | None, output_format: str) -> None:
    """List the rules, or explain one."""
    from pluginwatcher.terminal import console, table

    if rule_id is not None and rule_id not in RULES:
        raise unknown_id(rule_id, RULES)
    chosen = [RULES[rule_id]] if rule_id else list(RULES.values())
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "rules": [asdict(rule) for rule in chosen]}, indent=2))
    elif rule_id:
        console().print(_explain(chosen[0]))
    else:
        rows = [[rule.id, rule.severity, rule.expected] for rule in chosen]
        console().print(table(["RULE", "SEVERITY", "EXPECTED"], rows))


def _explain(rule: Rule) -> str:
    facts = {
        "expected": rule.expected,
        "fix": rule.fix,
        "kubelet": rule.kubelet,
        "source": rule.source,
    }
    lines = [f"  {label:9}{text}" for label, text in facts.items() if text]
    return "\n".join([f"{rule.id} ({rule.severity})", *lines])
