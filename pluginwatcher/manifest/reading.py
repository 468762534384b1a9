"""Reads the objects of the files and directories that were named, and notes what is passed over.

A file that was named must be a manifest. One that was only found, in a directory or by pre-commit,
may be anything, and is an error only if it plainly is a manifest and cannot be read.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pluginwatcher.manifest.decoding import Decoded, decode
from pluginwatcher.manifest.directories import Kustomizations, files_in, is_in_chart_templates
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.files import STDIN, read_bytes, read_documents
from pluginwatcher.manifest.kinds import written
from pluginwatcher.manifest.secrets import secret_values
from pluginwatcher.manifest.tree import NoManifest, Unrendered
from pluginwatcher.manifest.unpacking import in_namespace, objects_in
from pluginwatcher.manifest.workloads import Workload, is_workload, require_rendered
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.redaction import conceal
from pluginwatcher.model.text import plural

Reason = Literal["template", "patch", "other file"]

_MENTIONS_OBJECT = re.compile(r"kind|apiVersion|selector", re.IGNORECASE)
_TYPE_KEYS = (
    re.compile(r"""apiVersion["']?\s{0,9}:\s{0,9}["']?[\w./-]{0,99}v[0-9]"""),
    re.compile(r"""kind["']?\s{0,9}:\s{0,9}["']?[A-Za-z]"""),
)


@dataclass(frozen=True)
class PassedOver:
    file: str
    reason: Reason


@dataclass(frozen=True)
class Contents:
    """What one file holds."""

    objects: Sequence[Decoded] = ()
    passed_over: Sequence[PassedOver] = ()
    is_for_kubernetes: bool = False
    """It has an object, a patch, or the configuration of a tool such as Kustomize."""


def contents_of(documents: Iterable[Field], namespace: str | None = None) -> Contents:
    """From here on, every report masks the values of the Secrets in these documents."""
    sources = objects_in(documents)
    conceal(secret_values(sources))
    every = [decode(in_namespace(each, namespace) if namespace else each) for each in sources]
    patches = dict.fromkeys(filter(_looks_like_a_patch, every))
    objects = [each for each in every if each not in patches]
    if any(is_workload(each.source) for each in objects):  # a file has patches or whole workloads
        return Contents(every, (), True)
    return Contents(objects, [PassedOver(e.source.file, "patch") for e in patches], bool(sources))


def read_paths(
    paths: Iterable[str], namespace: str | None, exclude: Sequence[str]
) -> list[Contents]:
    """A file is read once, however often it is named, since a pipe is empty the second time."""
    reader, held = Reader(namespace), dict[str, Contents]()
    for path in paths:
        is_directory = path != "-" and os.path.isdir(path)
        files = {_identity(file): file for file in files_in(path, exclude)}
        for key, file in files.items():
            if key not in held:
                held[key] = _below(path, reader.found(file)) if is_directory else reader.named(file)
        if (files or is_directory) and not any(held[key].is_for_kubernetes for key in files):
            raise _no_object(path, [each for key in files for each in held[key].passed_over])
    return list(held.values())


@dataclass(frozen=True)
class Reader:
    namespace: str | None
    _kustomizations: Kustomizations = field(default_factory=Kustomizations)

    def named(self, file: str) -> Contents:
        is_on_disk = file != "-" and os.path.isfile(file)
        if is_on_disk and self._kustomizations.is_patch(file):
            return Contents((), [PassedOver(file, "patch")], True)
        documents = read_documents(file)
        contents = contents_of(documents, self.namespace)
        if documents and not contents.is_for_kubernetes:
            is_configuration = any(map(_is_configuration, documents))
            return Contents((), [PassedOver(documents[0].file, "other file")], is_configuration)
        if is_on_disk and (listing := self._kustomizations.of_resource(file)):
            objects = [replace(each, kustomization=listing) for each in contents.objects]
            return replace(contents, objects=objects)
        return contents

    def found(self, file: str) -> Contents:
        if not os.path.isfile(file):  # a pipe can be read only once
            return self.named(file)
        data = read_bytes(file)
        text = data.decode(json.detect_encoding(data), errors="replace")
        if "{{" in text and is_in_chart_templates(file):
            return Contents((), [PassedOver(file, "template")])
        if not (_MENTIONS_OBJECT.search(text) or self._kustomizations.is_patch(file)):
            return Contents((), [PassedOver(file, "other file")] if text.strip() else [])
        try:
            contents = self.named(file)
            if "{{" in text:
                objects = [each.source for each in contents.objects]
                require_rendered(objects, [Workload(each) for each in objects if is_workload(each)])
        except NoManifest as error:
            if not all(each.search(text) for each in _TYPE_KEYS):
                return Contents((), [PassedOver(file, "other file")])
            if not isinstance(error, Unrendered):
                raise NoManifest(f"{error}. To leave the file out, use lint's --exclude") from None
            return Contents((), [PassedOver(file, "template")])
        return contents


def _below(directory: str, contents: Contents) -> Contents:
    return replace(contents, objects=[replace(e, found_in=directory) for e in contents.objects])


def _looks_like_a_patch(decoded: Decoded) -> bool:
    """What Helm has rendered, or what comes on standard input, is about to be applied as it is."""
    source = decoded.source
    if source.helm_source or source.file == STDIN:
        return False
    has_directive = any(each.at.key in ("$patch", "$retainKeys") for each in decoded.unknown)
    is_partial = decoded.is_understood and is_workload(source) and Workload(source).is_patch
    return has_directive or is_partial


def _is_configuration(document: Field) -> bool:
    kind = written(document, "kind")
    is_typed = written(document, "apiVersion") and kind and not kind.endswith("List")
    return bool(is_typed) or os.path.basename(document.file).lower().startswith("kustomization")


def _no_object(path: str, passed_over: Sequence[PassedOver]) -> SetupError:
    advice = "if a command was to write it, see whether that command failed"
    if templates := sum(each.reason == "template" for each in passed_over):
        advice = f"render its {plural(templates, 'template')} first, as with helm template"
    name = STDIN if path == "-" else path
    return SetupError(f"{name} has no Kubernetes object, so it cannot be judged: {advice}")


def _identity(file: str) -> str:
    """A key that is equal for all the names of one file or pipe."""
    return os.path.realpath("/dev/stdin" if file == "-" else file)
