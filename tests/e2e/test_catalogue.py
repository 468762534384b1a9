"""Each fragment that we quote as a kubelet's words is in a real kubelet or API server.

The binaries are only read. test_parity.py compares the fragments with real refusals.
"""

import ast
import shutil
from pathlib import Path

from pluginwatcher.model.rules import RULES
from tests.support import CHECKOUT

ONLY_IN_LATER_RELEASES = {
    "was owned by different node",  # 1.35
    "device plugin already connected",  # 1.37
}
KEYWORDS = {"RewordedRefusal": "kubelet", "replace": "kubelet_error", "Finding": "kubelet_error"}


def assignments(scope):
    for node in ast.walk(scope):
        if isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            is_paired = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            yield from zip(target.elts, value.elts, strict=True) if is_paired else [(target, value)]


def texts_of(value, module):
    """What an argument can be: a text, a choice between texts, or a name that is given them."""
    match value:
        case ast.Constant(text):
            return {text}
        case ast.IfExp(_, one, other):
            return texts_of(one, module) | texts_of(other, module)
        case ast.Attribute(_, "kubelet" | "kubelet_error"):
            return set()  # passed on from a rule, a refusal or a finding
        case ast.Call(ast.Attribute(ast.Attribute(_, "kubelet_for"), "get")):
            return set()  # the catalogue's words for one type of plugin
        case ast.Call(ast.Name("printable"), [text]):
            return texts_of(text, module)
        case ast.Name(name):
            given = [v for target, v in assignments(module) if ast.unparse(target) == name]
            if given:
                return set().union(*(texts_of(each, module) for each in given))
    raise AssertionError(f"this test cannot tell which fragment {ast.unparse(value)} is")


def fragments_in_code():
    found = set()
    for path in (CHECKOUT / "pluginwatcher").rglob("*.py"):
        module = ast.parse(path.read_bytes())
        for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
            for keyword in call.keywords:
                if keyword.arg and keyword.arg == KEYWORDS.get(ast.unparse(call.func)):
                    found |= texts_of(keyword.value, module)
    return found


def test_each_quoted_fragment_is_in_a_real_binary():
    in_code = fragments_in_code()
    assert "driver name is empty" in in_code
    quoted = (
        text for rule in RULES.values() for text in (rule.kubelet, *rule.kubelet_for.values())
    )
    missing = {*quoted, *in_code}
    older = sorted(CHECKOUT.glob(".tools/kubelet-*/bin/kubelet"))
    for path in (shutil.which("kubelet"), shutil.which("kube-apiserver"), *older):
        binary = Path(path).read_bytes()
        missing = {fragment for fragment in missing if fragment.encode() not in binary}
    assert missing <= ONLY_IN_LATER_RELEASES
