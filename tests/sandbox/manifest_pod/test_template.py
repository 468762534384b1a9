"""Pods from one manifest, each with its own placeholders, and all from one reading of an image."""

import gc
import gzip
import os

import pytest

from pluginwatcher import SetupError
from pluginwatcher.model.podspec import Placement
from pluginwatcher.sandbox.manifest_pod.template import PodTemplate
from tests.images import file, oci, tar
from tests.manifests import CSI, parsed


def template(**options):
    manifests = parsed(CSI)
    return PodTemplate(
        manifests=manifests, workload=manifests.choose(), placement=Placement(), **options
    )


def test_placeholders_are_what_the_container_sees():
    words = "true {csi_socket} {root} {node_name} {other}"
    pod = template(exec={"driver": words}, env={"U": "{pod_uid}"}, kubelet_root="/k").new_pod()
    driver = pod.containers[0]
    assert driver.args[:4] == ("/csi/csi.sock", "/k", "node-1", "{other}")
    assert driver.env["U"] == pod.uid


def test_a_placeholder_that_the_container_cannot_reach():
    with pytest.raises(SetupError, match="does not mount /var/lib/kubelet/plugins_registry"):
        template(exec={"driver": "true {registry}"}).new_pod()


def test_an_archive_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    archive = tmp_path / "image.tgz"
    archive.write_bytes(gzip.compress(oci(tar(file("driver")), Entrypoint=["/driver"])))
    pods = template(images={"driver": archive})
    first = pods.new_pod()
    archive.unlink()
    assert pods.new_pod().containers[0] == first.containers[0]


def test_a_pod_keeps_its_image_from_being_pruned(saved, monkeypatch):
    monkeypatch.setenv("PLUGINWATCHER_IMAGE_CACHE_SIZE", "0")
    pod = template(images={"driver": saved(oci(tar(file("first"))))}).new_pod()
    gc.collect()
    template(images={"driver": saved(oci(tar(file("second"))))}).new_pod()
    assert os.listdir(pod.containers[0].image_root) == ["first"]
