"""The rule for what an API server refuses: an object's kind, then its fields, then their values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from pluginwatcher.lint.corrections import for_mistyped, for_unknown
from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.rule import Findings, rule_on_input
from pluginwatcher.lint.validation import validate
from pluginwatcher.lint.validation.invalid import Invalid, required
from pluginwatcher.manifest.decoding import Decoded
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.kinds import versions_of, written
from pluginwatcher.manifest.schema import BuiltInKind
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import quote
from pluginwatcher.model.versions import in_short

IDS = ("pod-invalid", "object-invalid")

MAX_REFUSALS = 200
"""The most findings of each of those rules. Each costs a search for what was meant."""

_REPLACED = {"PodSecurityPolicy": "Remove it, and give the Namespace a Pod Security label."}


@rule_on_input(" ".join((*IDS, "pod-not-admitted")))
def refused_objects(given: LintedInput) -> Findings:
    counts: Counter[str] = Counter()
    for decoded in given.manifests.decoded.values() if given.releases else ():
        is_cron_job = decoded.kind and decoded.kind.kind == "CronJob"
        rule = IDS[0 if is_cron_job or given.manifests.workload_of(decoded.source) else 1]
        held = (each for each in _reasons(decoded, given) if given.asked_among(each.releases))
        for each in islice(held, MAX_REFUSALS - counts[rule]):
            counts[rule] += 1
            message = f"{each.at.path or 'it'} {each.problem}"
            if counts[rule] == MAX_REFUSALS:
                message += f" (no more than these {MAX_REFUSALS} are reported)"
            at = _within(decoded.source, each.at)
            id_ = "pod-not-admitted" if each.is_only_in_pod else rule
            yield given.finding(id_, at, message, each.fix, each.releases)


def _reasons(decoded: Decoded, given: LintedInput) -> Iterator[Invalid]:
    source, kind = decoded.source, decoded.kind
    if not decoded.has_known_kind:
        yield _no_such_kind(source, kind, given)
        return
    for mistyped in decoded.mistyped:
        yield Invalid(mistyped.at, mistyped.problem, for_mistyped(mistyped))
    if kind is None:
        if not (source["metadata"]["name"] or source["metadata"]["generateName"]):
            yield from required(source["metadata"]["name"])
        return
    serving = _serving(kind, given.releases)
    if not decoded.is_custom:
        yield from _not_served(source, kind, given)
    for unknown in decoded.unknown:
        if not unknown.known_to:
            yield Invalid(unknown.at, "is an unknown field", for_unknown(unknown.at, kind.type))
        elif refusing := unknown.unknown_to & serving:
            fix = f"Remove it, or use a release that has it ({in_short(unknown.known_to)})."
            yield Invalid(unknown.at, "is an unknown field", fix, refusing)
    for each in validate(source, kind) if decoded.is_understood else ():
        # A custom workload has rules of its own, but its pods are made from the template.
        applies = not decoded.is_custom or each.at.path.startswith("spec.template.spec.")
        if applies and not _is_left_to_kustomize(each.at, decoded.kustomization):
            yield replace(each, releases=each.releases & serving)


def _no_such_kind(source: Field, meant: BuiltInKind | None, given: LintedInput) -> Invalid:
    api_version, kind = written(source, "apiVersion"), written(source, "kind")
    if meant is None:
        if not (kind and api_version):
            key = "apiVersion" if kind else "kind"
            fix = (
                f"Add the {key}. If this is part of the object above, remove the --- between them."
            )
            return Invalid(source[key], "is missing", fix)
        fix = _REPLACED.get(kind, "Write a kind that `kubectl api-resources` lists, or remove it.")
        return Invalid(source["kind"], f"is {quote(kind)}, which {api_version} does not have", fix)
    if api_version != meant.api_version:
        meant = _best_version(meant, given.releases) or meant
    right = {"kind": meant.kind, "apiVersion": meant.api_version}
    wrong = [key for key, value in right.items() if written(source, key) != value]
    problem = "is missing"
    if text := written(source, wrong[0]):
        lack = "which no API server has" if "kind" in wrong else f"in which no server has a {kind}"
        problem = f"is {quote(text)}, {lack}"
    fix = " and ".join(f"{key}: {right[key]}" for key in wrong)
    return Invalid(source[wrong[0]], problem, f"Write {fix}.")


def _not_served(source: Field, kind: BuiltInKind, given: LintedInput) -> Iterator[Invalid]:
    refusing = frozenset(each.version for each in given.releases) - _serving(kind, given.releases)
    if not refusing:
        return
    off, lacking = refusing & kind.releases, refusing - kind.releases
    state = "is off by default" if off else f"has no {kind.kind}"
    if off and lacking:
        state += f", and has no {kind.kind} on {in_short(lacking)}"
    ways = [f"use a release that has it ({in_short(kind.releases)})"] if lacking else []
    if off:
        ways.append(f"start the API server with --runtime-config={kind.api_version}=true")
    better = _best_version(kind, [each for each in given.releases if each.version in refusing])
    change = f"Write apiVersion: {better.api_version}" if better else "Remove the object"
    if better and not refusing <= (serving := _serving(better, given.releases)):
        change += f" (only {in_short(serving)} has that)"
    fix = f"{change}, or {' and '.join(ways)}."
    yield Invalid(source["apiVersion"], f"is {kind.api_version}, which {state}", fix, refusing)


def _is_left_to_kustomize(at: Field, kustomization: Field | None) -> bool:
    """Whether Kustomize fills in this field of one of its resources."""
    if kustomization is None:
        return False
    if at.path.startswith(("spec.selector", "spec.template.metadata.labels")):
        return bool(kustomization["commonLabels"] or kustomization["labels"])
    return not at and at.key == "namespace"


def _best_version(kind: BuiltInKind, releases: Sequence[Release]) -> BuiltInKind | None:
    """The version of this kind that most of these releases serve."""
    best = max(versions_of(kind), key=lambda each: len(_serving(each, releases)))
    return best if _serving(best, releases) else None


def _serving(kind: BuiltInKind, releases: Sequence[Release]) -> frozenset[str]:
    return frozenset(each.version for each in releases if kind.is_served_by(each))


def _within(source: Field, at: Field) -> Field:
    """The same field under the decoded object, by which its workload is known."""
    return source if at.parent is None else replace(at, parent=_within(source, at.parent))
