"""What one release has made of the plugin, with its secrets masked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from pluginwatcher.check.denials import after_serving
from pluginwatcher.check.outcome import ExitFinding, Outcome
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.stages import StageResult, stages_of
from pluginwatcher.kube import offline
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.events import Call
from pluginwatcher.model.objects import Object
from pluginwatcher.model.plugin import CSI, Plugin
from pluginwatcher.model.redaction import redacted
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import Finding
from pluginwatcher.report.findings import by_severity

if TYPE_CHECKING:
    from pluginwatcher.check.first_run import FirstRun

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    release: Release
    checks: tuple[Outcome, ...]
    stages: tuple[StageResult, ...]
    plugins: tuple[Plugin, ...]
    """Those that registered and worked."""
    calls: tuple[Call, ...]
    """The slowest call of each method."""
    node: Object
    csinode: Object
    played_registrar: bool
    allocations: tuple[Allocation, ...]
    """What the first container would get of each resource and DRA driver."""

    @property
    def version(self) -> str:
        return self.release.version

    @property
    def findings(self) -> tuple[Finding, ...]:
        return by_severity(each for check in self.checks for each in check.findings)

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    @property
    def output(self) -> tuple[str, ...]:
        """The plugin's last output when a check first failed, or else when it first crashed."""
        failed = [each for each in self.checks if each.status == "failed"]
        exited = (c for c in self.checks if any(isinstance(f, ExitFinding) for f in c.findings))
        return next((each.output for each in (*failed, *exited) if each.output), ())


def verdict_of(
    plan: Plan, release: Release, first: "FirstRun", outcomes: Sequence[Outcome], error: str
) -> Verdict:
    types = {each.type for each in first.registered}
    if types == {CSI} and any(each.has_served_volume for each in outcomes):
        outcomes = list(map(after_serving, outcomes))
    base = plan.node | {"status": offline.blank_node("", release)["status"]}
    # A plugin may take its name, its node ID or what it gives a container from a Secret.
    added = dict(first.labels.items() - base["metadata"]["labels"].items())
    snapshot, labels = _redacted_data(first.snapshot), _redacted_data(added)
    node = offline.node_with(base, snapshot, labels, release)
    allocations: dict[str, Allocation] = {}
    for allocation in (each for outcome in outcomes for each in outcome.allocations):
        allocations.setdefault(allocation.resource, allocation)
    # The first sandbox has not seen the calls for a volume. Later checks have seen more of them.
    calls = {call.method: call for outcome in outcomes for call in outcome.calls}
    return Verdict(
        release=release,
        checks=tuple(each for each in outcomes if each.is_selected),
        stages=stages_of(plan, outcomes, types, error),
        plugins=_redacted_data(first.registered),
        calls=tuple((calls | {call.method: call for call in first.calls}).values()),
        node=node,
        csinode=offline.csinode_with(node, snapshot, release),
        played_registrar=first.played_registrar,
        allocations=_redacted_data(tuple(allocations.values())),
    )


def _redacted_data(data: T) -> T:
    """Masks the secrets in each string in a dataclass, a mapping or a tuple, at any depth."""
    result: Any = data
    if isinstance(data, str):
        result = redacted(data)
    elif isinstance(data, tuple):
        result = tuple(map(_redacted_data, data))
    elif isinstance(data, Mapping):
        result = {_redacted_data(key): _redacted_data(value) for key, value in data.items()}
    elif is_dataclass(data) and not isinstance(data, type):
        values = {each.name: _redacted_data(getattr(data, each.name)) for each in fields(data)}
        result = replace(data, **values)
    shown: T = result
    return shown
