"""The reads that serve one node and a whole cluster alike, and the record of those that failed."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Awaitable, Hashable
from typing import TYPE_CHECKING, Generic, TypeVar

from pluginwatcher.doctor.evidence.cluster import ClaimGroup, InTreeGroup
from pluginwatcher.doctor.evidence.secrets import masked
from pluginwatcher.kube.kinds import CLAIMS, VOLUMES
from pluginwatcher.kube.objects import BETA_PROVISIONER, MIGRATED_PLUGINS, PROVISIONER
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, at

if TYPE_CHECKING:
    from pluginwatcher.kube.client import Reader

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

FIRST_PAGE = 50
LATE = f"there was no answer within {timings.EVIDENCE} s"
NAMED = 5
"""How many names are kept of the claims or volumes that are alike."""


class Attempts:
    def __init__(self) -> None:
        self.read: set[str] = set()
        self.unread: dict[str, str] = {}

    async def of(self, kind: str, reading: Awaitable[T], *, is_vital: bool = False) -> T | None:
        """None if the read fails. If it is vital, only a refusal lets the command go on."""
        try:
            result = await reading
        except ApiError as error:
            if is_vital and error.code not in (403, 404):
                raise SetupError(f"cannot list {kind}: {error}") from None
            self.unread[kind] = masked(str(error))
            return None
        self.read.add(kind)
        return result


async def count_devices(slices: AsyncIterable[Object]) -> dict[str, dict[str, int]]:
    """For each DRA driver, its number of devices on each node."""
    pools: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
    async for each in slices:
        spec, pool = each["spec"], at(each, "spec", "pool")
        key = spec["driver"], spec.get("nodeName", ""), pool.get("name", "")
        pools[key][pool.get("generation", 0)] += len(at(spec, "devices"))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    # While a driver replaces a pool, only the slices of its newest generation count.
    for (driver, node, _), generations in pools.items():
        counts[driver][node] += generations[max(generations)]
    return {driver: dict(nodes) for driver, nodes in counts.items()}


class _Tally(Generic[Key]):
    """Counts objects and keeps a few names, so that memory does not grow with the cluster."""

    def __init__(self) -> None:
        self._counts: Counter[Key] = Counter()
        self._names: dict[Key, list[str]] = defaultdict(list)

    def add(self, key: Key, name: str) -> None:
        self._counts[key] += 1
        if self._counts[key] <= NAMED:
            self._names[key].append(name)

    def groups(self) -> list[tuple[Key, int, tuple[str, ...]]]:
        return [(key, count, tuple(self._names[key])) for key, count in self._counts.items()]


async def read_claims(api: "Reader") -> tuple[ClaimGroup, ...]:
    tally: _Tally[tuple[str | None, str]] = _Tally()
    async for claim in api.items(CLAIMS):
        metadata = claim["metadata"]
        current, beta = map(at(metadata, "annotations").get, (PROVISIONER, BETA_PROVISIONER))
        if beta not in (None, current):
            tally.add((current, beta), f"{metadata['namespace']}/{metadata['name']}")
    return tuple(ClaimGroup(*key, count, names) for key, count, names in tally.groups())


async def read_in_tree_volumes(api: "Reader") -> tuple[InTreeGroup, ...]:
    tally: _Tally[tuple[str, str]] = _Tally()
    affinities = {}
    async for volume in api.items(VOLUMES):
        for plugin, (key, _) in MIGRATED_PLUGINS.items():
            if key in volume["spec"]:
                # Many volumes have the same affinity, which is usually a zone.
                required = at(volume, "spec", "nodeAffinity", "required")
                affinities[repr(required)] = required
                tally.add((plugin, repr(required)), volume["metadata"]["name"])
    return tuple(
        InTreeGroup(plugin, affinities[affinity], count, names)
        for (plugin, affinity), count, names in tally.groups()
    )
