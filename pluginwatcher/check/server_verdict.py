"""Adds what a real API server has made of the input to what `lint` has found. This is pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pluginwatcher.apiserver.throwaway.objects import Applied, InputObject, RefusedObject
from pluginwatcher.check.plan import ManifestFacts
from pluginwatcher.lint.pod import located
from pluginwatcher.lint.validation.metadata import is_stored
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import finding
from pluginwatcher.model.text import printable, some_of
from pluginwatcher.model.versions import in_short, minor_of

_PATH = re.compile(r"""(?:is invalid: \[?|unknown field \\?")([\w.\[\]/-]+)""")
_STEP = re.compile(r"\[([^\]]*)\]|([^.\[]+)")
_VALUE = re.compile(r"(?<= value): .*")


def with_verdict_of_server(
    facts: ManifestFacts,
    applied: Applied,
    version: str,
    releases: Sequence[Release],
    on_own_release: Iterable[ManifestFinding] = (),
) -> ManifestFacts:
    """`on_own_release` is what `lint` finds for the server's release, if that was not asked for.

    A refusal that `lint` has foreseen is left to `lint`, which knows on which releases it holds.
    """
    foreseen = _keys((*facts.findings, *on_own_release))
    everywhere = set.intersection(*(_keys(facts.findings_on(each)) for each in releases))
    found: dict[tuple[str, InputObject], ManifestFinding] = {}
    gaps = dict(applied.without_effect)
    for refusal in applied.refused:
        each, refused = _finding(refusal), refusal.object
        if _keys([each]) <= everywhere:
            continue
        if _keys([each]) <= foreseen:
            gaps[refused] = f"kube-apiserver {version} refuses it, and other releases may not"
        elif is_stored(refused.source) and not refusal.is_by_admission:
            gaps[refused] = "it comes from a cluster, and cannot be created anew as it is"
        else:
            found.setdefault((each.rule, refused), each)
    findings = sorted((*facts.findings, *found.values()), key=lambda f: (f.file, f.line))
    facts = replace(facts, findings=tuple(findings))
    # The server has judged each object, but it does not know the classes of the user's cluster.
    kept = (each for each in facts.not_judged if each.relevance != "apply" or each.field)
    is_refused = all(map(facts.is_refused_by, releases))
    return replace(facts, not_judged=() if is_refused else (*kept, *_grouped(gaps.items())))


def release_note(version: str, releases: Sequence[Release]) -> tuple[str, ...]:
    """A sentence for the report, unless the server is of the only release that was asked for."""
    if not (others := [each.version for each in releases if each.version != minor_of(version)]):
        return ()
    return (
        f"kube-apiserver is {version}, and stands in for that of {in_short(others)}. Its verdict "
        "counts for them too, except where lint knows that they differ, and the plugin was served "
        f"the API of {minor_of(version)}.",
    )


def _keys(findings: Iterable[ManifestFinding]) -> set[tuple[str, str]]:
    return {(each.rule, each.subject) for each in findings if each.severity == "error"}


def _finding(refusal: RefusedObject) -> ManifestFinding:
    refused, said = refusal.object, refusal.message
    rule = "pod-invalid" if refused.is_workload else "object-invalid"
    rule = "pod-not-admitted" if refusal.is_by_admission else rule
    if refused.source.is_in_secret:  # a value may be too short, or too mangled, to be masked
        said = _VALUE.sub("", said)
    what = "its pod" if refusal.is_of_its_pod else "it"
    at = _field_in(said, refusal)
    found = finding(rule, str(refused), f"kube-apiserver refuses {what}: {said}")
    return replace(located(found, at, ""), line=at.start)


def _field_in(message: str, refusal: RefusedObject) -> Field:
    """The first field that the message names, or as much of the way to it as the input has."""
    at, path = refusal.object.source, _PATH.search(message)
    if refusal.is_of_its_pod and refusal.object.type[1] != "Pod":
        at = at["spec"]["template"]
    for index, key in _STEP.findall(path[1] if path else ""):
        steps = at.entries() if at.type == "a mapping" else {}
        steps |= {str(each.key): each for each in at.items()} if at.type == "a list" else {}
        if (index or key) not in steps:
            break
        at = steps[index or key]
    return at


def _grouped(gaps: Iterable[tuple[InputObject, str]]) -> Iterator[NotJudged]:
    """The objects of one kind share an entry for each reason."""
    names = defaultdict(list)
    for each, reason in gaps:
        names[each.type, reason].append(str(each))
    for (_, reason), objects in names.items():
        yield NotJudged(printable(some_of(objects)), "", reason, "apply")
