"""Services. The cluster's own ranges of addresses and node ports are not known here."""

from collections.abc import Iterable

from pluginwatcher.lint.validation.addresses import cidr, ip, parse_ip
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
    required,
    required_one_of,
    unique,
)
from pluginwatcher.lint.validation.metadata import labels
from pluginwatcher.lint.validation.names import (
    DNS_1035_LABEL,
    DNS_LABEL,
    DNS_SUBDOMAIN,
    QUALIFIED_NAME,
    named_port,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

_TYPES = ("ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
_SAME = ("PreferSameZone", "PreferSameNode")


def service(source: Field) -> Invalids:
    spec, name = source["spec"], source["metadata"]["name"]
    if DNS_LABEL.fits(name.text()):
        yield from only_in(before("1.36"), DNS_1035_LABEL(name))
    yield from labels(spec["selector"])
    yield from one_of(spec["sessionAffinity"], "ClientIP", "None", "")
    if spec["sessionAffinity"].text() == "ClientIP":
        yield from in_range(spec["sessionAffinityConfig"]["clientIP"]["timeoutSeconds"], 1, 86400)
    yield from one_of(spec["internalTrafficPolicy"], "Cluster", "Local")
    yield from one_of(spec["trafficDistribution"], "PreferClose", *_SAME)
    if spec["trafficDistribution"].text() in _SAME:
        yield from only_in(before("1.34"), one_of(spec["trafficDistribution"], "PreferClose"))
    yield from _external_ips(spec["externalIPs"])
    yield from one_of(spec["type"], *_TYPES, "")
    if (type_ := spec["type"].text("ClusterIP")) in _TYPES:
        yield from _ports(spec, type_)
        yield from _external_name(spec) if type_ == "ExternalName" else _cluster_ips(spec, type_)
        yield from _external_traffic(spec, type_)
        yield from _load_balancer(spec, type_)


def _ports(spec: Field, type_: str) -> Invalids:
    ports = spec["ports"].items()
    if type_ != "ExternalName" and spec["clusterIP"].text() != "None":
        yield from required(spec["ports"], "[{port: 80}]")
    yield from unique(port["name"] for port in ports)
    for port in ports:
        yield from (DNS_LABEL.required if len(ports) > 1 else DNS_LABEL.optional)(port["name"])
        yield from required(port["port"], "80")
        yield from in_range(port["port"], 1, 65535)
        yield from one_of(port["protocol"], "TCP", "UDP", "SCTP", "")
        yield from QUALIFIED_NAME(port["appProtocol"])
        if (target := port["targetPort"]).type == "a string":
            yield from named_port(target) if target.text() else ()
        elif target.integer():
            yield from in_range(target, 1, 65535)
        if port["nodePort"].integer() and type_ == "ClusterIP":
            yield from forbidden(port["nodePort"], "with the type ClusterIP", "write NodePort")
    yield from _distinct(ports, "port")
    yield from _distinct(ports, "nodePort")


def _distinct(ports: Iterable[Field], key: str) -> Invalids:
    earlier = set()
    for port in ports:
        number, protocol = port[key].integer(), port["protocol"].text("TCP")
        if number and (number, protocol) in earlier:
            problem = f"repeats {number}, with the same protocol"
            yield Invalid(port[key], problem, "Change one of the two, or remove it.")
        earlier.add((number, protocol))


def _external_name(spec: Field) -> Invalids:
    for key in ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"):
        yield from forbidden(spec[key], "with the type ExternalName")
    name = spec["externalName"]
    yield from required(name, "db.example.com")
    if not is_empty(name):
        yield from DNS_SUBDOMAIN.part(name, name.text().removesuffix("."), "is")


def _cluster_ips(spec: Field, type_: str) -> Invalids:
    first, listed, families = spec["clusterIP"], spec["clusterIPs"], spec["ipFamilies"]
    yield from one_of(spec["ipFamilyPolicy"], "SingleStack", "PreferDualStack", "RequireDualStack")
    yield from unique(families.items())
    for family in families.items():
        yield from required_one_of(family, "IPv4", "IPv6")
    if first.text() == "None":
        yield from at_most(listed, 1)
        if type_ != "ClusterIP":
            yield Invalid(first, f"is None, which the type {type_} does not allow", "Remove it.")
    elif not is_empty(first):
        yield from at_most(listed, 2)
        for each in (first, *listed.items()[1:]):
            yield from ip(each)
    if not is_empty(listed) and (is_empty(first) or listed.texts()[0] != first.text()):
        yield Invalid(listed, "does not start with clusterIP", "Set clusterIP to its first item.")
    if spec["ipFamilyPolicy"].text("SingleStack") == "SingleStack":
        for second in (*listed.items()[1:2], *families.items()[1:2]):
            fix = "Set ipFamilyPolicy to PreferDualStack, or remove it."
            yield Invalid(second, "is one too many for a single stack", fix)


def _external_ips(field: Field) -> Invalids:
    for item in field.items():
        yield from ip(item)
        parsed = parse_ip(item.text())
        if parsed and (parsed.is_unspecified or parsed.is_loopback or parsed.is_link_local):
            problem = f"is {quote(item.text())}, which no other machine can reach"
            yield Invalid(item, problem, "Write an address that is routed to a node.")


def _external_traffic(spec: Field, type_: str) -> Invalids:
    policy = spec["externalTrafficPolicy"]
    if type_ in ("NodePort", "LoadBalancer") or (
        type_ == "ClusterIP" and spec["externalIPs"].items()
    ):
        yield from one_of(policy, "Cluster", "Local", "")
    else:
        yield from forbidden(policy, "in a Service that is not reached from outside")
    if (port := spec["healthCheckNodePort"]).integer():
        yield from in_range(port, 1, 65535)
        if (type_, policy.text()) != ("LoadBalancer", "Local"):
            yield from forbidden(port, "without the type LoadBalancer and the policy Local")


def _load_balancer(spec: Field, type_: str) -> Invalids:
    if type_ != "LoadBalancer":
        for key in (
            "loadBalancerSourceRanges",
            "loadBalancerClass",
            "allocateLoadBalancerNodePorts",
        ):
            yield from forbidden(spec[key], f"with the type {type_}", "write LoadBalancer")
        return
    yield from QUALIFIED_NAME(spec["loadBalancerClass"])
    for item in spec["loadBalancerSourceRanges"].items():
        yield from cidr(item, item.text().strip())
