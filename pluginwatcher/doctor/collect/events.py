"""Reads the events of some objects, with few lists and bounded memory.

An API server has no cache of events, so each list scans etcd whatever its selector. Only a
namespace narrows the scan. No event is therefore scanned twice, however many objects there are.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.nodes import time_of
from pluginwatcher.doctor.evidence.secrets import LONGEST_READ, masked
from pluginwatcher.doctor.rules.serving_errors import PROGRESS
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import EVENTS
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.redaction import LONGEST_TOKEN

MOST_NAMESPACES = 20
"""With objects in more namespaces than this, one list covers the whole cluster."""
MOST_EVENTS = 8
"""For each object, only this many of the newest are kept."""

_PAGE = 4000
"""For each page etcd counts all the remaining events, so a few large pages are far quicker."""
_COMBINED = "(combined from similar events): "
_NEVER = datetime.min.replace(tzinfo=UTC)

Events = dict[str, tuple[WarningEvent, ...]]
"""By KIND/NAMESPACE/NAME, with the newest last."""


async def read_warnings(api: Reader, uids: Mapping[str, str]) -> Events:
    """The warnings about these objects, which are given as the UID of each KIND/NAMESPACE/NAME."""
    found, error = await read_events(api, uids, "type=Warning")
    if error:
        raise error
    return found


async def read_events(
    api: Reader,
    uids: Mapping[str, str],
    selector: str,
    reasons: Collection[str] | None = None,
) -> tuple[Events, ApiError | None]:
    """The events that could be read, and the first error if some could not.

    The events of an earlier object of the same name are left out.
    """
    kept: dict[str, list[WarningEvent]] = defaultdict(list)
    by_namespace: dict[str, list[str]] = defaultdict(list)
    for key in uids:
        by_namespace[key.split("/")[1]].append(key)
    lists = by_namespace if len(by_namespace) <= MOST_NAMESPACES else {"": list(uids)}
    failure = None
    for namespace, keys in lists.items():
        kind = replace(EVENTS, namespace=namespace)
        fields = ",".join([selector, *_shared_fields(keys)])
        try:
            async for event in api.items(kind, fields, first_page=_PAGE):
                about = at(event, "involvedObject")
                where = about.get("namespace") or at(event, "metadata").get("namespace")
                key = f"{about.get('kind')}/{where}/{about.get('name')}"
                is_wanted = key in uids and (reasons is None or event.get("reason") in reasons)
                if is_wanted and _is_same(uids[key], about.get("uid")):
                    kept[key] = newest([*kept[key], _summarise(event)])
        except ApiError as error:
            failure = failure or error
            if error.code != 403:  # a right may be granted in some namespaces only
                break
    found = {
        key: tuple(replace(each, message=masked(each.message)) for each in events)
        for key, events in kept.items()
    }
    return found, failure


def newest(events: Iterable[WarningEvent]) -> list[WarningEvent]:
    """The few events to keep of one object, with the newest last."""
    # Times are in whole seconds, and a pod cannot fail at a step that it has got past.
    ordered = sorted(events, key=lambda each: (each.last_seen or _NEVER, each.reason in PROGRESS))
    return ordered[-MOST_EVENTS:]


def _shared_fields(keys: list[str]) -> list[str]:
    """The terms of a selector that all these objects meet."""
    kinds, _, names = map(set, zip(*(key.split("/", 2) for key in keys), strict=True))
    fields = {"kind": kinds, "name": names}
    return [f"involvedObject.{key}={each.pop()}" for key, each in fields.items() if len(each) == 1]


def _is_same(uid: str, other: str | None) -> bool:
    return not (uid and other) or uid == other


def _summarise(event: Object) -> WarningEvent:
    """The message is not yet masked, since most events are dropped again."""
    series = at(event, "series")
    # An event that was written through events.k8s.io has a series and no lastTimestamp.
    stamps = (series.get("lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime"))
    first = event.get("firstTimestamp") or at(event, "metadata").get("creationTimestamp")
    path = at(event, "involvedObject").get("fieldPath", "")
    return WarningEvent(
        event.get("reason", "")[:128],
        event.get("message", "").removeprefix(_COMBINED)[: LONGEST_READ + LONGEST_TOKEN],
        time_of(next(filter(None, stamps), first)),
        max(series.get("count") or 1, event.get("count") or 1),
        path.partition("{")[2].removesuffix("}")[:253],
    )
