"""The objects of a set of manifests, and the plugin workloads among them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.manifest.decoding import Decoded
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.reading import Contents, PassedOver, contents_of, read_paths
from pluginwatcher.manifest.workloads import Workload, is_workload, require_rendered
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import plural, quote, quote_all


@dataclass(frozen=True)
class Manifests:
    decoded: Mapping[Field, Decoded]
    """Each object, and what decoding found in it."""
    passed_over: tuple[PassedOver, ...] = ()

    @classmethod
    def of(cls, documents: Iterable[Field]) -> "Manifests":
        return cls.joining([contents_of(documents)])

    @classmethod
    def read(
        cls, paths: Iterable[str], namespace: str | None = None, exclude: Sequence[str] = ()
    ) -> "Manifests":
        """Each path is a file, a directory, or "-" for standard input, and must hold an object.

        As with kubectl, the objects that name no namespace are put in `namespace`.
        """
        return cls.joining(read_paths(paths, namespace, exclude))

    @classmethod
    def joining(cls, files: Sequence[Contents]) -> "Manifests":
        """A cluster's dump has a workload's pods too. Only the workload is kept, or one of them."""
        decoded = {each.source: each for file in files for each in file.objects}
        workloads = [Workload(each) for each in decoded if is_workload(each)]
        seen = {each.key for each in workloads}
        for each in (each for each in workloads if each.controller):
            if each.controller in seen:
                del decoded[each.source]
            seen.add(each.controller)
        return cls(decoded, tuple(each for file in files for each in file.passed_over))

    @cached_property
    def objects(self) -> tuple[Field, ...]:
        """In these, each field that the schema knows has the type that the schema gives it."""
        return tuple(self.decoded)

    def of_kind(self, kind: str) -> list[Field]:
        """The objects of a built-in kind. A custom resource of the same name is not one."""
        return self._by_kind.get(kind, [])

    def named(self, kind: str, name: str) -> list[Field]:
        """The objects of this kind and name, in any namespace."""
        return self._by_name.get((kind, name), [])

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
        require_rendered(self.objects, self.workloads)
        return [workload for workload in self.workloads if workload.is_plugin]

    def find(self, kind: str, name: str, user: Workload) -> Field | None:
        """The object that a workload refers to. The last of those nearest to it is preferred."""
        found = [
            each
            for each in self.named(kind, name)
            if not user.namespace
            or each["metadata"]["namespace"].text(user.namespace) == user.namespace
        ]
        beside = [each for each in found if each.file == user.source.file]
        near = [each for each in found if not self.are_apart(each, user.source)]
        return (beside or near or found)[-1] if found else None

    def are_apart(self, one: Field, other: Field) -> bool:
        """Whether these objects are in different folders of one directory that was named.

        A repository often has a folder for each version, of which only one is installed.
        """
        top, other_top = (self.decoded[each].found_in for each in (one, other))
        is_beside = os.path.dirname(one.file) == os.path.dirname(other.file)
        return bool(top) and top == other_top and not is_beside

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
            if patches := [each.file for each in self.passed_over if each.reason == "patch"]:
                names += (
                    f". These hold partial patches, which are passed over: {quote_all(patches)}"
                )
            if templates := sum(each.reason == "template" for each in self.passed_over):
                names += (
                    f". Render its {plural(templates, 'template')} first, as with helm template"
                )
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
