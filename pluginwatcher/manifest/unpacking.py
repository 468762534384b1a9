"""Takes the objects out of documents and Lists, and puts them in a namespace, as kubectl does."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.kinds import (
    is_for_a_tool,
    is_object,
    is_part_of_object,
    meant_kind,
    written,
)
from pluginwatcher.manifest.tree import MAX_DEPTH


def objects_in(documents: Iterable[Field]) -> list[Field]:
    """The objects of one file. It has none unless some document plainly is one.

    What a tool has printed may come before the first. After that, kubectl wants only objects.
    """
    every = [each for one in documents for each in _mappings(one) if not is_for_a_tool(each)]
    start = next((index for index, each in enumerate(every) if is_object(each)), None)
    if start is None:
        return []
    return [*filter(is_part_of_object, every[:start]), *every[start:]]


def _mappings(document: Field, implied: Mapping[str, str] = {}, depth: int = 0) -> Iterator[Field]:
    """The document or, if it is a list or a List, what is in that. A scalar counts as {}."""
    if depth > MAX_DEPTH:  # only YAML aliases can nest this deep
        raise document.past_limit(f"is nested more than {MAX_DEPTH} deep")
    content = document.value.content
    if isinstance(content, list):
        for item in document.items():
            yield from _mappings(item, depth=depth + 1)
    elif isinstance(content, dict):
        kind = written(document, "kind")
        if kind.endswith("List") and document["items"].type in ("a list", "null"):
            # The API server leaves these out of the items of a list such as a PodList.
            shared = {"kind": kind[:-4], "apiVersion": written(document, "apiVersion")}
            for item in document["items"].items():
                yield from _mappings(item, shared if kind != "List" else {}, depth + 1)
            return
        added = {key: Value(text, document.line) for key, text in implied.items()}
        value = replace(document.value, content=added | content)
        yield Field(value, document.file, helm_source=document.document.helm_source)
    elif document:
        yield Field(Value({}, document.line, "a mapping"), document.file)


def in_namespace(source: Field, namespace: str) -> Field:
    """The object in this namespace, unless it has its own or its kind has none."""
    kind, whole, metadata = meant_kind(source), source.value.content, source["metadata"].value
    if not (kind and kind.is_namespaced and isinstance(whole, dict)):
        return source
    if not isinstance(metadata.content, dict) or written(source, "metadata", "namespace"):
        return source
    named = metadata.content | {"namespace": Value(namespace, metadata.line)}
    content = whole | {"metadata": replace(metadata, content=named)}
    return replace(source, value=replace(source.value, content=content))
