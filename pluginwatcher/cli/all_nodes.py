"""Collects the evidence of `doctor --all-nodes`, for `pluginwatcher` and for kubectl."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from pluginwatcher.doctor.collect.cluster import collect_cluster
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.kube.transport.files import Kubeconfig
from pluginwatcher.model import timings
from pluginwatcher.model.text import quote
from pluginwatcher.report.terminal import print_error


def collect(
    kubeconfig: Path | Kubeconfig | None, expect: Sequence[str], *, claims: bool = False
) -> Evidence:
    """If the kubeconfig was found as kubectl finds it, first say which cluster it names."""

    async def look() -> Evidence:
        async with connect(kubeconfig, lambda text: print_error(f"Warning: {text}")) as connection:
            # A busy server may have to scan all of the cluster's pods to fill one filtered page.
            connection.silence = timings.API_REPLY
            server, context = connection.server, connection.context
            if isinstance(kubeconfig, Kubeconfig):
                print_error(f"Reading {server}, by the context {quote(context)} in {kubeconfig}")
            return await collect_cluster(Reader(connection), expect, claims=claims, context=context)

    return asyncio.run(look())
