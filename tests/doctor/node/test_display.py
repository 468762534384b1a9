"""The text report of one node: each link is shown once, and only a sound plugin's are left out."""

from dataclasses import replace

from pluginwatcher.cli.diagnosis_display import show_node
from tests.doctor.node.planted import KUBELET, csi_manifest

OWN = ["pod", "socket", "endpoint", "api", "pods"]


def chains(node, capsys):
    """The state of each link, under each title."""
    show_node(node.judge(), as_json=False)
    blocks = (each.splitlines() for each in capsys.readouterr().out.split("\n\n"))
    return {
        title: dict(line.split()[:2] for line in lines)
        for title, *lines in blocks
        if lines and lines[0].split()[0] in ("runtime", "kubelet", "pod")
    }


def test_sound_plugins_have_only_their_rows(node, capsys):
    assert chains(node, capsys) == {
        "Every plugin": {"runtime": "ok", "node": "ok", "kubelet": "ok"}
    }


def test_a_broken_plugin_has_all_its_own_links(node, capsys):
    node.csi("disk.io", node.pod(csi_manifest("disk.io")), endpoint="refused")
    shown = chains(node, capsys)
    assert list(shown) == ["Every plugin", "disk.io"]
    assert shown["disk.io"] == dict.fromkeys(OWN, "ok") | {"endpoint": "broken"}


def test_a_link_that_is_unknown_is_shown(node, capsys):
    node.csi("disk.io")
    assert chains(node, capsys)["disk.io"]["pod"] == "unknown"


def test_a_link_of_the_node_that_breaks_only_some_plugins_is_shown_with_those(node, capsys):
    node.machine["kubelet"] = replace(KUBELET, socket=replace(KUBELET.socket, reach="refused"))
    assert chains(node, capsys) == {
        "Every plugin": {"runtime": "ok", "node": "ok"},
        "well.io/card": {"kubelet": "broken"} | dict.fromkeys(OWN, "ok"),
    }
    assert "does not listen" in node.judge().plugins[-1]["chain"][2]["detail"]
