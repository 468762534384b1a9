"""The rules for the names given with --expect. Each must be usable, or be reported."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.links import BREAKING_WARNINGS
from pluginwatcher.doctor.rules.node.names import name_in
from pluginwatcher.doctor.rules.node.owners import pod_of
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.problems import with_sentence
from pluginwatcher.model.plugin import DEVICE, DRA
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable, some_of
from pluginwatcher.model.validation import is_resource_name

_READ_ITS_LOG = (
    "Read that plugin's log for why it has not registered this name. Many plugins look for "
    "hardware and read their settings only as they start, so then restart its pod."
)
_IF_IT_IS_THAT_PLUGIN = (
    "If that plugin should offer this name too, read its log and restart its pod. If not, install "
    "the plugin that does."
)


def with_required(found: list[Finding], chains: list[PluginChain], node: NodeView) -> list[Finding]:
    """Make an error of each warning which means that an expected plugin cannot be used."""
    expect = node.evidence.expect
    subjects = {subject for each in chains if each.name in expect for subject in each.subjects}
    subjects |= set(map(printable, expect))

    def is_fatal(each: Finding) -> bool:
        if each.rule == "node-not-ready":
            return bool(expect)
        is_breaking = each.rule in BREAKING_WARNINGS and each.severity == "warning"
        return is_breaking and each.subject in subjects

    return [replace(each, severity="error") if is_fatal(each) else each for each in found]


def expectations(
    chains: list[PluginChain], node: NodeView, others: list[Finding]
) -> Iterator[Finding]:
    for name in node.evidence.expect:
        if is_resource_name(name) and node.objects.has_read("Nodes"):
            if not node.objects.resources.get(name, (0, 0))[1]:
                yield _missing(name, "the Node has none of it allocatable", chains, node, others)
        elif _has_socket(name, chains, node):
            if doubt := _why_unproven(name, chains, node):
                yield finding("unknown", name, doubt)
        elif doubt := _why_unseen(name, chains, node):
            yield finding("unknown", name, doubt)
        elif not _has_unnamed_registrar(name, chains, node):
            is_any_nameless = any(
                e.may_be_live and not node.name_of(e) for e in node.sockets.registry
            )
            hint = "; --get-info asks the others" if is_any_nameless else ""
            message = f"no live socket in the registry has this name{hint}"
            yield _missing(name, message, chains, node, others)


def _has_socket(name: str, chains: list[PluginChain], node: NodeView) -> bool:
    """Whether a socket that may be live has this name, or is in a file or folder called so."""
    nameless = (e for e in node.sockets.registry if e.may_be_live and not node.name_of(e))
    is_matched = any(each.name == name and each.may_be_live for each in chains)
    return is_matched or node.has_live(name) or any(name in node.words_of(e) for e in nameless)


def _why_unproven(name: str, chains: list[PluginChain], node: NodeView) -> str:
    """Why a socket that bears the name does not show that the plugin is there."""
    own = [each for each in chains if each.name == name and each.may_be_live]
    if own and not any(each.is_live for each in own):
        return "pluginwatcher cannot connect to the plugin's socket: run as root"
    is_unlisted = node.objects.has_read("CSINodes") and name not in node.objects.published
    if is_unlisted and not any(each.type for each in own):
        return "the plugin is not in the CSINode, and its type is unknown: use --get-info"
    return ""


def _why_unseen(name: str, chains: list[PluginChain], node: NodeView) -> str:
    """Why the lack of a socket with the name does not show that the plugin is absent."""
    if is_resource_name(name):
        return "a device resource shows only in the Node: give API access"
    if node.unlisted_registry:
        return "the plugin's socket may be in a directory that only root may list"
    if any(each.type == DRA and not each.name and each.may_be_live for each in chains):
        return "a socket with a hashed name may be this plugin's: use --get-info"
    lacking = set(node.objects.published) - {each.name for each in chains if each.may_be_live}
    nameless = sum(each.is_live and each.may_be_unnamed_registrar for each in chains)
    if _has_unnamed_registrar(name, chains, node) and nameless < len(lacking):
        return "a socket with no name may be this plugin's: use --get-info"
    return ""


def _has_unnamed_registrar(name: str, chains: list[PluginChain], node: NodeView) -> bool:
    return name in node.objects.published and any(e.may_be_unnamed_registrar for e in chains)


def _missing(
    name: str, message: str, chains: list[PluginChain], node: NodeView, others: list[Finding]
) -> Finding:
    own = [each for each in chains if each.name == name]
    subjects = {printable(name)}.union(*(each.subjects for each in own))
    errors = (each for each in others if each.severity == "error")
    if cause := next(
        (e for e in errors if e.subject in subjects or name_in(e.subject) == name), None
    ):
        # The cause is the error, so this only says which name it has taken away.
        message = f"the plugin cannot be used: see {cause.rule} for {cause.subject}"
        return replace(finding("expected-missing", name, message, "info"), fix=cause.fix)
    found = finding("expected-missing", name, message)
    if sentence := _who_runs(name, own, chains, node):
        return replace(with_sentence(found, sentence), fix=_READ_ITS_LOG)
    # A resource that the Node has once had may be left from an uninstall.
    if name not in node.objects.resources and (sentence := _who_shares_domain(name, chains)):
        return replace(with_sentence(found, sentence), fix=_IF_IT_IS_THAT_PLUGIN)
    return found


def _who_shares_domain(name: str, chains: list[PluginChain]) -> str:
    """A vendor's plugin may offer other names after a change of its settings.

    This is only a hint, and none at all where several plugins have the domain.
    """
    domain, slash, _ = name.partition("/")
    live = (each for each in chains if slash and each.type == DEVICE and each.is_live)
    kin = [each for each in live if (each.name or "").startswith(f"{domain}/")]
    if len({each.pod or each.pid for each in kin}) != 1:
        return ""
    who = f"the pod {kin[0].pod}" if kin[0].pod else "a plugin"
    served = some_of(sorted({each.name for each in kin if each.name}))
    return f"No plugin of that name was found. In the same domain, {who} serves {served}"


def _who_runs(name: str, own: list[PluginChain], chains: list[PluginChain], node: NodeView) -> str:
    """What runs here that is evidently this plugin, and what that serves."""
    busy = {each.pod for each in chains if each.has_process}
    pod = next((node.pod(each.pod) for each in own if each.pod), None) or pod_of(name, node, busy)
    kin = [each for each in own if each.has_process]
    if not (pod or kin):
        return ""
    pod_name = str(pod) if pod else kin[0].pod
    same = [each for each in chains if each.pod == pod_name] if pod_name else kin
    served = sorted({each.name for each in same if each.name and each.is_live} - {name})
    pid = kin[0].pid or (kin[0].endpoint.pid if kin[0].endpoint else 0) if kin else 0
    who = f"The pod {pod_name}" if pod_name else f"Its plugin, {node.process(pid)},"
    state = "runs here" if not pod or pod.state == "running" else "is here, but is not ready yet"
    return f"{who} {state}" + (f", and serves {some_of(served)}" if served else "")
