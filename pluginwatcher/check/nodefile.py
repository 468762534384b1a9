"""Reads the Node for --node: the JSON or YAML of `kubectl get node`, one object or a List."""

from pathlib import Path

from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.kube.offline import blank_node
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.files import read_documents
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.model.validation import is_label_key, is_label_value, is_subdomain

MAX_BYTES = 4 * 2**20

_HOW = "save it with: kubectl get node NAME -o json"


def read_node(path: Path, name: str | None) -> Object:
    """A blank Node with this one's name, labels and node IDs: all that registration reads.

    The path "-" is standard input.
    """
    try:
        return _seed(_choose(read_documents(str(path), MAX_BYTES, is_shallow=True), name))
    except SetupError as error:
        raise SetupError(f"cannot use --node {path}: {error}") from None


def _choose(documents: list[Field], name: str | None) -> Field:
    """The metadata of the one Node that is meant."""
    nodes: dict[str, Field] = {}
    for document in documents:
        kind = _kind(document)
        for item in document["items"].items() if kind in ("List", "NodeList") else [document]:
            # The server leaves the kind out of a NodeList's items.
            if kind != "NodeList" and (other := _kind(item)) != "Node":
                shown = quote(other) if other else "missing"
                raise SetupError(f'its kind is {shown}, not "Node"; {_HOW}')
            found = item["metadata"]["name"].scalar()
            if not is_subdomain(found):
                raise SetupError("a Node in it has no valid metadata.name")
            if found in nodes:
                raise SetupError(f"it holds the Node {found} twice")
            nodes[found] = item["metadata"]
    if not nodes:
        raise SetupError(f"it holds no Node; {_HOW}")
    if name is None and len(nodes) > 1:
        raise SetupError(f"it holds the Nodes {quote_all(nodes)}; choose one with --node-name")
    if name is not None and name not in nodes:
        raise SetupError(f"it holds {quote_all(nodes)}, not the --node-name {quote(name)}")
    return nodes[name or next(iter(nodes))]


def _kind(document: Field) -> str:
    if document.type != "a mapping":
        raise SetupError(f"it holds something other than a Node; {_HOW}")
    return document["kind"].scalar()


def _seed(metadata: Field) -> Object:
    # Each value stays the text that was typed, so that the label 1.10 is not the number 1.1.
    labels = {key: value.scalar() for key, value in metadata["labels"].entries().items()}
    for key, value in labels.items():
        if not (is_label_key(key) and is_label_value(value)):
            raise SetupError(
                f"no Node can have the label {quote(key)}, whose value is {quote(value)}"
            )
    node = blank_node(metadata["name"].scalar())
    node["metadata"]["labels"] = labels
    if ids := metadata["annotations"][NODE_ID].text():
        node["metadata"]["annotations"][NODE_ID] = ids
    return node
