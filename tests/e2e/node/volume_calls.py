"""Reads what the fake driver has printed, in a form in which two nodes can be compared."""

import json
import re

from tests.e2e.node.volume_table import secret_of, sha256

_PREFIX = "csi.storage.k8s.io/"
_COMPARED = re.compile(r'\{"call": "(Node\w+Volume|mount\.fake)".*')
_POD_PATH = re.compile(r"/var/lib/kubelet/pods/([0-9a-f-]{36})/")
_TOKEN = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+|\*\*\*")
_MASKED_SECRET = re.compile(r"<Secret key (\w+)-key>")
"""`check` writes this in its logs in place of the whole value of that key."""
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def calls_by_volume(output):
    """For the inline volume and the PersistentVolume, each distinct call, in its first order.

    What `mount.fake` has seen of the kubelet's files counts as a call.
    """
    calls = {"inline": [], "pv": []}
    for found in _COMPARED.finditer(output):
        call = _normalised(found[0])
        own = calls["inline" if "kubernetes.io~csi/inline/" in found[0] else "pv"]
        own += [] if call in own else [call]
    return calls


def _normalised(line):
    """A value that comes from a pod's UID or a node's name is replaced only if it is right."""
    data = json.loads(line).get("vol_data", {})
    if node := data.get("nodeName"):
        attachment = sha256(data["volumeHandle"] + data["driverName"] + node)
        line = line.replace(attachment, "<attachment>").replace(f'"{node}"', '"<node>"')
    if uid := _POD_PATH.search(line):
        line = line.replace(sha256(f"{uid[1]}inline"), "<inline>").replace(uid[1], "<uid>")
    call = json.loads(_MASKED_SECRET.sub(lambda found: secret_of(found[1]), line))
    context = call.get("volume_context", {})
    if context.get(name := f"{_PREFIX}pod.name"):
        context[name] = "<pod>"
    if tokens := context.get(name := f"{_PREFIX}serviceAccount.tokens"):
        context[name] = json.loads(_TOKEN.sub("<token>", _TIME.sub("<time>", tokens)))
    return call
