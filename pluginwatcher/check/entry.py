"""The way in, for the command and the fixture alike: arguments become a plan, then a report."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pluginwatcher import lint
from pluginwatcher.check import subjects
from pluginwatcher.check.nodefile import read_node
from pluginwatcher.check.plan import SERVING_OPTIONS, Option, Plan
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.report import Report
from pluginwatcher.check.runner import Runner
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.subjects import PathLike
from pluginwatcher.check.suite import SUITE
from pluginwatcher.kube.offline import blank_node
from pluginwatcher.kube.settings import parse_node_name
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.paths import clean_path
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError, node_extra
from pluginwatcher.model.podspec import Placement
from pluginwatcher.model.rules import STAGES, Stage
from pluginwatcher.model.text import quote
from pluginwatcher.model.versions import (
    DEFAULT_RELEASES,
    Versions,
    parse_releases,
    with_runtime_config,
)
from pluginwatcher.runtime import forks
from pluginwatcher.runtime.command import Command, words_of
from pluginwatcher.runtime.node_files import NodeFiles
from pluginwatcher.sandbox.manifest_pod.template import PodTemplate


def make_plan(
    command: Command | None = None,
    *,
    socket: PathLike | None = None,
    csi_endpoint: PathLike | None = None,
    manifest: PathLike | Sequence[PathLike] | None = None,
    sidecars: Iterable[Command] = (),
    host_paths: bool = False,
    isolate: bool = False,
    env: Mapping[str, str] | None = None,
    exec: Mapping[str, PathLike | Sequence[PathLike]] | None = None,
    images: Mapping[str, PathLike] | None = None,
    without: Iterable[str] = (),
    workload: str | None = None,
    namespace: str | None = None,
    kubelet_root: str | None = None,
    kubelet_version: Versions | None = None,
    runtime_config: str | Iterable[str] = (),
    then: Command | None = None,
    allocate: bool = False,
    mount: bool = False,
    apiserver: Literal["embedded", "real"] | None = None,
    kubeconfig: PathLike | None = None,
    node: PathLike | None = None,
    node_name: str | None = None,
    node_files: PathLike | None = None,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    until: Stage | None = None,
    log_dir: PathLike | None = None,
    strict: bool = False,
    timeout: float | None = None,
    settle: float | None = None,
    registrar: bool = True,
) -> Plan:
    if sum(each is not None for each in (command, socket, csi_endpoint, manifest)) != 1:
        raise SetupError("give exactly one of -f, --socket, --csi-endpoint, or a command after --")
    sidecars, without = list(sidecars), _words(without)
    is_running = socket is not None or csi_endpoint is not None
    if command is None and (sidecars or host_paths or not registrar):
        raise SetupError("--sidecar, --host-paths and --no-registrar need a command after --")
    if is_running and (isolate or env or then is not None):
        raise SetupError("--isolate, --env and --then need -f, or a command after --")
    if is_running and mount:
        raise SetupError("--mount needs -f or a command, so that no mount reaches this machine")
    isolate = isolate or (mount and command is not None)
    if manifest is None and (exec or images or without or (workload, namespace) != (None, None)):
        raise SetupError("--exec, --image, --without, --workload and --namespace need -f")
    if kubelet_root and not (manifest is not None or isolate):
        raise SetupError("--kubelet-root needs -f or --isolate")
    if node_files is not None and not (manifest is not None or isolate):
        raise SetupError("--node-files needs -f or --isolate")
    if apiserver not in (None, "embedded", "real"):
        raise SetupError(f"{quote(str(apiserver))} is no API server: give embedded or real")
    if apiserver and kubeconfig is not None:
        raise SetupError("--apiserver and --kubeconfig each name an API server: give only one")
    files = [os.fspath(each) for each in _listed(manifest)]
    if node and os.fspath(node) == "-" and "-" in files:
        raise SetupError("-f and --node cannot both read standard input")
    given: dict[Option, object] = {"-f": files, "--then": then}
    given |= {"--allocate": allocate, "--mount": mount}
    options = frozenset(option for option, value in given.items() if value)
    if until not in (None, *STAGES):
        raise SetupError(f"{quote(str(until))} is no stage: give one of {', '.join(STAGES)}")
    implied = SERVING_OPTIONS if files and kubeconfig is None else frozenset()
    chosen = _words(only), _words(skip), options, until or "serve"
    selection = Selection(SUITE.checks, *chosen, implied_options=implied)
    selection.validate()
    versions = DEFAULT_RELEASES if kubelet_version in (None, ()) else kubelet_version
    releases = [with_runtime_config(r, runtime_config) for r in parse_releases(versions or "")]

    name = None if node_name is None else parse_node_name(node_name)
    seed = read_node(Path(node), name) if node else blank_node(name or "node-1")
    name, root = seed["metadata"]["name"], kubelet_root and clean_path(kubelet_root)
    if socket is not None:
        subject = subjects.running_socket(socket)
    elif csi_endpoint is not None:
        subject = subjects.running_csi_driver(csi_endpoint)
    elif command is not None:
        subject = subjects.bare_command(
            command,
            sidecars,
            env or {},
            isolation="containers" if isolate else "kubelet root" if host_paths else "none",
            kubelet_root=root,
            node_name=name,
            may_stand_in=registrar,
            gives_api=allocate or kubeconfig is not None or apiserver == "real",
            may_mount=mount or then is not None,
        )
    else:
        manifests = Manifests.read(files, namespace)
        template = PodTemplate(
            manifests=manifests,
            workload=lint.choose(manifests, workload, releases),
            placement=Placement(node_name=name, node_labels=seed["metadata"]["labels"]),
            exec=exec or {},
            images=images or {},
            without=without,
            env=env or {},
        )
        waived = frozenset(r for c in SUITE.on_input for r in c.rules if selection.waives(c, r))
        subject = subjects.manifest(template, root, releases, runs=until != "apply", waived=waived)
        subject = replace(subject, template=template)
    usual_settle = timings.SETTLE_OF_RUNNING_PLUGIN if is_running else timings.SETTLE
    return Plan(
        subject=subject,
        node=seed,
        node_files=NodeFiles.read(node_files),
        releases=tuple(releases),
        then=() if then is None else tuple(words_of(then)),
        apiserver=apiserver or "embedded",
        kubeconfig=None if kubeconfig is None else Path(kubeconfig),
        only=selection.only,
        skip=selection.skip,
        options=options,
        implied_options=implied,
        until=selection.until,
        log_dir=None if log_dir is None else _new_log_dir(Path(log_dir)),
        strict=strict,
        timeout=timeout,
        settle=usual_settle if settle is None else settle,
    )


async def run_check(plan: Plan, progress: Progress | None = None) -> Report:
    """Once the run has begun, a reason why it cannot be judged is in the report, and not raised."""
    progress = progress or Progress()

    async def run(plan: Plan) -> Report:
        return await Runner(SUITE, plan, progress).run()

    with forks.sharing():
        if plan.apiserver == "real":
            with node_extra("--apiserver real"):
                from pluginwatcher.check.real_servers import on_throwaway_server
            return await on_throwaway_server(plan, progress, run)
        if plan.kubeconfig and plan.subject.can_run:
            with node_extra("--kubeconfig"):
                from pluginwatcher.check.real_servers import on_server_of_kubeconfig
            return await on_server_of_kubeconfig(plan, progress, run)
        return await run(plan)


def _new_log_dir(parent: Path) -> Path:
    """Each run has a directory of its own, so that no earlier file is overwritten."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (directory := parent / f"run-{number}").mkdir()
                break
    except OSError as error:
        raise SetupError(f"cannot use --log-dir {parent}: {error.strerror}") from None
    return directory


def _listed(given: PathLike | Sequence[PathLike] | None) -> Sequence[PathLike]:
    return [given] if isinstance(given, str | os.PathLike) else given or []


def _words(given: str | Iterable[str]) -> tuple[str, ...]:
    values = [given] if isinstance(given, str) else given
    return tuple(word.strip() for value in values for word in value.split(","))
