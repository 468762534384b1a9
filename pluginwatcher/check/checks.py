"""Every check, in the order of the report, and the user's selection among them."""

from dataclasses import dataclass

from pluginwatcher.check import (
    admission,
    csispec,
    dra,
    dra_lifecycles,
    dra_pod,
    lifecycles,
    manifest,
    opening,
    then,
    timing,
    upgrade,
)
from pluginwatcher.check.definition import Check
from pluginwatcher.check.evidence import CRASHED
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import RULES, unknown_id

_MODULES = (
    *(opening, manifest, csispec, dra, admission, dra_pod, timing),
    *(then, lifecycles, upgrade, dra_lifecycles),
)
CHECKS = tuple(
    each for module in _MODULES for each in vars(module).values() if isinstance(each, Check)
)


@dataclass(frozen=True)
class Selection:
    """--only and --skip. Each takes the ids of checks and of rules."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()

    def validate(self) -> None:
        known = [*(check.id for check in CHECKS), *RULES]
        for id_ in (*self.only, *self.skip):
            if id_ not in known:
                raise unknown_id(id_, known)
        if not any(map(self.wants, CHECKS)):
            raise SetupError("--only and --skip leave no check to run")

    def wants(self, check: Check) -> bool:
        # Any check may see a crash, but none runs for that alone unless --only asks for it.
        rules = [*check.rules, *({CRASHED} & set(self.only))]
        return any(self.keeps(check, rule) for rule in rules)

    def keeps(self, check: Check, rule: str) -> bool:
        ids = {check.id, rule}
        return not self.waives(check, rule) and not (self.only and ids.isdisjoint(self.only))

    def waives(self, check: Check, rule: str) -> bool:
        return check.id in self.skip or rule in self.skip
