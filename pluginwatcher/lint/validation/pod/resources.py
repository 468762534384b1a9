"""Requests, limits and resource claims, of containers and of the pod as a whole."""

from collections import Counter
from collections.abc import Iterable
from math import ceil

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    exactly_one,
    forbidden,
    given,
    nearest,
    only_in,
    refers_to,
    required,
    unique,
)
from pluginwatcher.lint.validation.names import DNS_LABEL, DNS_SUBDOMAIN, QUALIFIED_NAME
from pluginwatcher.lint.validation.pod.context import Pod, is_sidecar
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_resource_name

_STANDARD = ("cpu", "memory", "ephemeral-storage")
_HUGE_PAGES = "hugepages-"


def container_resources(container: Field, pod: Pod) -> Invalids:
    if resources := container["resources"]:
        yield from requirements(resources["limits"], resources["requests"])
        yield from _claim_uses(resources["claims"], pod)


def pod_resources(pod: Pod) -> Invalids:
    claims = pod.spec["resourceClaims"].items()
    yield from unique(claim["name"] for claim in claims)
    for claim in claims:
        yield from DNS_LABEL.required(claim["name"])
        yield from exactly_one(claim, "resourceClaimName", "resourceClaimTemplateName")
        yield from DNS_SUBDOMAIN(claim["resourceClaimName"])
        yield from DNS_SUBDOMAIN(claim["resourceClaimTemplateName"])
    yield from requirements(pod.spec["overhead"])
    if pod.spec["resources"]:
        yield from only_in(gates.POD_LEVEL_RESOURCES, _pod_level(pod.spec["resources"], pod))


def requirements(*lists: Field, defaulted: Iterable[str] = ()) -> Invalids:
    """The limits, and the requests if there can be any. The server adds the `defaulted` names."""
    entries = [entry for each in lists for entry in given(each).items()]
    for name, amount in entries:
        yield from _resource(name, amount)
    huge_pages = [amount for name, amount in entries if name.startswith(_HUGE_PAGES)]
    if huge_pages and {"cpu", "memory"}.isdisjoint((*dict(entries), *defaulted)):
        yield Invalid(huge_pages[0], "needs cpu or memory beside it", "Add an amount of memory.")
    for requests in lists[1:]:
        for name, request in given(requests).items():
            yield from _request(request, lists[0][name])


def _resource(name: str, field: Field) -> Invalids:
    amount, written = _millis(field), field.scalar()
    if not QUALIFIED_NAME.fits(name):
        yield from QUALIFIED_NAME.part(field, name, "has the key")
    elif name.startswith(_HUGE_PAGES):
        yield from _huge_pages(name.removeprefix(_HUGE_PAGES), field)
    elif name not in _STANDARD and "kubernetes.io/" not in name and not is_resource_name(name):
        fix = f"Write {nearest(name, _STANDARD) or 'a name with a domain, as in example.com/gpu'}."
        yield Invalid(field, "is neither a container's resource nor an extended one", fix)
    if amount < 0:
        yield Invalid(field, f"is {quote(written)}, which is negative", "Write 0 or more.")
    elif amount % 1000 and is_resource_name(name):
        problem = f"is {quote(written)}, but an extended resource comes in whole numbers"
        yield Invalid(field, problem, f"Write {amount // 1000 + 1}.")


def _huge_pages(page: str, field: Field) -> Invalids:
    size = parse_quantity(page)
    if not size or size < 0 or size.denominator > 1:
        yield Invalid(field, "names no size of page", "Write it as in hugepages-2Mi.")
    elif ceil(field.quantity()) % size:
        problem = f"is {quote(field.scalar())}, which is no whole number of pages"
        yield Invalid(field, problem, f"Write a multiple of {page}.")


def _request(request: Field, limit: Field) -> Invalids:
    name, written = str(request.key), request.scalar()
    if is_resource_name(name) or name.startswith(_HUGE_PAGES):
        if not limit or _millis(request) != _millis(limit):
            fix = f"Set the limit to {quote(written)} too."
            yield Invalid(
                request, f"is {quote(written)}, and this resource needs an equal limit", fix
            )
    elif limit and _millis(request) > _millis(limit):
        problem = f"is {quote(written)}, which is more than the limit of {quote(limit.scalar())}"
        yield Invalid(
            request, problem, f"Request at most {quote(limit.scalar())}, or raise the limit."
        )


def _claim_uses(uses: Field, pod: Pod) -> Invalids:
    names = [claim["name"].text() for claim in pod.spec["resourceClaims"].items()]
    requests: dict[str, set[str]] = {}
    for use in uses.items():
        yield from required(use["name"])
        yield from refers_to(use["name"], names, "entry of the pod's resourceClaims")
        yield from DNS_LABEL.optional(use["request"])
        earlier, request = requests.setdefault(use["name"].text(), set()), use["request"].text()
        # With no request, an entry stands for all of the claim.
        if earlier and (not request or earlier & {"", request}):
            yield Invalid(use, "asks again for what an earlier entry has", "Remove one of the two.")
        earlier.add(request)


def _pod_level(resources: Field, pod: Pod) -> Invalids:
    limits, requests = given(resources["limits"]), given(resources["requests"])
    if pod.is_windows:
        yield from forbidden(resources, "in a Windows pod")
    if resources["claims"]:
        yield Invalid(resources["claims"], "is only for a container", "Remove claims.")
    for name, amount in (*limits.items(), *requests.items()):
        if name not in ("cpu", "memory") and not name.startswith(_HUGE_PAGES):
            yield Invalid(amount, "is no resource of a whole pod", "Move it to a container.")
    # In a Pod, a container's request defaults to its limit, and the pod's to the sum of those.
    asked, defaulted = _total(pod, "requests"), _total(pod, "limits", "requests")
    added = defaulted if limits and not pod.is_template else ()
    yield from requirements(resources["limits"], resources["requests"], defaulted=added)
    for name, bound in (limits | requests).items():
        if name.startswith(_HUGE_PAGES) and defaulted[name] > _millis(bound):
            yield Invalid(bound, "is less than the containers' limits between them", "Raise it.")
        elif max(asked[name], defaulted[name]) > _millis(bound):
            is_only_in_pod = name not in requests or asked[name] <= _millis(bound)
            problem = "is less than the containers request between them"
            yield Invalid(bound, problem, "Raise it.", is_only_in_pod=is_only_in_pod)
    for container in pod.spec["containers"].items():
        for name, limit in given(container["resources"]["limits"]).items():
            if name in limits and _millis(limit) > _millis(limits[name]):
                fix = f"Write at most {quote(limits[name].scalar())}."
                yield Invalid(limit, "is more than the limit of the whole pod", fix)


def _total(pod: Pod, *lists: str) -> Counter[str]:
    """The most that the containers need at one time. A later list overrides an earlier one."""

    def amounts(container: Field) -> Counter[str]:
        entries = (entry for key in lists for entry in given(container["resources"][key]).items())
        return Counter({name: _millis(amount) for name, amount in entries})

    sidecars, peak = Counter[str](), Counter[str]()
    for container in pod.spec["initContainers"].items():
        peak |= sidecars + amounts(container)
        if is_sidecar(container):
            sidecars += amounts(container)
    return peak | sum(map(amounts, pod.spec["containers"].items()), sidecars)


def _millis(field: Field) -> int:
    """In thousandths, to which the server rounds an amount away from zero."""
    numerator, denominator = field.quantity().as_integer_ratio()
    whole, rest = divmod(numerator * 1000, denominator)
    return whole + 1 if rest and numerator > 0 else whole
