"""Which names of images a kubelet refuses, and which are taken for placeholders."""

import pytest

from pluginwatcher.lint import lint
from pluginwatcher.lint.coverage import not_judged
from tests.manifests import DEVICE, RELEASES, edited, parsed


@pytest.mark.parametrize(
    ("verdict", "images"),
    [
        ("taken", "a a/b__c-d:V1_x Example.com:5000/a/b [::1]:5000/a REGISTRY/a:TAG"),
        ("taken", f"a@sha256:{'0' * 64} a:1@sha256:{'f' * 64}"),
        ("refused", "example.com/a: a:1:1 example.com/Disk:1 /a example.com//a :1 a:1+b a-"),
        ("refused", f"https://example.com/a a@sha256:abc a:sha256:{'0' * 64} {'a.' * 5000}"),
        ("not judged", "${IMAGE} IMAGE example.com/a:$TAG <image> ko://example.com/a"),
    ],
)
def test_the_name_of_an_image(verdict, images):
    for image in images.split():
        manifests = parsed(edited(DEVICE, "example.com/widget-device-plugin:1.0", f"'{image}'"))
        rules = [each.rule for each in lint(manifests, None, RELEASES)]
        gaps = [each.field for each in not_judged(manifests.choose(), manifests)]
        assert rules == ["container-not-created"] * (verdict == "refused"), image
        assert gaps == ["spec.template.spec.containers[0].image"] * (verdict == "not judged"), image
