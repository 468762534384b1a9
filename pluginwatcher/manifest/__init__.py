"""The objects of a set of manifests, and the plugin workloads among them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pluginwatcher.manifest.decoding import Decoded, decode
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.files import MAX_DEPTH, STDIN, files_in, read_documents
from pluginwatcher.manifest.kinds import is_object, meant_kind, written
from pluginwatcher.manifest.secrets import secret_values
from pluginwatcher.manifest.workloads import Workload, is_workload
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.redaction import conceal
from pluginwatcher.model.text import plural, quote, quote_all


@dataclass(frozen=True)
class Manifests:
    decoded: Mapping[Field, Decoded]
    """Each object, and what decoding found in it."""

    @classmethod
    def of(cls, documents: Iterable[Field], namespace: str | None = None) -> "Manifests":
        """Take the items out of each List, and leave out the documents that are not objects.

        As with kubectl, the objects that name no namespace are put in `namespace`.
        From here on, every report masks the values of the Secrets among these objects.
        """
        objects = [each for document in documents for each in _objects(document)]
        conceal(secret_values(objects))
        every = (decode(_in_namespace(each, namespace) if namespace else each) for each in objects)
        return cls({each.source: each for each in every if not _is_patch(each.source)})

    @classmethod
    def read(cls, paths: Iterable[str], namespace: str | None = None) -> "Manifests":
        """Each path is a file, a directory, or "-" for standard input, and must hold an object.

        A file is read once, however often it is named, since a pipe gives nothing the second time.
        """
        held: dict[str, list[Field]] = {}
        for path in paths:
            files = {_identity(file): file for file in files_in(path)}
            for key, file in files.items():
                if key not in held:
                    held[key] = [each for one in read_documents(file) for each in _objects(one)]
            if not any(held[key] for key in files):
                raise SetupError(
                    f"{STDIN if path == '-' else path} has no Kubernetes object, so it cannot be "
                    "judged: if a command was to write it, see whether that command failed"
                )
        return cls.of((each for objects in held.values() for each in objects), namespace)

    @cached_property
    def objects(self) -> tuple[Field, ...]:
        """In these, each field that the schema knows has the type that the schema gives it."""
        return tuple(self.decoded)

    def of_kind(self, kind: str) -> list[Field]:
        """The objects of a built-in kind. A custom resource of the same name is not one."""
        return self._by_kind.get(kind, [])

    def require_types(self, source: Field) -> None:
        """Raise FieldError if one of these objects was written with a mistyped value."""
        for each in self.decoded[source].mistyped:
            raise each.at.error(each.problem)

    def workload_of(self, field: Field) -> Workload | None:
        return self._workloads.get(field.document)

    @cached_property
    def csi_drivers(self) -> dict[str, Field]:
        return {each["metadata"]["name"].text(): each for each in self.of_kind("CSIDriver")}

    @cached_property
    def all_workloads(self) -> list[Workload]:
        return list(self._workloads.values())

    @cached_property
    def workloads(self) -> list[Workload]:
        """The workloads that can run on Linux."""
        return [each for each in self.all_workloads if each.is_linux]

    @cached_property
    def plugins(self) -> list[Workload]:
        plugins = [workload for workload in self.workloads if workload.is_plugin]
        for workload in plugins or self.workloads:
            workload.require_rendered()
        return plugins

    def find(self, kind: str, name: str, user: Workload) -> Field | None:
        """The object that a workload refers to. One in its own file is preferred."""
        found = [
            each
            for each in self._by_name.get((kind, name), [])
            if not user.namespace
            or each["metadata"]["namespace"].text(user.namespace) == user.namespace
        ]
        beside = [each for each in found if each.file == user.source.file]
        return (beside or found)[-1] if found else None

    def choose(self, name: str | None = None) -> Workload:
        """The only plugin workload or, with a name, the Linux workload of that name.

        The name may be NAME, KIND/NAME or NAMESPACE/NAME.
        """
        found = self.require_plugins() if name is None else self._named(name)
        # As with kubectl apply, a later copy of an object replaces an earlier one.
        distinct = list({each.key: each for each in found}.values())
        if len(distinct) == 1:
            return distinct[0]
        names = [str(each) for each in distinct]
        if len(set(names)) < len(names):
            names = [f"{each.namespace or 'default'}/{each.name}" for each in distinct]
        raise SetupError(f"the input has the workloads {quote_all(names)}: choose with --workload")

    def require_plugins(self) -> list[Workload]:
        if not self.plugins:
            names = f": {quote_all(map(str, self.workloads))}" if self.workloads else ""
            if others := [str(each) for each in self.all_workloads if not each.is_linux]:
                names += f". These ask for nodes that do not run Linux: {quote_all(others)}"
            raise SetupError(
                "the input has no plugin pod: a Linux pod with node-driver-registrar, or with a "
                f"volume for plugins_registry or device-plugins. It has "
                f"{plural(len(self.objects), 'object')}, and "
                f"{plural(len(self.workloads), 'Linux workload')}{names}"
            )
        return self.plugins

    def _named(self, name: str) -> list[Workload]:
        prefix, _, wanted = name.lower().rpartition("/")
        found = [
            each
            for each in self.workloads
            if each.name == wanted
            and prefix in ("", each.kind.lower(), each.namespace or "default")
        ]
        if not found:
            names = quote_all(map(str, self.workloads))
            raise SetupError(f"the input has no Linux workload {quote(name)}; it has {names}")
        return [each for each in found if each.is_plugin] or found

    @cached_property
    def _workloads(self) -> dict[Field, Workload]:
        return {each: Workload(each) for each in self.objects if is_workload(each)}

    @cached_property
    def _by_kind(self) -> dict[str, list[Field]]:
        index = defaultdict(list)
        for each in self.decoded.values():
            if each.kind and not each.is_custom:
                index[each.kind.kind].append(each.source)
        return index

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[Field]]:
        index = defaultdict(list)
        for kind, objects in self._by_kind.items():
            for each in objects:
                index[kind, each["metadata"]["name"].text()].append(each)
        return index


def _objects(document: Field, implied: Mapping[str, str] = {}, depth: int = 0) -> Iterator[Field]:
    if depth > MAX_DEPTH:  # only YAML aliases can nest this deep
        raise document.past_limit(f"is nested more than {MAX_DEPTH} deep")
    content = document.value.content
    if isinstance(content, list):
        for item in document.items():
            yield from _objects(item, depth=depth + 1)
    elif isinstance(content, dict):
        kind = written(document, "kind")
        if kind.endswith("List") and document["items"].type in ("a list", "null"):
            # The API server leaves these out of the items of a list such as a PodList.
            shared = {"kind": kind[:-4], "apiVersion": written(document, "apiVersion")}
            for item in document["items"].items():
                yield from _objects(item, shared if kind != "List" else {}, depth + 1)
            return
        added = {key: Value(text, document.line) for key, text in implied.items()}
        value = replace(document.value, content=added | content)
        source = Field(value, document.file, helm_source=document.document.helm_source)
        if is_object(source):
            yield source


def _is_patch(source: Field) -> bool:
    return is_workload(source) and Workload(source).is_patch


def _in_namespace(source: Field, namespace: str) -> Field:
    """The object in this namespace, unless it has its own or its kind has none."""
    kind, whole, metadata = meant_kind(source), source.value.content, source["metadata"].value
    if not (kind and kind.is_namespaced and isinstance(whole, dict)):
        return source
    if not isinstance(metadata.content, dict) or written(source, "metadata", "namespace"):
        return source
    named = metadata.content | {"namespace": Value(namespace, metadata.line)}
    content = whole | {"metadata": replace(metadata, content=named)}
    return replace(source, value=replace(source.value, content=content))


def _identity(file: str) -> str:
    """A key that is equal for all the names of one file or pipe."""
    return os.path.realpath("/dev/stdin" if file == "-" else file)
