"""Runs `doctor --all-nodes` and prints its report, for `pluginwatcher` and for kubectl."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pluginwatcher.doctor.all_nodes.diagnosis import ClusterDiagnosis, diagnose_cluster
from pluginwatcher.doctor.all_nodes.table import table_of
from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.kube.transport.files import Kubeconfig
from pluginwatcher.model import timings
from pluginwatcher.model.text import plural, printable, quote
from pluginwatcher.report.findings import conclude, print_diagnosis
from pluginwatcher.report.terminal import console, print_error, print_json, table


def report(
    kubeconfig: Path | Kubeconfig | None,
    expect: Sequence[str],
    output_format: str,
    *,
    strict: bool,
    claims: bool = False,
) -> int:
    """Print the report, and return the exit status.

    If the kubeconfig was found as kubectl finds it, first tell the user which cluster it names.
    """

    async def look() -> tuple[str, str, ClusterDiagnosis]:
        async with connect(kubeconfig, lambda text: print_error(f"Warning: {text}")) as connection:
            # A busy server may have to scan all of the cluster's pods to fill one filtered page.
            connection.silence = timings.API_REPLY
            server, context = connection.server, connection.context
            if isinstance(kubeconfig, Kubeconfig):
                print_error(f"Reading {server}, by the context {quote(context)} in {kubeconfig}")
            diagnosis = await diagnose_cluster(Reader(connection), expect, claims=claims)
            return server, context, diagnosis

    server, context, diagnosis = asyncio.run(look())
    if output_format == "json":
        print_json(
            {
                "schema": 1,
                "server": server,
                "context": context or None,
                "findings": [asdict(each) for each in diagnosis.findings],
                "nodes": [vars(each) for each in diagnosis.nodes],
            }
        )
    else:
        _show(f"Cluster {server}" + (f", context {context}" if context else ""), diagnosis)
    return conclude(diagnosis.findings, diagnosis.not_judged, strict=strict)


def _show(title: str, diagnosis: ClusterDiagnosis) -> None:
    out = console()
    out.print(printable(f"{title}: {plural(len(diagnosis.nodes), 'node')}"), style="bold")
    if diagnosis.nodes:
        out.print(table(*table_of(diagnosis.nodes)))
    print_diagnosis(diagnosis.findings)
