"""What to check, for which releases, how far, and how long to wait for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pluginwatcher.check.calls import SidecarDeadlines
from pluginwatcher.host.layout import DEFAULT_ROOT, Layout
from pluginwatcher.model import timings
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.objects import Object
from pluginwatcher.model.podspec import Isolation, PodSpec
from pluginwatcher.model.release import Release
from pluginwatcher.model.rules import RULES, STAGES, Stage
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.node_files import NodeFiles

if TYPE_CHECKING:
    from pluginwatcher.apiserver.real import Cluster
    from pluginwatcher.sandbox.manifest_pod.template import PodTemplate

Option = Literal["-f", "--allocate", "--mount", "--then"]
"""An option that turns some checks on."""
SERVING_OPTIONS: frozenset[Option] = frozenset({"--allocate", "--mount"})


def stages_until(last: Stage) -> tuple[Stage, ...]:
    return STAGES[: STAGES.index(last) + 1]


@dataclass(frozen=True, kw_only=True)
class ManifestFacts:
    """What a manifest says about its pod, beyond how to run it."""

    findings: tuple[ManifestFinding, ...]
    not_judged: tuple[NotJudged, ...] = ()
    """The fields and objects of the input that the run does not apply."""
    waived: frozenset[str] = frozenset()
    """The rules of those findings that --skip leaves out."""
    csi_drivers: tuple[str, ...]
    has_surge: bool
    dialled_sockets: tuple[str, ...] = ()
    """Where each registrar expects its driver."""
    taken_for_root: tuple[str, ...] = ()
    """The containers whose user only their image could tell, and that run without it."""
    unprobed_stand_ins: int = 0
    """How many of the registrars that we play have no liveness probe."""

    def findings_on(self, release: Release) -> list[ManifestFinding]:
        return [f for f in self.findings if not f.releases or release.version in f.releases]

    def errors_on(self, release: Release) -> set[str]:
        """The rules of the errors that are not waived, and that come before serving a pod."""
        errors = {f.rule for f in self.findings_on(release) if f.severity == "error"} - self.waived
        return {rule for rule in errors if RULES[rule].stage != "serve"}

    def is_refused_by(self, release: Release) -> bool:
        """Whether the installation fails on this release, so that there is no pod to run."""
        return any(RULES[rule].stage == "apply" for rule in self.errors_on(release))


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The plugin: a pod that we run, or one socket of a process that is already running."""

    title: str
    """What to call it until it has said its name."""
    make_pod: Callable[[Layout], PodSpec] | None = None
    """Each call gives a new pod, with a UID of its own."""
    isolation: Isolation = "none"
    kubelet_root: str = DEFAULT_ROOT
    socket: str | None = None
    csi_endpoint: str | None = None
    why_no_stand_in: str | None = None
    """Why we do not play the registrar. To play one that the user brought would hide its faults."""
    placeholders: frozenset[str] = frozenset()
    """The placeholders that the command or its variables use."""
    has_sidecars: bool = False
    has_stock_registrar: bool = False
    plays_stock_registrar: bool = False
    """Our stand-in runs in place of the manifest's node-driver-registrar."""
    sidecar_deadlines: SidecarDeadlines = field(default_factory=SidecarDeadlines)
    manifest: ManifestFacts | None = None
    template: "PodTemplate | None" = None
    """The input of -f, and the workload in it."""
    notes: tuple[str, ...] = ()
    """How the run differs from one on a node."""

    @property
    def is_given_registry(self) -> bool:
        """A command that is told where the registry is very likely registers by itself."""
        return "registry" in self.placeholders

    @property
    def can_run(self) -> bool:
        return bool(self.make_pod or self.socket or self.csi_endpoint)


@dataclass(frozen=True, kw_only=True)
class Plan:
    subject: Subject
    node: Object
    releases: tuple[Release, ...]
    node_files: NodeFiles = field(default_factory=NodeFiles)
    then: tuple[str, ...] = ()
    kubeconfig: Path | None = None
    """The kubeconfig of a real API server, to use in place of the embedded one."""
    apiserver: Literal["embedded", "real"] = "embedded"
    """Without a kubeconfig, whether to start a real API server."""
    cluster: "Cluster | None" = None
    """The real server, while the checks run."""
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    options: frozenset[Option] = frozenset()
    implied_options: frozenset[Option] = frozenset()
    """Those whose checks are tried unasked, since the plugin can reach nothing real."""
    until: Stage = "serve"
    """The last stage to try."""
    log_dir: Path | None = None
    """A new directory for the whole output of each program."""
    strict: bool = False
    timeout: float | None = None
    settle: float = timings.SETTLE
    """How long the first registration must last, with nothing new, to count."""

    @property
    def notes(self) -> tuple[str, ...]:
        logs = f"The whole output of each program is in {printable(str(self.log_dir))}."
        return (*self.subject.notes, logs) if self.log_dir else self.subject.notes

    @property
    def running_releases(self) -> tuple[Release, ...]:
        """The releases on which there is a plugin to run."""
        manifest, releases = self.subject.manifest, self.releases if self.subject.can_run else ()
        return tuple(each for each in releases if not (manifest and manifest.is_refused_by(each)))

    def reaches(self, stage: Stage) -> bool:
        return stage in stages_until(self.until)

    @property
    def then_uses_sudo(self) -> bool:
        """It could not do that in a user namespace."""
        return os.geteuid() != 0 and any("sudo" in word for word in self.then)

    @property
    def requires_serve(self) -> bool:
        """Whether the stage must be judged in full. Otherwise a lack of ours only leaves it out."""
        return bool(self.options & SERVING_OPTIONS)

    @property
    def tries_serve(self) -> bool:
        return self.reaches("serve") and (self.requires_serve or bool(self.implied_options))

    def turns_on(self, option: Option) -> bool:
        return option in self.options | self.implied_options

    @property
    def awaits_slow_start(self) -> bool:
        """Whether the first start has all the time that the pod's probes allow.

        It has not if `lint` already knows why nothing will register.
        """
        findings = self.subject.manifest.findings if self.subject.manifest else ()
        errors = {each.rule for each in findings if each.severity == "error"}
        return self.timeout is None and errors.isdisjoint(RULES["nothing-appeared"].foretold_by)

    @property
    def patience(self) -> float:
        """How long the plugin has for each thing that it must do by itself."""
        return timings.PATIENCE if self.timeout is None else self.timeout
