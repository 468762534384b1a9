"""What the API server refuses in an object that is no workload, and the field that we name."""

import pytest

from pluginwatcher.lint.validation import validate
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.schema import built_in_kinds
from tests.lint.validation.other_kinds import ROWS, named


def invalids(data):
    kind = built_in_kinds()[data["apiVersion"], data["kind"]]
    return list(validate(Field(Value.of(data), "file"), kind))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_mistake_is_named_once_for_the_releases_that_refuse_it(row):
    found = [(each.at.path, each.releases) for each in invalids(row.object)]
    assert found == ([(row.field, row.refusing)] if row.field else [])


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta1"])
def test_a_request_has_no_exactly_in_the_early_versions(version):
    def keys(**request):
        spec = {"devices": {"requests": [{"name": "a", **request}]}}
        claim = named(f"resource.k8s.io/{version}", "ResourceClaim") | {"spec": spec}
        return [each.at.key for each in invalids(claim)]

    assert keys(deviceClassName="a", count=2) == []
    assert keys(count=-1) == ["deviceClassName", "count"]


@pytest.mark.parametrize("kind", ["ConfigMap", "Secret"])
def test_values_may_fill_a_mebibyte_and_are_never_shown(kind):
    def found(size):
        texts, binaries = ("data", "binaryData") if kind == "ConfigMap" else ("stringData", "data")
        return invalids(named("v1", kind) | {texts: {"a": "z" * size}, binaries: {"b": "enp6"}})

    assert found(2**20 - 3) == []
    [invalid] = found(2**20 - 2)
    assert "1048577 bytes" in invalid.problem
    assert "zzz" not in invalid.problem + invalid.fix
