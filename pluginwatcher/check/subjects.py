"""The three ways to give `check` a plugin: a running socket, a bare command, or a manifest."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from pluginwatcher import lint
from pluginwatcher.check.calls import SidecarDeadlines
from pluginwatcher.check.plan import ManifestFacts, Subject
from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.host.ownership import owner_above
from pluginwatcher.host.sockets import explain_missing, knock
from pluginwatcher.lint.coverage import not_judged
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Isolation
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.command import Command, words_of
from pluginwatcher.runtime.credentials import program_gains_rights
from pluginwatcher.sandbox.bare_pod import bare_pod
from pluginwatcher.sandbox.manifest_pod.template import PodTemplate, notes_on

PathLike = str | os.PathLike[str]

_PLACEHOLDER = re.compile(r"(?:\{?PLUGINWATCHER_|\{)(\w+)")


def running_socket(address: PathLike) -> Subject:
    path = _reachable(address)
    return Subject(title=path, socket=path, why_no_stand_in="--socket names the registrar")


def running_csi_driver(address: PathLike) -> Subject:
    path = _reachable(address)
    return Subject(title=path, csi_endpoint=path)


def bare_command(
    command: Command,
    sidecars: Iterable[Command],
    env: Mapping[str, str],
    *,
    isolation: Isolation,
    kubelet_root: str | None,
    node_name: str,
    may_stand_in: bool,
    gives_api: bool,
    may_mount: bool = False,
) -> Subject:
    words, others = words_of(command), [words_of(each) for each in sidecars]
    text = " ".join(chain(words, *others, map(str, env.values())))
    why_no_stand_in = None if may_stand_in else "--no-registrar is set"
    roles = PluginPod.of_commands([words, *others])
    beside = roles.spec.containers[1:]
    registrars = [*roles.registering, *roles.possible_registrars]
    if may_stand_in and any(each in registrars for each in beside):
        why_no_stand_in = "a sidecar looks like one"
    return Subject(
        title=words[0],
        make_pod=lambda layout: bare_pod(
            words,
            layout,
            sidecars=others,
            env=env,
            isolation=isolation,
            node_name=node_name,
            gives_api=gives_api,
            may_mount=may_mount,
        ),
        isolation=isolation,
        kubelet_root=kubelet_root or DEFAULT_ROOT,
        why_no_stand_in=why_no_stand_in,
        placeholders=frozenset(name.lower() for name in _PLACEHOLDER.findall(text)),
        has_sidecars=bool(others),
        sidecar_deadlines=SidecarDeadlines.of(roles),
        has_stock_registrar=any(
            each.is_sure or (each.is_stock and each.container in beside)
            for each in roles.registrars
        ),
    )


def manifest(
    template: PodTemplate,
    kubelet_root: str | None,
    releases: Sequence[Release],
    *,
    runs: bool,
    waived: frozenset[str] = frozenset(),
) -> Subject:
    """If the user names no kubelet root, the node gets the one that the manifest is written for.

    Unless the pod `runs`, it is only linted, so its containers need no programs.
    """
    manifests, workload = template.manifests, template.workload
    findings = tuple(lint.concerning(lint.lint(manifests, kubelet_root, releases), workload))
    facts = ManifestFacts(
        findings=findings,
        waived=waived,
        csi_drivers=tuple(manifests.csi_drivers),
        has_surge=workload.strategy == "surge",
    )
    title, why = str(workload), "the manifest says what runs"
    if all(map(facts.is_refused_by, releases)):
        return Subject(title=title, manifest=facts, why_no_stand_in=why)
    facts = replace(facts, not_judged=tuple(not_judged(workload, manifests)))
    if not (runs and lint.can_build(workload, manifests)):
        return Subject(title=title, manifest=facts, why_no_stand_in=why)
    root = lint.root_of(workload, manifests, kubelet_root)
    template = replace(template, kubelet_root=root)
    programs = template.programs()
    # Where lint had to doubt a user's rights, or the image adds to them, the run decides.
    containers = programs.pod.containers
    has_more = any(each.user.uid and program_gains_rights(each) for each in containers)
    overruled = ("warning", "error") if has_more else ("warning",)
    kept = (f for f in findings if not (f.rule == "non-root-denied" and f.severity in overruled))
    taken_for_root = (
        each.name
        for each in containers
        if not (each.image_root or each.is_stand_in) and each.security.run_as_user is None
    )
    facts = replace(facts, findings=tuple(kept), taken_for_root=tuple(taken_for_root))
    notes = notes_on(programs)
    if not kubelet_root and root != DEFAULT_ROOT:
        notes = (f"The kubelet's root is {root}, as the manifest has it.", *notes)
    if not workload.namespace and (guess := namespace_of(workload, manifests)) != "default":
        guessed = f"The pod is in {printable(guess)}, where the input expects its account"
        notes = (f"{guessed}. If you install it elsewhere, give --namespace.", *notes)
    played = [name for name, each in programs.stand_ins.items() if each.is_registrar]
    unprobed = sum(c.name in played and not c.liveness_probe for c in programs.pod.containers)
    as_written = PluginPod(pod_spec(workload, manifests, template.placement))
    # A program of --exec inherits the registrar's flags, so only its name can show what it is.
    has_stock = any(
        each.is_sure or (each.is_stock and each.container.name not in template.exec)
        for each in PluginPod(programs.pod).registrars
    )
    return Subject(
        title=title,
        make_pod=lambda _: template.new_pod(),
        isolation="containers",
        kubelet_root=root,
        why_no_stand_in=why,
        has_stock_registrar=bool(played) or has_stock,
        plays_stock_registrar=bool(played),
        sidecar_deadlines=SidecarDeadlines.of(as_written),
        manifest=replace(
            facts, dialled_sockets=programs.dialled_sockets, unprobed_stand_ins=unprobed
        ),
        notes=notes,
    )


def _reachable(address: PathLike) -> str:
    path = os.path.abspath(os.fspath(address).removeprefix("unix://"))
    if evidence := owner_above(path):
        raise SetupError(
            f"{path} is on a live node, where a second handshake does harm: {evidence}. "
            "Use `pluginwatcher doctor` there"
        )
    reach = knock(path).reach
    if reach == "missing":
        raise SetupError(f"there is no socket to check: {explain_missing(path)}")
    if reach == "denied":
        raise SetupError(f"cannot connect to {path}: permission denied")
    return path
