"""A fault on one node, and the finding that it becomes: alone, or with others of its cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable, some_of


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
    plugins: tuple[str, ...] = ()
    """The drivers or resources that it concerns, where the subject does not say."""
    cause: str = ""
    """It keeps apart the problems that have one finding, but not one cause."""
    cause_rule: str = ""
    """The rule that describes that cause, if one does."""
    pod: PodSummary | None = None
    """The plugin's pod on that node, if it is known."""

    def alone(self) -> Finding:
        return with_sentence(self.finding, self.detail)


NodeProblems = Iterator[NodeProblem]


def with_sentence(found: Finding, sentence: str) -> Finding:
    return replace(found, message=f"{found.message}. {printable(sentence)}") if sentence else found


def on_nodes(found: Finding, nodes: Iterable[str]) -> NodesFinding:
    names = tuple(sorted({printable(name) for name in nodes if name}))
    count = f"{len(names):,} nodes"
    subject = found.subject or (f"Node/{names[0]}" if len(names) == 1 else count)
    message = f"on {some_of(names)}: {found.message}" if names else found.message
    return NodesFinding(**asdict(replace(found, subject=subject, message=message)), nodes=names)


def join(problems: Iterable[NodeProblem]) -> Iterator[NodesFinding]:
    groups: dict[tuple[Finding, str], list[NodeProblem]] = defaultdict(list)
    for each in problems:
        groups[each.finding, each.cause].append(each)
    for group in groups.values():
        first = min(group, key=lambda each: each.node)
        yield on_nodes(first.alone(), (each.node for each in group))
