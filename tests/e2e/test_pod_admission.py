"""The table of admissions is true of a real API server."""

import itertools

import pytest
import yaml

from tests.lint.admissions import ADMISSIONS

_serial = itertools.count()


@pytest.mark.parametrize(("text", "words"), ADMISSIONS.values(), ids=ADMISSIONS)
def test_admission(cluster, text, words):
    workload, namespace = yaml.safe_load_all(text)
    name, template = f"admission-{next(_serial)}", workload["spec"]["template"]
    cluster.create("/api/v1/namespaces", name, metadata=namespace["metadata"])
    cluster.create(f"/api/v1/namespaces/{name}/serviceaccounts", "default")
    template["metadata"]["name"] = "pod"
    reply = cluster.http.post(f"/api/v1/namespaces/{name}/pods?dryRun=All", json=template)
    assert reply.status_code == (403 if words else 201), reply.text
