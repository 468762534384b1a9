"""Judges the requests that the API server has denied: which failures they caused. This is pure.

A denial that has caused a failure takes that failure's place, and quotes it.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace

from pluginwatcher.apiserver.denials import Denial
from pluginwatcher.check.crashes import CRASHED
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.outcome import DenialFinding, ExitFinding, Outcome
from pluginwatcher.kube.kinds import NODES, SLICES
from pluginwatcher.model.rbac import Access
from pluginwatcher.model.rules import RULES, Finding, Severity, Stage, finding
from pluginwatcher.model.text import printable

RULE_OF = {
    "rbac": "api-request-denied",
    "policy": "api-policy-denied",
    "schema": "custom-resource-refused",
    "version": "api-version-off",
}
_NO_SLICES = "dra-slices-missing"
_PUBLISHING = Access(verb="create", group=SLICES.group, resource=SLICES.plural)
_WORDS_FOR = {
    "rbac": r"forbidden|\b403\b|\brbac\b",
    "policy": r"denied (the )?request",
    "schema": r"is invalid|\b422\b|unprocessable",
    "version": r"could not find the requested resource|\b404\b|no matches for kind",
}
"""How clients put each sort of denial, when they do not quote the server."""
_REQUESTING = r"\b(?:get|read|fetch|retriev|load|find|look|list|watch|creat|updat|patch|publish)"
_LOCAL_CAUSE = re.compile(
    r"not found in \$?PATH|not installed|no such (?:file|device)|address already in use",
    re.IGNORECASE,
)
"""A last line with such a cause outweighs a denial that was logged before it."""
_GAVE_UP_WAITING = re.compile(r"DEADLINE_EXCEEDED|cache.{0,30}sync|sync.{0,30}cache", re.IGNORECASE)


def with_causes(
    findings: Sequence[Finding],
    denials: Sequence[Denial],
    survived: Collection[str],
    *,
    may_guess: bool = True,
) -> list[Finding]:
    """The findings of one check, in which denials have replaced the failures that they caused.

    `survived` has the keys of the denials in spite of which the plugin has got this far. With
    `may_guess`, a failure that has no explanation at all is put down to a denial that came before.
    """
    symptoms = [each for each in findings if _may_be_symptom(each)]
    fresh = [each for each in denials if each.key not in survived]
    causes = {f: cause for f in symptoms if (cause := _named_by(f, denials, fresh))}
    errors = [each for each in findings if each.severity == "error" and each not in causes]
    if all(each in symptoms and _is_silent(each) for each in errors):
        for error in errors:
            suspects = [d for d in denials if _may_have_stopped(d, error, d in fresh)]
            suspects = [each for each in suspects if may_guess or each.is_of_informer]
            if cause := next(iter(causes.values()), None) or _likeliest(suspects):
                causes[error] = cause
    replaced = []
    for denial in dict.fromkeys(causes.values()):
        own = [each for each, cause in causes.items() if cause == denial]
        is_fatal = any(each.severity == "error" or each.rule == CRASHED for each in own)
        effect = "; ".join(f"{each.rule}: {printable(each.message, 600)}" for each in own[:2])
        stage = RULES[own[0].rule].stage
        replaced.append(_finding(denial, own[0].subject, f"That caused {effect}", is_fatal, stage))
    return [*replaced, *(each for each in findings if each not in causes)]


def standing(
    seen: Observation, *, must_serve: bool, awaits_slices: bool = False
) -> list[DenialFinding]:
    """The findings for denials that no failed check is put down to.

    With `awaits_slices`, a DRA driver has published nothing. A denial may keep a plugin that has
    registered from ever serving a pod, which is an error if it `must_serve`.
    """
    denials, name = seen.denials, seen.name
    stopper = _likeliest(filter(stops_slices, denials)) if awaits_slices else None
    informers = [each.access for each in denials if each.is_of_informer]
    findings = []
    for each in denials:
        if each == stopper or each.is_of_informer:
            effect = "its informer never syncs" if each.is_of_informer else ""
            effect = "it has published no ResourceSlice" if each == stopper else effect
            findings.append(_finding(each, name, f"So {effect}", must_serve, stage="serve"))
        elif each.access.verb == "watch" and replace(each.access, verb="list") in informers:
            continue  # the rule that lets the informer list has this verb too
        elif each.by != "version":  # to look for an optional API is no fault
            effect = "No check has shown what it loses by that"
            findings.append(_finding(each, name, effect, is_fatal=False))
    return findings


def after_serving(outcome: Outcome) -> Outcome:
    """Once a pod has got its volume, an informer that never syncs is only a warning."""

    def is_disproved(found: Finding) -> bool:
        is_feared = isinstance(found, DenialFinding) and found.stage == "serve"
        return is_feared and found.rule == RULE_OF["rbac"]

    findings = (replace(f, severity="warning") if is_disproved(f) else f for f in outcome.findings)
    return replace(outcome, findings=tuple(findings))


def stops_slices(denial: Denial) -> bool:
    """Whether a driver that is meant to publish slices may need this request to do so."""
    is_meant_to = denial.rights and denial.rights.allows(_PUBLISHING)
    return _is_about_slices(denial) or bool(is_meant_to and _reads_node(denial))


def _is_about_slices(denial: Denial) -> bool:
    return denial.access.group == SLICES.group and denial.access.resource in ("", SLICES.plural)


def _reads_node(denial: Denial) -> bool:
    """A driver reads its Node in order to make that the owner of its slices."""
    return (denial.access.verb, denial.access.resource) == ("get", NODES.plural)


def _may_be_symptom(found: Finding) -> bool:
    is_plugins = RULES[found.rule].blames == "plugin" and found.severity != "info"
    return is_plugins and not found.has("intrinsic")


def _named_by(found: Finding, denials: Sequence[Denial], fresh: Sequence[Denial]) -> Denial | None:
    """The denial that the plugin's own error tells of."""
    text = found.message.replace("\\", "")
    if _is_silent(found):  # the output that it quotes may be of any denial that was survived
        return _likeliest(
            each for each in fresh if _is_quoted(each, text) and not _is_optional(each)
        )
    if _LOCAL_CAUSE.search(last_line := text.rpartition(" | ")[2]):
        return _likeliest(each for each in denials if _is_quoted(each, last_line))
    quoted = [each for each in denials if _is_quoted(each, text)]
    words = found.exit.last_words if isinstance(found, ExitFinding) else text
    return _likeliest(quoted) or _likeliest(
        each
        for each in fresh
        if re.search(_WORDS_FOR[each.by], text, re.IGNORECASE) or _names_resource(each, words)
    )


def _is_quoted(denial: Denial, text: str) -> bool:
    access = denial.access
    if denial.by == "rbac":
        return f'cannot {access.verb} resource "{access.resource}"' in text
    if denial.by == "policy":
        return denial.message.partition("forbidden: ")[2][:60] in text and "denied" in text
    if denial.by == "schema":
        return denial.message.replace('"', "")[-60:] in text.replace('"', "")
    return f"{access.group}/{denial.version}" in text


def _names_resource(denial: Denial, words: str) -> bool:
    """Whether the words name the resource after a verb such as "get", and not in "on this node"."""
    plural = denial.access.resource.partition("/")[0]
    noun = re.escape(plural.removesuffix("s"))
    pattern = rf"{_REQUESTING}(?:(?!\bon\b).){{0,30}}\b{noun}s?(?![\w-])"
    return bool(plural and re.search(pattern, words, re.IGNORECASE))


def _is_silent(found: Finding) -> bool:
    """Whether it says only that something did not happen, with no cause in the plugin's words."""
    if _GAVE_UP_WAITING.search(found.message):
        return True
    if isinstance(found, ExitFinding) and found.rule != "probe-failed":
        return not found.exit.last_words
    return found.has("silence")


def _may_have_stopped(denial: Denial, error: Finding, is_fresh: bool) -> bool:
    if error.rule == _NO_SLICES:
        return _is_about_slices(denial) or _reads_node(denial) or denial.is_of_informer
    return is_fresh and not _is_optional(denial)


def _is_optional(denial: Denial) -> bool:
    """Clients send Events in the background, and list again whenever a watch fails."""
    return denial.access.resource == "events" or denial.access.verb == "watch"


def _likeliest(denials: Iterable[Denial]) -> Denial | None:
    """A plugin that went on to a later request had survived the earlier one."""
    return max(denials, key=lambda d: (d.is_of_informer, not _is_optional(d), d.time), default=None)


def _finding(
    denial: Denial, subject: str, effect: str, is_fatal: bool, stage: Stage | None = None
) -> DenialFinding:
    severity: Severity = "error" if is_fatal or denial.by in ("policy", "schema") else "warning"
    found = finding(RULE_OF[denial.by], subject, f"{denial}. {effect}", severity)
    found = replace(found, fix=printable(denial.advice) or found.fix)
    given = {each.name: getattr(found, each.name) for each in fields(Finding)}
    return DenialFinding(**given, request=printable(denial.key), cause=denial.cause, stage=stage)
