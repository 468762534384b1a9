"""DeviceClasses, ResourceClaims and their templates, in every version. CEL is only parsed."""

import re
from collections.abc import Collection

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    before,
    forbidden,
    in_range,
    is_empty,
    one_of,
    only_in,
    refers_to,
    required,
    since,
    unique,
)
from pluginwatcher.lint.validation.metadata import template_meta
from pluginwatcher.lint.validation.names import (
    CSI_DRIVER_NAME,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    LABEL_VALUE,
    QUALIFIED_NAME,
    Form,
)
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.model.cel import syntax_error
from pluginwatcher.model.validation import is_resource_name

MAX_ITEMS = 32
MAX_SUBREQUESTS = 8
MAX_BYTES = 10 * 1024

_FLAT_VERSIONS = ("resource.k8s.io/v1alpha3", "resource.k8s.io/v1beta1")
"""In these, a request itself has the fields that later versions put under `exactly`."""
_DROPS_GATED_FIELDS = frozenset({"1.35"})
"""Earlier releases keep tolerations and distinctAttribute although their gates are off."""


def _is_attribute(text: str) -> bool:
    """The server does not look into a name that has more than one slash."""
    domain, _, name = text.partition("/")
    if "/" in name:
        return True
    return bool(CSI_DRIVER_NAME.fits(domain) and re.fullmatch(r"[A-Za-z_]\w{0,31}", name, re.A))


_DRIVER = Form("the name of a driver", CSI_DRIVER_NAME.rule, CSI_DRIVER_NAME.fits, 63)
_ATTRIBUTE = Form(
    "the full name of an attribute",
    'a domain, "/" and at most 32 letters, digits and "_", as in gpu.example.com/model',
    _is_attribute,
)
_EXTENDED_RESOURCE = Form(
    "the name of an extended resource",
    'a domain other than kubernetes.io, "/" and a name, as in example.com/gpu',
    is_resource_name,
)


def device_class(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _selectors(spec["selectors"])
    yield from _configurations(spec["config"])
    yield from only_in(since("1.36"), _EXTENDED_RESOURCE(spec["extendedResourceName"]))


def resource_claim(source: Field) -> Invalids:
    yield from _devices(source["spec"]["devices"], source["apiVersion"].text())


def resource_claim_template(source: Field) -> Invalids:
    yield from template_meta(source["spec"]["metadata"])
    yield from _devices(source["spec"]["spec"]["devices"], source["apiVersion"].text())


def _devices(devices: Field, api_version: str) -> Invalids:
    yield from _named(devices["requests"], MAX_ITEMS)
    names = []
    for request in devices["requests"].items():
        yield from _request(request, is_flat=api_version in _FLAT_VERSIONS)
        name, subrequests = request["name"].text(), request["firstAvailable"].items()
        names += [name, *(f"{name}/{each['name'].text()}" for each in subrequests)]
    yield from at_most(devices["constraints"], MAX_ITEMS)
    for constraint in devices["constraints"].items():
        yield from _constraint(constraint)
    yield from _configurations(devices["config"])
    for user in (*devices["constraints"].items(), *devices["config"].items()):
        yield from _references(user["requests"], names)


def _named(requests: Field, most: int) -> Invalids:
    yield from at_most(requests, most)
    yield from unique(each["name"] for each in requests.items())
    for each in requests.items():
        yield from DNS_LABEL.required(each["name"])


def _request(request: Field, *, is_flat: bool) -> Invalids:
    """Before 1.34 the server drops firstAvailable, and so demands the request's other form."""
    exact = request if is_flat else request["exactly"]
    main = "deviceClassName" if is_flat else "exactly"
    if is_empty(request["firstAvailable"]):
        yield from _exact(exact) if exact else required(exact, "{deviceClassName: NAME}")
        return
    yield from only_in(since("1.34"), _subrequests(request, main))
    if is_empty(request[main]):
        problem = "needs the feature gate DRAPrioritizedList, which is off"
        yield Invalid(request["firstAvailable"], problem, f"Set {main} instead.", before("1.34"))


def _subrequests(request: Field, main: str) -> Invalids:
    for key in (main, "selectors", "adminAccess"):
        yield from forbidden(request[key], "beside firstAvailable")
    yield from _named(request["firstAvailable"], MAX_SUBREQUESTS)
    for each in request["firstAvailable"].items():
        yield from _exact(each)


def _exact(request: Field) -> Invalids:
    yield from DNS_SUBDOMAIN.required(request["deviceClassName"])
    yield from _selectors(request["selectors"])
    yield from one_of(request["allocationMode"], "ExactCount", "All", "")
    if request["count"].integer():
        yield from in_range(request["count"], 1)
        if request["allocationMode"].text() == "All":
            yield from forbidden(request["count"], "with allocationMode: All", "write ExactCount")
    for toleration in request["tolerations"].items():
        yield from only_in(EVERY_RELEASE - _DROPS_GATED_FIELDS, _toleration(toleration))


def _toleration(toleration: Field) -> Invalids:
    yield from QUALIFIED_NAME.optional(toleration["key"])
    yield from one_of(toleration["operator"], "Equal", "Exists", "")
    yield from one_of(toleration["effect"], "NoSchedule", "NoExecute", "None", "")
    if toleration["operator"].text() == "Exists":
        yield from forbidden(toleration["value"], "with the operator Exists", "write Equal")
    else:
        yield from LABEL_VALUE(toleration["value"])


def _constraint(constraint: Field) -> Invalids:
    match, distinct = constraint["matchAttribute"], constraint["distinctAttribute"]
    if match or not distinct:
        yield from _ATTRIBUTE.required(match)
    else:
        yield from _ATTRIBUTE(distinct)
        problem = "needs the feature gate DRAConsumableCapacity, which is off"
        yield Invalid(distinct, problem, "Remove the constraint.", _DROPS_GATED_FIELDS)


def _references(field: Field, requests: Collection[str]) -> Invalids:
    yield from at_most(field, MAX_ITEMS)
    yield from unique(field.items())
    for name in field.items()[:MAX_ITEMS]:
        if is_empty(name):
            yield Invalid(name, "is empty", "Name a request of the claim.")
        yield from refers_to(name, requests, "request of the claim")


def _selectors(field: Field) -> Invalids:
    yield from at_most(field, MAX_ITEMS)
    for selector in field.items():
        expression = selector["cel"]["expression"]
        if not expression.text().strip():
            fix = "Write one, such as device.driver == 'gpu.example.com'."
            yield Invalid(expression, "is empty" if expression else "is missing", fix)
        elif error := syntax_error(expression.text()):
            fix = "Correct it. A whole one is device.driver == 'gpu.example.com'."
            yield Invalid(expression, f"is not CEL: it has {error}", fix)
        yield from only_in(since("1.32"), at_most(expression, MAX_BYTES))


def _configurations(field: Field) -> Invalids:
    yield from at_most(field, MAX_ITEMS)
    for opaque in (each["opaque"] for each in field.items()):
        if not opaque:
            yield from required(opaque, "{driver: NAME, parameters: {}}")
            continue
        yield from _DRIVER.required(opaque["driver"])
        parameters = opaque["parameters"]
        if parameters.type != "a mapping":
            problem = f"is {parameters.type if parameters else 'missing'}"
            yield Invalid(parameters, problem, "Write a mapping, such as {}.")
        elif (size := _json_size(parameters.value)) > MAX_BYTES:
            problem = f"has at least {size} bytes as JSON; the limit is {MAX_BYTES}"
            yield Invalid(parameters, problem, "Shorten it.", since("1.32"))


def _json_size(value: Value) -> int:
    """Without the escapes that its strings may need, and with one byte for any other scalar."""
    size, ahead = 0, [value]
    while ahead:
        content = (each := ahead.pop()).content
        if isinstance(content, str):
            size += len(content) + 2 if each.type == "a string" else 1
        elif isinstance(content, list):
            size += len(content) + 1
            ahead += content
        else:
            size += sum(len(key) + 4 for key in content) + 1
            ahead += content.values()
    return size
