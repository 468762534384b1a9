"""CSIDrivers, and the classes that give a driver its parameters."""

from dataclasses import replace

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    forbidden,
    given,
    in_range,
    is_empty,
    one_of,
    only_in,
    required,
    required_one_of,
    since,
    unique,
)
from pluginwatcher.lint.validation.names import QUALIFIED_NAME
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_label_key

MAX_PARAMETERS = 512
MAX_PARAMETER_BYTES = 256 * 1024

_PROVISIONER = replace(QUALIFIED_NAME, fits=lambda text: is_label_key(text.lower()))


def csi_driver(source: Field) -> Invalids:
    spec = source["spec"]
    yield from one_of(spec["fsGroupPolicy"], "ReadWriteOnceWithFSType", "File", "None")
    for mode in spec["volumeLifecycleModes"].items():
        yield from required_one_of(mode, "Persistent", "Ephemeral")
    audiences = set()
    for request in spec["tokenRequests"].items():
        yield from in_range(request["expirationSeconds"], 600, 2**32)
        if (audience := request["audience"].text()) in audiences:
            problem = f"repeats {quote(audience)}"
            yield Invalid(request["audience"], problem, "Keep one request for each audience.")
        audiences.add(audience)
    yield from only_in(since("1.35"), in_range(spec["nodeAllocatableUpdatePeriodSeconds"], 10))
    if is_empty(spec["tokenRequests"]):
        in_secrets = forbidden(spec["serviceAccountTokenInSecrets"], "without tokenRequests")
        yield from only_in(since("1.35"), in_secrets)


def storage_class(source: Field) -> Invalids:
    yield from _PROVISIONER.required(source["provisioner"])
    yield from _parameters(source["parameters"])
    yield from one_of(source["reclaimPolicy"], "Delete", "Retain", "")
    yield from one_of(source["volumeBindingMode"], "Immediate", "WaitForFirstConsumer")
    earlier = set()
    for term in source["allowedTopologies"].items():
        expressions = term["matchLabelExpressions"].items()
        yield from required(term["matchLabelExpressions"], "[{key: KEY, values: [VALUE]}]")
        yield from unique(each["key"] for each in expressions)
        for each in expressions:
            yield from QUALIFIED_NAME.required(each["key"])
            yield from required(each["values"])
            yield from unique(each["values"].items())
        meaning = frozenset((e["key"].text(), frozenset(e["values"].texts())) for e in expressions)
        if meaning in earlier:
            yield Invalid(term, "is the same as an earlier term", "Remove it.")
        earlier.add(meaning)


def volume_attributes_class(source: Field) -> Invalids:
    yield from _PROVISIONER.required(source["driverName"])
    yield from _parameters(source["parameters"])
    if not given(source["parameters"]):
        yield Invalid(source["parameters"], "has no entry", "Give at least one parameter.")


def _parameters(field: Field) -> Invalids:
    yield from at_most(field, MAX_PARAMETERS)
    parameters = {key: each.text() for key, each in given(field).items()}
    if "" in parameters:
        yield Invalid(field, "has an empty key", "Name the parameter, or remove it.")
    size = sum(len((key + value).encode(errors="replace")) for key, value in parameters.items())
    if size > MAX_PARAMETER_BYTES:
        problem = f"has {size} bytes; the limit is {MAX_PARAMETER_BYTES}"
        yield Invalid(field, problem, "Move the long values to a Secret.")
