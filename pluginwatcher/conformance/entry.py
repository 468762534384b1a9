"""The way in, for the command and the fixture alike: arguments become a plan, then a report."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from pluginwatcher.conformance.examiner import Progress, examine
from pluginwatcher.conformance.hostpaths import examine_in_namespace
from pluginwatcher.conformance.nodefile import read_node
from pluginwatcher.conformance.plan import Plan, Selection
from pluginwatcher.conformance.result import Report
from pluginwatcher.errors import SetupError
from pluginwatcher.harness.process import Command, words_of
from pluginwatcher.kube.offline import blank_node
from pluginwatcher.kube.settings import parse_node_name
from pluginwatcher.layout import private_root
from pluginwatcher.ownership import owner_above
from pluginwatcher.sockets import explain_missing, knock

PathLike = str | os.PathLike[str]


def make_plan(
    command: Command | None = None,
    *,
    socket: PathLike | None = None,
    csi_endpoint: PathLike | None = None,
    sidecars: Iterable[Command] = (),
    host_paths: bool = False,
    env: Mapping[str, str] | None = None,
    node: PathLike | None = None,
    node_name: str | None = None,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    strict: bool = False,
    timeout: float | None = None,
    settle: float | None = None,
    registrar: bool = True,
) -> Plan:
    if sum(subject is not None for subject in (command, socket, csi_endpoint)) != 1:
        raise SetupError("give exactly one of --socket, --csi-endpoint, or a command after --")
    sidecar_words = tuple(tuple(words_of(sidecar)) for sidecar in sidecars)
    if command is None and (sidecar_words or host_paths or not registrar):
        raise SetupError("--sidecar, --host-paths and --no-registrar need a command after --")
    name = None if node_name is None else parse_node_name(node_name)
    return Plan(
        selection=Selection(_ids(only), _ids(skip)),
        node=read_node(Path(node), name) if node else blank_node(name or "node-1"),
        command=() if command is None else tuple(words_of(command)),
        sidecars=sidecar_words,
        env=dict(env or {}),
        socket=None if socket is None else _running_socket(socket),
        csi_endpoint=None if csi_endpoint is None else _running_socket(csi_endpoint),
        host_paths=host_paths,
        strict=strict,
        timeout=timeout,
        settle=(0.4 if command is None else 2.5) if settle is None else settle,
        registrar=registrar,
    )


async def run_check(plan: Plan, progress: Progress = lambda _: None) -> Report:
    if plan.host_paths:
        report = await examine_in_namespace(plan, progress)
    else:
        with private_root() as root:
            report = await examine(plan, Path(root), progress)
    if all(check.status == "skipped" for check in report.checks):
        reason = report.checks[0].reason if report.checks else "none applies to this plugin"
        raise SetupError(f"no check ran: {reason}")
    return report


def _ids(given: str | Iterable[str]) -> tuple[str, ...]:
    values = [given] if isinstance(given, str) else given
    return tuple(id_.strip() for value in values for id_ in value.split(","))


def _running_socket(address: PathLike) -> str:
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
