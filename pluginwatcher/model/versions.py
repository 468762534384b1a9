"""Reads kubelet versions and feature gates as people type them, and writes them back in short."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.release import DEFAULT, DRA_GATE, RECOVERING, RELEASES, Gate, Release
from pluginwatcher.model.text import quote

Versions = str | Iterable[str]

DEFAULT_RELEASES = "1.34+"
"""The releases that `check` and `lint` judge by, unless they are given others."""

# A distribution's suffix starts with a letter, as in -eks-4096722, or follows a "+".
_VERSION = r"v?(\d+\.\d+)(?:\.(?:\d+|x|\*))?(?:(?:\+|-(?!v?\d+\.))[\w.+-]*\w)?"
_ONE = re.compile(rf"(?:kubernetes )?{_VERSION}", re.IGNORECASE | re.ASCII)
_SPAN = re.compile(rf"{_VERSION} *(?:(\+)|(?:-|\u2013|\.\.) *{_VERSION})", re.IGNORECASE | re.ASCII)
_RUNTIME_SETTING = re.compile(r"[a-z0-9.]+/v[0-9](alpha|beta)[0-9]=true")
_ORDER = list(RELEASES)


def parse_release(text: str | None, gates: Mapping[str, bool] | None = None) -> Release:
    """One release, or the recovering row if none is named."""
    if text is None:
        return with_gates(RECOVERING, gates or {})
    first, *others = parse_releases(text)
    if others:
        raise SetupError(f"{quote(str(text))} names several kubelet versions: give one")
    return with_gates(first, gates or {})


def parse_releases(given: Versions) -> list[Release]:
    """The releases, oldest first, in 1.36, 1.33-1.36, 1.34+ or all, alone or joined by commas."""
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = [item for text in texts for item in re.split(r"[,\n]", str(text)) if item.strip()]
    wanted = {version for item in items or [""] for version in _expand(item.strip())}
    return [release for version, release in RELEASES.items() if version in wanted]


def nearest_release(kubelet_version: str) -> Release:
    """The release by which to judge a Node's kubeletVersion, or the nearest one that we know."""
    if not (numbers := re.match(r"v?(\d+)\.(\d+)", kubelet_version)):
        return DEFAULT
    version = int(numbers[1]), int(numbers[2])
    reached = [name for name in _ORDER if tuple(map(int, name.split("."))) <= version]
    return RELEASES[reached[-1] if reached else _ORDER[0]]


def minor_of(version: str) -> str:
    """Such as 1.34, for v1.34.3."""
    return ".".join(version.removeprefix("v").split(".")[:2])


def _expand(item: str) -> list[str]:
    if item.lower() == "all":
        return _ORDER
    if one := _ONE.fullmatch(item):
        return [_ORDER[_place(one[1], item)]]
    if not (span := _SPAN.fullmatch(item)):
        raise _unknown(item)
    first, last = _place(span[1], item), _place(span[3] or _ORDER[-1], item)
    if first > last:
        raise SetupError(f"the range {quote(item)} runs backwards: put the older version first")
    return _ORDER[first : last + 1]


def _place(version: str, item: str) -> int:
    if version not in RELEASES:
        raise _unknown(item)
    return _ORDER.index(version)


def _unknown(item: str) -> SetupError:
    known = ", ".join(_ORDER)
    return SetupError(f"the kubelet version {quote(item)} is unknown: pluginwatcher knows {known}")


def with_gates(release: Release, gates: Mapping[str, bool]) -> Release:
    """The release with these gates set. A setting that the real kubelet refuses is an error."""
    states: dict[str, Gate] = dict(release.gates)
    for name, is_on in gates.items():
        if name not in states:
            raise SetupError(
                f"the feature gate {quote(name)} is unknown: for kubelet {release.version} "
                f"pluginwatcher knows {', '.join(sorted(states))}"
            )
        if states[name] != "locked":
            states[name] = "on" if is_on else "off"
        elif not is_on:
            raise SetupError(
                f"the feature gate {name} is locked to true in kubelet {release.version}"
            )
    return replace(release, gates=states)


def with_runtime_config(release: Release, settings: Iterable[str] | str) -> Release:
    """The release with the API versions on that kube-apiserver's --runtime-config would turn on.

    Each setting is like resource.k8s.io/v1beta1=true. A release that lacks the version ignores it.
    """
    texts = [settings] if isinstance(settings, str) else settings
    items = [item.strip() for text in texts for item in str(text).split(",")]
    for item in (each for each in items if not _RUNTIME_SETTING.fullmatch(each)):
        raise SetupError(
            f"the runtime config {quote(item)} is unknown: name an alpha or a beta, as in "
            "resource.k8s.io/v1beta1=true"
        )
    added = frozenset(each.removesuffix("=true") for each in items)
    of_dra = [v for v in release.optional_resource_versions if f"resource.k8s.io/{v}" in added]
    versions = (*release.resource_versions, *of_dra)
    return replace(release, added_versions=added, resource_versions=versions)


def with_dra(release: Release) -> Release:
    """The release as it is set up on a node that is meant to run a DRA driver."""
    if release.has_dra:
        return release
    return replace(with_gates(release, {DRA_GATE: True}), needed_dra_gate=True)


def in_short(versions: Iterable[str]) -> str:
    """Such as "1.31-1.33, 1.36"."""
    given = set(versions)
    runs = [list(run) for is_given, run in groupby(_ORDER, given.__contains__) if is_given]
    return ", ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
