import asyncio
import json

import pytest

from pluginwatcher.doctor.collect.cluster import collect_cluster
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.encoding import decode, encode
from pluginwatcher.doctor.rules.cluster.diagnosis import judge_cluster
from pluginwatcher.kube.client import Reader, connect
from tests.clusters import (
    Planter,
    clear,
)
from tests.e2e.all_nodes.rights import ROLE, kubeconfig_of
from tests.kube.servers import ApiServer, Reply


@pytest.fixture(scope="module")
def operator(cluster):
    """A kubeconfig with just the documented rights. All that the tests do with it is read."""
    before = len(cluster.requests())
    yield kubeconfig_of(cluster, ROLE["rules"])
    assert {verb for verb, _ in cluster.requests()[before:]} <= {"get", "list"}


@pytest.fixture(scope="module")
def kubelets():
    """Serves the logs of every planted node to the API server."""
    with ApiServer() as server:
        yield server


@pytest.fixture
def plant(cluster, kubelets):
    kubelets.answer = lambda _: Reply(body=b"")
    clear(cluster)
    yield Planter(cluster, kubelets.port)
    clear(cluster)


@pytest.fixture
def look(operator):
    """Asserts each finding's rule, severity and nodes, and returns all their text."""

    def look(*expected, expect=(), kubeconfig=operator):
        async def collect():
            async with connect(kubeconfig) as connection:
                return await collect_cluster(Reader(connection), expect)

        evidence = asyncio.run(collect())
        assert decode(Evidence, json.loads(json.dumps(encode(evidence)))) == evidence
        findings = judge_cluster(evidence).findings
        text = "\n".join(f"{each.subject}: {each}" for each in findings)
        seen = [" ".join([each.severity, each.rule, *each.nodes]) for each in findings]
        assert sorted(seen) == sorted(expected), text
        return text

    return look
