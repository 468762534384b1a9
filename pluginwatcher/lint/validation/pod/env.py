"""A container's environment, and the downward API, which volumes use too."""

import re

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most_one,
    exactly_one,
    listed,
    one_of,
    only_in,
    refers_to,
    required,
    required_one_of,
)
from pluginwatcher.lint.validation.names import (
    CONFIG_KEY,
    DNS_SUBDOMAIN,
    QUALIFIED_NAME,
    Form,
    matching,
)
from pluginwatcher.lint.validation.paths import PATH
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import quote

_NAME = Form(
    "the name of a variable", 'printable ASCII characters other than "="', matching("[ -<>-~]+")
)
_OLD_NAME = Form(
    "the name of a variable",
    'letters, digits, "_", "-" and ".", with no digit first',
    matching(r"(?!\.$|\.\.)[-._a-zA-Z][-._a-zA-Z0-9]*"),
)
_SOURCES = ("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef")
_METADATA = ("metadata.name", "metadata.namespace", "metadata.uid")
_FIELDS_IN_ENV = (
    *(*_METADATA, "spec.nodeName", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"),
)
_RESOURCES = tuple(
    f"{bound}.{name}"
    for bound in ("limits", "requests")
    for name in ("cpu", "memory", "ephemeral-storage")
)


def environment(container: Field, pod: Pod) -> Invalids:
    for variable in container["env"].items():
        yield from required(variable["name"])
        yield from _name(variable["name"])
        if variable["valueFrom"]:
            yield from at_most_one(variable, "value", "valueFrom")
            yield from _value_from(variable["valueFrom"], pod)
    for source in container["envFrom"].items():
        yield from _name(source["prefix"])
        yield from exactly_one(source, "configMapRef", "secretRef")
        for reference in filter(None, (source["configMapRef"], source["secretRef"])):
            yield from required(reference["name"])
            yield from DNS_SUBDOMAIN.prefix(reference["name"])


def downward_api_file(file: Field) -> Invalids:
    yield from exactly_one(file, "fieldRef", "resourceFieldRef")
    yield from _field_ref(file["fieldRef"], *_METADATA, "metadata.labels", "metadata.annotations")
    if reference := file["resourceFieldRef"]:
        yield from required(reference["containerName"])
        yield from _resource_field_ref(reference)


def _name(field: Field) -> Invalids:
    if (text := field.text()) and not _OLD_NAME.fits(text):
        strict = gates.without(gates.RELAXED_ENVIRONMENT_VARIABLE_VALIDATION)
        yield from only_in(strict, _OLD_NAME(field)) if _NAME.fits(text) else _NAME(field)


def _value_from(source: Field, pod: Pod) -> Invalids:
    if source["fileKeyRef"]:
        yield from only_in(gates.without(gates.ENV_FILES), _without_env_files(source))
        yield from only_in(gates.ENV_FILES, _file_key_ref(source, pod))
    else:
        yield from exactly_one(source, *_SOURCES)
    # spec.host is an old name of spec.nodeName.
    if source["fieldRef"]["fieldPath"].text() != "spec.host":
        yield from _field_ref(source["fieldRef"], *_FIELDS_IN_ENV)
    if source["resourceFieldRef"]:
        yield from _resource_field_ref(source["resourceFieldRef"])
    for reference in filter(None, (source["configMapKeyRef"], source["secretKeyRef"])):
        yield from DNS_SUBDOMAIN.required(reference["name"])
        yield from CONFIG_KEY.required(reference["key"])


def _without_env_files(source: Field) -> Invalids:
    yield from at_most_one(source, *_SOURCES)
    if not any(source[key] for key in _SOURCES):
        fix = f"Use {listed(_SOURCES)}."
        yield Invalid(source["fileKeyRef"], "needs the feature gate EnvFiles, which is off", fix)


def _file_key_ref(source: Field, pod: Pod) -> Invalids:
    reference = source["fileKeyRef"]
    yield from at_most_one(source, *_SOURCES, "fileKeyRef")
    yield from _NAME.required(reference["key"])
    yield from PATH.required(reference["path"])
    yield from required(reference["volumeName"])
    empty_dirs = [name for name, type_ in pod.volume_types.items() if type_ == "emptyDir"]
    yield from refers_to(reference["volumeName"], empty_dirs, "emptyDir volume of the pod")


def _field_ref(reference: Field, *paths: str) -> Invalids:
    if not reference:
        return
    yield from one_of(reference["apiVersion"], "", "v1")
    path = reference["fieldPath"]
    whole = path.text()
    if entry := re.fullmatch(r"(?s)metadata\.(labels|annotations)\['(.*)'\]", whole):
        key = entry[2].lower() if entry[1] == "annotations" else entry[2]
        yield from QUALIFIED_NAME.part(path, key, "has the key")
    elif whole in ("metadata.labels", "metadata.annotations") and whole not in paths:
        problem = f"is {whole}, but only a volume can have all of them"
        yield Invalid(path, problem, f"Name one, as in {whole}['KEY'].")
    elif near := re.fullmatch(r"""metadata\.(labels|annotations)[.\["]++([\w./-]+)["\]]*""", whole):
        problem = f"is {quote(whole)}, but a key must be in brackets and single quotes"
        yield Invalid(path, problem, f"Write metadata.{near[1]}['{near[2][:317]}'].")
    else:
        yield from required_one_of(path, *paths)


def _resource_field_ref(reference: Field) -> Invalids:
    resource, divisor = reference["resource"], reference["divisor"]
    if not resource.text().startswith(("limits.hugepages-", "requests.hugepages-")):
        yield from required_one_of(resource, *_RESOURCES)
    if resource.text().endswith(".cpu"):
        units = ["1m", "1"]
    elif divisor.scalar().endswith("i"):
        units = [f"1{prefix}i" for prefix in "KMGTPE"]
    else:
        units = ["1", *(f"1{prefix}" for prefix in "kMGTPE")]
    if (amount := divisor.quantity()) and amount not in map(parse_quantity, units):
        problem = f"is {quote(divisor.scalar())}, which is no unit of that resource"
        yield Invalid(divisor, problem, f"Write {listed(units)}.")
