"""Which volumes an input has, and what each is bound to."""

import json

import pytest

from pluginwatcher.manifest.csi_volumes import VolumeReader
from tests.manifests import parsed
from tests.volumes import (
    INLINE_ONLY,
    NAME,
    by_claim,
    claim,
    inline,
    persistent_volume,
    pod_with,
    secret,
    storage_class,
)

APP = pod_with(data=by_claim(readOnly=True))
DEFAULT = storage_class("usual")
DEFAULT["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}


def sources(*objects):
    return VolumeReader(parsed("\n---\n".join(map(json.dumps, objects)))).sources_of(NAME)


@pytest.mark.parametrize(
    ("objects", "title"),
    [
        ([claim(volumeName="b"), persistent_volume("a"), persistent_volume("b")], "Volume/b"),
        (
            [claim(), persistent_volume("a"), persistent_volume("b", claimRef={"name": "data"})],
            "Volume/b",
        ),
        ([claim(storageClassName=""), DEFAULT, persistent_volume("a")], "Volume/a"),
        ([claim(), storage_class(), DEFAULT], "Class/usual"),
        ([claim(storageClassName="fast"), storage_class(), persistent_volume()], "Class/fast"),
    ],
)
def test_a_pods_claim_leads_to_its_volume_which_is_listed_once(objects, title):
    first, *others = sources(*objects, APP)
    assert first.title.endswith(title)
    assert (first.claim, first.volume.read_only) == ("default/data", True)
    assert first.title not in [each.title for each in others]


def test_the_volumes_of_other_drivers_are_left_out():
    other = persistent_volume(csi={"driver": "other.example.com"})
    on_host = persistent_volume("local")
    on_host["spec"] |= {"csi": None, "hostPath": {"path": "/data"}}
    assert sources(other, on_host, pod_with(data={"csi": {"driver": "other"}}, b=by_claim())) == []


def test_an_inline_volume_is_made_up_only_if_no_pod_has_one():
    [made_up] = sources(*INLINE_ONLY)
    [copied] = sources(*INLINE_ONLY, pod_with(data=inline(volumeAttributes={"a": "b"})))
    assert (made_up.is_made_up, made_up.volume.is_inline) == (True, True)
    assert (copied.is_made_up, copied.volume.attributes) == (False, {"a": "b"})


@pytest.mark.parametrize(("namespace", "is_found"), [(None, True), ("a", True), ("b", False)])
def test_a_secret_is_found_in_its_namespace_or_if_it_names_none(namespace, is_found):
    login = secret(password="open-sesame") | {"data": {"user": "bWU="}}
    login["metadata"]["namespace"] = namespace
    reference = {"nodeStageSecretRef": {"name": "login", "namespace": "a"}}
    [source] = sources(persistent_volume(csi=reference), login)
    both = {"user": "me", "password": "open-sesame"}
    assert source.volume.stage_secrets == (both if is_found else {})
    assert ("the Secret a/login" in source.obstacle) != is_found
    assert "open-sesame" not in repr(source)
