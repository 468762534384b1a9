"""Reads the Node for --node: the JSON or YAML of `kubectl get node`, one object or a List."""

import json
from pathlib import Path
from typing import Any

import yaml

from pluginwatcher.errors import SetupError
from pluginwatcher.kube.objects import NODE_ID, Object
from pluginwatcher.kube.offline import blank_node
from pluginwatcher.text import quote, quote_all
from pluginwatcher.validation import is_label_key, is_label_value, is_subdomain

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100

_HOW = "save it with: kubectl get node NAME -o json"


def read_node(path: Path, name: str | None) -> Object:
    """A blank Node with this one's name, labels and node IDs: all that registration reads."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 2**20} MiB; for one node, {_HOW}")
        return _seed(_choose(_documents(data), name))
    except OSError as error:
        reason = error.strerror
    except RecursionError:
        reason = f"it is nested more than {MAX_DEPTH} deep"
    except yaml.reader.ReaderError as error:
        reason = f"byte {error.position} is not text; save the file as UTF-8"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        reason = f"it is neither JSON nor YAML: {error.problem} at line {line}"
    except ValueError as error:
        reason = str(error)
    raise SetupError(f"cannot use --node {path}: {reason}")


def _documents(data: bytes) -> list[Any]:
    """Every scalar stays the text that was typed, so that the label 1.10 is not the number 1.1."""
    try:
        return [json.loads(data, parse_int=str, parse_float=str)]
    except ValueError:
        depth = 0
        for event in yaml.parse(data, yaml.CBaseLoader):  # the loader would overflow its stack
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise RecursionError from None
        return list(yaml.load_all(data, yaml.CBaseLoader))


def _choose(documents: list[Any], name: str | None) -> Object:
    """The metadata of the one Node that is meant."""
    nodes: dict[str, Object] = {}
    for document in filter(None, documents):
        kind = document.get("kind") if isinstance(document, dict) else None
        items = document.get("items") or [] if kind in ("List", "NodeList") else [document]
        for item in items if isinstance(items, list) else [None]:
            # The server leaves the kind out of a NodeList's items.
            if not isinstance(item, dict):
                raise ValueError(f"it holds something other than a Node; {_HOW}")
            if kind != "NodeList" and (other := item.get("kind")) != "Node":
                shown = quote(other) if isinstance(other, str) else "missing"
                raise ValueError(f'its kind is {shown}, not "Node"; {_HOW}')
            metadata = _mapping(item, "metadata")
            found = metadata.get("name")
            if not (isinstance(found, str) and is_subdomain(found)):
                raise ValueError("a Node in it has no valid metadata.name")
            if nodes.setdefault(found, metadata) is not metadata:
                raise ValueError(f"it holds the Node {found} twice")
    if not nodes:
        raise ValueError(f"it holds no Node; {_HOW}")
    if name is None and len(nodes) > 1:
        raise ValueError(f"it holds the Nodes {quote_all(nodes)}; choose one with --node-name")
    if name is not None and name not in nodes:
        raise ValueError(f"it holds {quote_all(nodes)}, not the --node-name {quote(name)}")
    return nodes[name or next(iter(nodes))]


def _seed(metadata: Object) -> Object:
    labels = {}
    for key, given in _mapping(metadata, "labels").items():
        value = json.dumps(given) if isinstance(given, bool) else "" if given is None else given
        if not (isinstance(value, str) and is_label_key(key) and is_label_value(value)):
            shown = quote(value) if isinstance(value, str) else "not a string"
            raise ValueError(f"no Node can have the label {quote(key)}, whose value is {shown}")
        labels[key] = value
    node = blank_node(metadata["name"])
    node["metadata"]["labels"] = labels
    ids = _mapping(metadata, "annotations").get(NODE_ID, "")
    if not isinstance(ids, str):
        raise ValueError(f"the annotation {NODE_ID} is not a string; put it in quotes")
    if ids:
        node["metadata"]["annotations"][NODE_ID] = ids
    return node


def _mapping(parent: Object, key: str) -> Object:
    value = parent.get(key)
    if value in (None, "", "null", "~"):
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"its {key} is not a mapping")
    return value
