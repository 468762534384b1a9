"""Names the fields and objects of an input that the verdict does not cover. This is pure.

It goes by the schemas and by two tables, and never by a list of the fields that we happen to read.
"""

from collections import defaultdict
from collections.abc import Iterator

from pluginwatcher.lint.coverage.fields import FIELDS
from pluginwatcher.lint.coverage.kinds import KINDS
from pluginwatcher.lint.coverage.rows import Applied, Unjudged
from pluginwatcher.lint.validation import VALIDATORS
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.decoding import Decoded
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.kinds import title_of
from pluginwatcher.manifest.schema import DRA, is_structure, properties
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.cel import is_plain
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.text import printable, some_of

CUSTOM = Unjudged("only check --apiserver real holds a custom resource to its schema", "apply")
PARTLY_VALIDATED = Unjudged("only its metadata, field names and types are checked", "apply")
NOT_COMPILED = Unjudged(
    "only check --apiserver real checks the names, types and cost of its CEL", "apply"
)


def not_judged(workload: Workload, manifests: Manifests) -> list[NotJudged]:
    """For a run of this workload's pod."""
    objects = (workload.source, *manifests.of_kind("CSIDriver"))
    fields = (
        NotJudged(printable(title_of(source)), field.path, row.reason, row.relevance)
        for source in objects
        if (kind := manifests.decoded[source].kind)
        for field, row in _unjudged_fields(source, kind.type)
    )
    files = (
        NotJudged(printable(each.file), "", f"it is passed over as a {each.reason}")
        for each in dict.fromkeys(manifests.passed_over)
        if each.reason != "other file"
    )
    return [*fields, *objects_not_judged(manifests, workload), *files]


def objects_not_judged(manifests: Manifests, running: Workload | None = None) -> list[NotJudged]:
    """The objects of one kind share an entry for each reason."""
    names: dict[tuple[str, Unjudged], dict[str, None]] = defaultdict(dict)
    for source, decoded in manifests.decoded.items():
        if decoded.is_custom or not running or source is not running.source:
            for row in _unjudged_as_a_whole(decoded):
                names[source["kind"].text(), row][title_of(source)] = None
    return [
        NotJudged(printable(some_of(list(each))), "", row.reason, row.relevance)
        for (_, row), each in names.items()
    ]


def _unjudged_fields(field: Field, type_: str) -> Iterator[tuple[Field, Unjudged]]:
    if type_.startswith("[]"):
        for item in field.items():
            yield from _unjudged_fields(item, type_.removeprefix("[]"))
    elif is_structure(type_):
        for name, inner in field.entries().items():
            row = FIELDS[type_.rpartition(".")[2]].get(name)
            if not (inner and inner.value.content):  # null, "", [] and {} ask for nothing
                continue
            if isinstance(row, Applied):
                yield from _unjudged_fields(inner, properties(type_)[name].type)
            elif isinstance(row, Unjudged) and not row.unless(inner):
                yield inner, row


def _unjudged_as_a_whole(decoded: Decoded) -> Iterator[Unjudged]:
    source, kind = decoded.source, decoded.kind
    if decoded.is_custom:
        yield CUSTOM
    if decoded.is_custom or not kind:
        return
    row = KINDS[kind.kind]
    if isinstance(row, Unjudged):
        yield row
        if row.relevance == "apply":
            return
    if (kind.group, kind.kind) not in VALIDATORS:
        yield PARTLY_VALIDATED
    elif kind.group == DRA and not all(map(is_plain, _cel(source, kind.type))):
        yield NOT_COMPILED


def _cel(field: Field, type_: str) -> Iterator[str]:
    """The expressions of all the device selectors inside the field."""
    if type_.endswith(".CELDeviceSelector"):
        yield field["expression"].text()
    elif type_.startswith("[]"):
        for item in field.items():
            yield from _cel(item, type_.removeprefix("[]"))
    elif is_structure(type_):
        for name in field.entries().keys() & properties(type_).keys():
            yield from _cel(field[name], properties(type_)[name].type)
