"""Joins the problems that share a cause into one finding, and adds what logs and events say."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

from pluginwatcher.doctor.all_nodes.pods import PodSummary
from pluginwatcher.doctor.refusals import LoggedRefusal, find_refusal
from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import EVENTS
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable, quote, some_of

MAX_LOGS = 20
"""The most pods whose logs are read for one finding."""

_CONCURRENT_READS = 8


@dataclass(frozen=True)
class NodesFinding(Finding):
    nodes: tuple[str, ...] = ()
    """All the nodes that it concerns. The message names only the first few."""


@dataclass(frozen=True, slots=True)
class NodeProblem:
    finding: Finding
    """The finding, with no node's name in it, so that it is equal for problems with one cause."""
    node: str = ""
    detail: str = ""
    """A sentence that may differ from node to node. Only the first node's is shown."""
    log_of: PodSummary | None = None
    events_of: str = ""
    """KIND/NAMESPACE/NAME of the object whose last warning may give the cause."""
    if_warned: Finding | None = None
    """The finding to report instead, if that object has a warning event."""


NodeProblems = Iterator[NodeProblem]


def on_nodes(found: Finding, nodes: Iterable[str]) -> NodesFinding:
    names = tuple(sorted({printable(name) for name in nodes if name}))
    count = f"{len(names):,} nodes"
    subject = found.subject or (f"Node/{names[0]}" if len(names) == 1 else count)
    message = f"on {some_of(names)}: {found.message}" if names else found.message
    return NodesFinding(**asdict(replace(found, subject=subject, message=message)), nodes=names)


async def join(api: Reader, problems: Iterable[NodeProblem]) -> list[NodesFinding]:
    groups: dict[tuple[Finding, Finding | None], list[NodeProblem]] = defaultdict(list)
    for each in problems:
        groups[each.finding, each.if_warned].append(each)
    evidence = _CauseFinder(api)
    async with asyncio.TaskGroup() as tasks:
        explained = [tasks.create_task(evidence.explain(group)) for group in groups.values()]
    gaps = [on_nodes(gap, ()) for gap in evidence.gaps.values()]
    return [each for task in explained for each in task.result()] + gaps


@dataclass(frozen=True)
class _Log:
    where: str
    refusal: LoggedRefusal | None
    last_line: str

    @property
    def cause(self) -> str:
        return (self.refusal.rule or "a refusal") if self.refusal else ""


class _CauseFinder:
    """Reads logs and events. A node's kubelet may be slow to send a log, so all share a
    deadline.
    """

    def __init__(self, api: Reader) -> None:
        self.gaps: dict[str, Finding] = {}
        self._api = api
        self._concurrency = asyncio.Semaphore(_CONCURRENT_READS)
        self._deadline = asyncio.get_running_loop().time() + timings.EVIDENCE

    async def explain(self, group: list[NodeProblem]) -> list[NodesFinding]:
        group.sort(key=lambda each: each.node)
        first = group[0]
        if first.log_of:
            return await self._by_logs(group)
        warning = await self._last_warning(first.events_of) if first.events_of else ""
        found = _with(
            first.if_warned if warning and first.if_warned else first.finding, first.detail
        )
        found = _with(found, warning and f"An event of {first.events_of} says: {quote(warning)}")
        return [on_nodes(found, (each.node for each in group))]

    async def _by_logs(self, group: list[NodeProblem]) -> list[NodesFinding]:
        """Split a group with one symptom into a finding for each refusal in its pods' logs."""
        sample = group[:: -(-len(group) // MAX_LOGS)]
        async with asyncio.TaskGroup() as tasks:
            readings = {
                each: tasks.create_task(self._log(each.log_of)) for each in sample if each.log_of
            }
        logs = {each: log for each, task in readings.items() if (log := task.result())}
        causes = {log.cause for log in logs.values()}
        of_the_rest = causes.pop() if len(causes) == 1 else ""
        parts: dict[str, list[NodeProblem]] = defaultdict(list)
        for each in group:
            parts[logs[each].cause if each in logs else of_the_rest].append(each)
        findings = []
        for part in parts.values():
            read = [each for each in part if each in logs]
            shown = (read or part)[0]
            found, log = _with(shown.finding, shown.detail), logs.get(shown)
            if log and log.refusal:
                plugin_type = shown.log_of.plugin.sure_type if shown.log_of else None
                found = log.refusal.explain(found, log.where, plugin_type)
            elif log and log.last_line:
                found = _with(found, f"{log.where} ends: {quote(log.last_line)}")
            if 0 < len(read) < len(part):
                found = _with(found, f"The logs of {len(read)} of {len(part):,} pods were read")
            findings.append(on_nodes(found, (each.node for each in part)))
        return findings

    async def _log(self, pod: PodSummary) -> _Log | None:
        sources = [(each.container, each.has_restarted, each.message) for each in pod.loops]
        logs = []
        for container, previous, termination_message in sources or [
            (pod.plugin.container, False, "")
        ]:
            reading = partial(self._api.log, pod.namespace, pod.name, container, previous=previous)
            text = await self._attempt("pod logs", reading)
            if text is not None or termination_message:
                what = "log" if text else "termination message"
                lines = (text or termination_message).strip().splitlines()
                refusal = find_refusal(f"{text or ''}\n{termination_message}")
                where = f"The {what} of {container} in {pod}"
                logs.append(_Log(where, refusal, lines[-1] if lines else ""))
        # A refusal says more than the exits of other containers, which may follow from it.
        logs.sort(key=lambda log: not log.refusal)
        return logs[0] if logs else None

    async def _last_warning(self, subject: str) -> str:
        kind, namespace, name = subject.split("/")
        selector = f"involvedObject.kind={kind},involvedObject.name={name},type=Warning"

        async def read() -> str:
            events = self._api.items(replace(EVENTS, namespace=namespace), selector)
            said = [(e.get("lastTimestamp") or "", e.get("message", "")) async for e in events]
            return str(max(said)[1]) if said else ""

        return await self._attempt("Events", read) or ""

    async def _attempt(self, what: str, read: Callable[[], Awaitable[str]]) -> str | None:
        try:
            async with asyncio.timeout_at(self._deadline), self._concurrency:
                return await read()
        except ApiError as error:
            reason = str(error)
        except TimeoutError:
            reason = f"there was no answer within {timings.EVIDENCE} s"
        self.gaps.setdefault(what, finding("unknown", what, f"cannot read them all: {reason}"))
        return None


def _with(found: Finding, sentence: str) -> Finding:
    return replace(found, message=f"{found.message}. {printable(sentence)}") if sentence else found
