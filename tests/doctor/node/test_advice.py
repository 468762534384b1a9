"""A plugin gets the advice for its own type, and no other type's."""

import re

import pytest

from pluginwatcher.doctor.rules.node.advice import with_advice_by_type
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import finding


def is_for_csi(rule, subject, chains):
    [found] = with_advice_by_type([finding(rule, subject, "")], chains, [])
    text = f"{found.expected} {found.fix} {found.kubelet_error}"
    return bool(re.search("CSI|registrar|registration-path", text))


@pytest.mark.parametrize("type_", [CSI, DEVICE, DRA, None])
@pytest.mark.parametrize(
    "rule",
    ["socket-unlinked", "wrong-root", "expected-missing", "endpoint-shared", "endpoint-missing"],
)
def test_only_a_csi_driver_gets_csi_advice(rule, type_):
    assert is_for_csi(rule, "a.io", [PluginChain("a.io", type_)]) == (type_ == CSI)


@pytest.mark.parametrize(
    ("name", "expected"), [("ebs.csi.aws.com", True), ("gpu.a.io", False), ("csi.io/gpu", False)]
)
def test_an_absent_plugin_is_judged_by_its_name(name, expected):
    assert is_for_csi("expected-missing", name, []) == expected
