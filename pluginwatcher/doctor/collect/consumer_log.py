"""Finds a waiting pod's errors in the kubelet's log, for credentials that may not list events."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from pluginwatcher.doctor.collect.events import newest
from pluginwatcher.doctor.evidence.consumers import Consumer
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.secrets import masked

_LONGEST_LINE = 16 << 10
_VOLUME = re.compile(
    r'((?:Mount|Map)Volume\.[\w ]+ failed for volume "([^"]+)") \(UniqueName: ".*?"\) '
    r'pod "[^"]+" \(UID: "([^"]+)"\)(.*)',
    re.DOTALL,
)
_POD_ERRORS = {
    "Failed to prepare dynamic resources": "FailedPrepareDynamicResources",
    "Failed to create sandbox for pod": "FailedCreatePodSandBox",
}
_RETRY = re.compile(r"No retries permitted until (\S+ [\d:]+)\S* ([+-]\d{4})")
_HEADER = re.compile(r"\b[EWI](\d{4} \d\d:\d\d:\d\d)\.\d+ ")
_QUOTED = re.compile(r'\b(err|pod)="((?:[^"\\]|\\.)*)"')


def logged_events(lines: Sequence[str], pod: Consumer, now: datetime) -> tuple[WarningEvent, ...]:
    """The events that the kubelet made of these errors: the last for each volume, with a count."""
    found: dict[tuple[str, str], WarningEvent] = {}
    for line in lines:
        if pod.name in line and ("failed" in line or "Failed" in line):
            for about, event in _errors(line[:_LONGEST_LINE], pod, now):
                earlier = found.get((event.reason, about))
                found[event.reason, about] = replace(
                    event, count=earlier.count + 1 if earlier else 1
                )
    return tuple(replace(each, message=masked(each.message)) for each in newest(found.values()))


def _errors(line: str, pod: Consumer, now: datetime) -> Iterator[tuple[str, WarningEvent]]:
    """The line's error if it is about this pod, with the name of the volume if there is one."""
    text, values, time = _parse(line, now)
    if match := _VOLUME.search(values.get("err") or text):
        if match[3] == pod.uid:
            yield match[2], WarningEvent("FailedMount", match[1] + match[4], time)
        return
    # These lines have no UID, so only their time tells an earlier pod of the same name.
    is_earlier = time and pod.started and time < pod.started
    if values.get("pod") == str(pod) and not is_earlier:
        for words, reason in _POD_ERRORS.items():
            if words in text:
                error = f"{words}: {values.get('err')}" if "dynamic" in words else ""
                yield "", WarningEvent(reason, error, time)


def _parse(line: str, now: datetime) -> tuple[str, dict[str, str], datetime | None]:
    """The text of a line in either of a kubelet's formats, its `err` and `pod`, and its time."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        entry = json.loads(line)
        pod = entry.get("pod", {})
        values = {"err": str(entry.get("err", ""))}
        values["pod"] = f"{pod.get('namespace')}/{pod.get('name')}"
        return str(entry["msg"]), values, datetime.fromtimestamp(entry["ts"] / 1000, UTC)
    # In a volume's error, what looks like a value is part of the driver's text.
    pairs = [] if _RETRY.search(line) else _QUOTED.findall(line)
    values = {key: re.sub(r'\\(["\\])', r"\1", value) for key, value in pairs}
    return line, values, _time(line, now)


def _time(line: str, now: datetime) -> datetime | None:
    with suppress(ValueError):
        # The time of the next try is at most 2m2s late, and unlike the header it has a zone.
        if match := _RETRY.search(line):
            return datetime.strptime(f"{match[1]}{match[2]}", "%Y-%m-%d %H:%M:%S%z")
        if match := _HEADER.search(line):
            year = now.year - (match[1][:2] == "12" and now.month == 1)
            return datetime.strptime(f"{year}{match[1]}", "%Y%m%d %H:%M:%S").astimezone(UTC)
    return None
