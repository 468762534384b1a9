"""NetworkPolicies."""

from pluginwatcher.lint.validation.addresses import cidr, parse_cidr
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    exactly_one,
    forbidden,
    in_range,
    one_of,
    required_one_of,
)
from pluginwatcher.lint.validation.names import named_port
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote


def network_policy(source: Field) -> Invalids:
    spec = source["spec"]
    yield from label_selector(spec["podSelector"])
    yield from at_most(spec["policyTypes"], 2)
    for type_ in spec["policyTypes"].items():
        yield from required_one_of(type_, "Ingress", "Egress")
    for direction, peers in (("ingress", "from"), ("egress", "to")):
        for rule in spec[direction].items():
            for port in rule["ports"].items():
                yield from _port(port)
            for peer in rule[peers].items():
                yield from _peer(peer)


def _port(port: Field) -> Invalids:
    yield from one_of(port["protocol"], "TCP", "UDP", "SCTP")
    if port["port"].type == "a number":
        yield from in_range(port["port"], 1, 65535)
        yield from in_range(port["endPort"], port["port"].integer(), 65535)
    else:
        yield from named_port(port["port"])
        yield from forbidden(port["endPort"], "unless port is a number")


def _peer(peer: Field) -> Invalids:
    yield from label_selector(peer["podSelector"])
    yield from label_selector(peer["namespaceSelector"])
    if block := peer["ipBlock"]:
        yield from _block(block)
        for key in ("podSelector", "namespaceSelector"):
            yield from forbidden(peer[key], "beside ipBlock", "write two peers")
    elif not (peer["podSelector"] and peer["namespaceSelector"]):
        yield from exactly_one(peer, "podSelector", "namespaceSelector", "ipBlock")


def _block(block: Field) -> Invalids:
    yield from cidr(block["cidr"], block["cidr"].text())
    whole = parse_cidr(block["cidr"].text())
    for item in block["except"].items():
        yield from cidr(item, item.text())
        if not (whole and (part := parse_cidr(item.text()))):
            continue
        if part.ip not in whole.network or part.network.prefixlen <= whole.network.prefixlen:
            problem = f"is {quote(item.text())}, which is not a part of {whole.network}"
            yield Invalid(item, problem, "Write a smaller range inside it.")
