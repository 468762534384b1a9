"""Names that narrowly miss an object of the input."""

import pytest

from pluginwatcher.lint import lint
from tests.lint.admissions import with_line
from tests.manifests import DEVICE, RELEASES, edited, parsed
from tests.rbac import account, binding, documents, named, role, rule, subject

RULE = rule("get", "nodes")
ROLE, ACCOUNT = role(RULE, name="disk-node"), account("disk-node")
SUBJECT = subject("disk-node")
CLASS = named("PriorityClass", "disk-critical", api_version="scheduling.k8s.io/v1", value=1)


def bound(to, **fields):
    return binding(SUBJECT, to=to, **fields)


@pytest.mark.parametrize(
    ("line", "objects", "fix"),
    [
        ("", [ROLE, ACCOUNT, bound("ClusterRole/disk-node")], None),
        ("", [ROLE, bound("ClusterRole/disk-nodes")], "Write name: disk-node."),
        ("", [ROLE, bound("ClusterRole/monitoring")], None),
        (
            "",
            [ROLE, bound("ClusterRole/disk-node2"), bound("ClusterRole/disk-node", name="c")],
            None,
        ),
        ("", [role(RULE, name="views"), bound("ClusterRole/view")], None),
        ("", [ROLE, bound("Role/disk-node", namespace="ns")], "Write kind: ClusterRole and"),
        (
            "",
            [role(RULE, name="disk-node", namespace="ns"), bound("ClusterRole/disk-node")],
            "Make disk-node a ClusterRole",
        ),
        ("", [ACCOUNT, binding(subject("disk-nod"))], "Write name: disk-node."),
        ("priorityClassName: disk-critcal", [CLASS], "Write priorityClassName: disk-critical."),
        ("priorityClassName: high", [CLASS], None),
    ],
)
def test_a_near_miss(line, objects, fix):
    text = edited(DEVICE, *with_line(line)) + documents(*objects)
    found = [
        (e.rule, e.severity, e.fix.startswith(fix)) for e in lint(parsed(text), None, RELEASES)
    ]
    assert found == [("reference-misspelt", "warning", True)] * bool(fix)
