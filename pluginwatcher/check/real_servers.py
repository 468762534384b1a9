"""Puts a real API server into a plan for the length of a run, and its remarks into the report."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from pluginwatcher import lint
from pluginwatcher.apiserver.guest.cluster import cluster_of
from pluginwatcher.apiserver.throwaway.cluster import ThrowawayCluster
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.report import Report
from pluginwatcher.check.server_verdict import release_note, with_verdict_of_server
from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import SLICES
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.not_judged import RIGHTS, NotJudged
from pluginwatcher.model.objects import merged
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import nearest_release
from pluginwatcher.sandbox.control_plane import control_plane

Run = Callable[[Plan], Awaitable[Report]]


async def on_server_of_kubeconfig(plan: Plan, progress: Progress, run: Run) -> Report:
    assert plan.kubeconfig
    allocates = plan.turns_on("--allocate")
    name, is_fresh = plan.node["metadata"]["name"], bool(allocates and plan.subject.make_pod)
    async with cluster_of(
        plan.kubeconfig, name, progress.doing, needs_no_slices=is_fresh
    ) as cluster:
        node = merged(plan.node, {"metadata": {"labels": cluster.labels}})
        report = await run(replace(plan, cluster=cluster, node=node))
    gaps = (
        NotJudged(
            printable(plan.subject.title),
            RIGHTS,
            f"the pod got no token of its own, and kept the rights of --kubeconfig: {reason}",
        )
        for reason in cluster.token_failures[:1]
    )
    return replace(
        report, notes=(*report.notes, *cluster.notes), unapplied=(*report.unapplied, *gaps)
    )


async def on_throwaway_server(plan: Plan, progress: Progress, run: Run) -> Report:
    progress.doing("Starting etcd and kube-apiserver")
    async with control_plane(plan.releases, plan.log_dir) as servers, AsyncExitStack() as stack:
        connection = await stack.enter_async_context(connect(servers.kubeconfig))
        try:
            slices = await Reader(connection).served(SLICES, prefer="v1")
            name = plan.node["metadata"]["name"]
            cluster = ThrowawayCluster(connection=connection, node_name=name, slices=slices)
            progress.doing("Applying the input")
            plan = await stack.enter_async_context(_installed(plan, cluster, servers.version))
        except ApiError as error:
            raise SetupError(f"kube-apiserver {servers.version} has failed: {error}") from None
        report = await run(plan)
    return replace(report, notes=(*report.notes, *release_note(servers.version, plan.releases)))


@asynccontextmanager
async def _installed(plan: Plan, empty: ThrowawayCluster, version: str) -> AsyncIterator[Plan]:
    template, facts = plan.subject.template, plan.subject.manifest
    if not (template and facts):
        yield replace(plan, cluster=empty)
        return
    async with empty.installed(template.workload, template.manifests) as (cluster, installation):
        own = nearest_release(version)
        is_asked = own.version in (each.version for each in plan.releases)
        on_own_release = [] if is_asked else lint.lint(template.manifests, None, [own])
        facts = with_verdict_of_server(
            facts, installation.outcome, version, plan.releases, on_own_release
        )
        yield replace(plan, cluster=cluster, subject=replace(plan.subject, manifest=facts))
