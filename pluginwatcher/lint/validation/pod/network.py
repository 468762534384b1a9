"""A pod's ports, host names and DNS."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.addresses import ip
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    forbidden,
    in_range,
    is_empty,
    one_of,
    only_in,
    required,
    required_in_range,
    unique,
)
from pluginwatcher.lint.validation.names import DNS_LABEL, DNS_SUBDOMAIN, PORT_NAME, Form, matching
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.manifest.fields import Field

MAX_PORT = 65535
MAX_SEARCH_CHARACTERS = 2048

_RELAXED_PART = "_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_SEARCH = Form(
    "a search domain",
    'at most 253 lower-case letters, digits, "-", "_" and "."',
    matching(rf"\.|(?=.{{1,253}}\.?$){_RELAXED_PART}(\.{_RELAXED_PART})*\.?"),
)


def network(pod: Pod) -> Invalids:
    spec = pod.spec
    yield from _ports(pod)
    yield from _dns(spec["dnsPolicy"], spec["dnsConfig"])
    # A StatefulSet's controller overwrites these two.
    if pod.source.document["kind"].text() != "StatefulSet":
        yield from DNS_LABEL.optional(spec["hostname"])
        yield from DNS_LABEL.optional(spec["subdomain"])
    if spec["hostnameOverride"]:
        yield from only_in(gates.HOSTNAME_OVERRIDE, _hostname_override(spec))
    for alias in spec["hostAliases"].items():
        yield from ip(alias["ip"])
        yield from DNS_SUBDOMAIN.items(alias["hostnames"])


def _ports(pod: Pod) -> Invalids:
    for container in pod.containers:
        ports = container["ports"].items()
        yield from unique(port["name"] for port in ports)
        for port in ports:
            yield from PORT_NAME.optional(port["name"])
            yield from required_in_range(port["containerPort"], 1, MAX_PORT)
            yield from in_range(port["hostPort"], 0, MAX_PORT)
            yield from one_of(port["protocol"], "", "TCP", "UDP", "SCTP")
    is_on_host = pod.spec["hostNetwork"].boolean()
    together = [port for each in pod.spec["containers"].items() for port in each["ports"].items()]
    for ports in (
        together,
        *(each["ports"].items() for each in pod.spec["initContainers"].items()),
    ):
        yield from _host_port_conflicts(ports, is_on_host)
    for port in together if is_on_host else ():
        if port["hostPort"].integer() not in (0, number := port["containerPort"].integer()):
            problem = "must be the same as containerPort with hostNetwork"
            yield Invalid(port["hostPort"], problem, f"Write {number}, or remove hostPort.")


def _host_port_conflicts(ports: list[Field], is_on_host: bool) -> Invalids:
    """On the host's network, a Pod's hostPort defaults to its containerPort."""
    first: dict[tuple[int, str, str], Field] = {}
    for port in ports:
        field = port["hostPort"]
        if is_on_host and not field.integer():
            field = port["containerPort"]
        number = field.integer()
        other = first.setdefault(
            (number, port["protocol"].text("TCP"), port["hostIP"].text()), field
        )
        if number and other is not field:
            yield Invalid(
                field,
                f"takes the node's port {number}, as {other.where} does",
                "Give one of the two another port.",
                is_only_in_pod="containerPort" in (field.key, other.key),
            )


def _dns(policy: Field, config: Field) -> Invalids:
    yield from one_of(policy, "", "ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
    if policy.text() == "None" and is_empty(config["nameservers"]):
        fix = "List a server in dnsConfig.nameservers, or write ClusterFirst."
        yield Invalid(policy, "is None, but the pod has no name server of its own", fix)
    yield from at_most(config["nameservers"], 3)
    for server in config["nameservers"].items():
        yield from ip(server)
    searches = config["searches"]
    yield from at_most(searches, 32)
    if len(" ".join(searches.texts())) > MAX_SEARCH_CHARACTERS:
        problem = f"has more than {MAX_SEARCH_CHARACTERS} characters in all"
        yield Invalid(searches, problem, "List fewer domains.")
    for search in searches.items():
        if _SEARCH.fits(domain := search.text()):
            strict = gates.without(gates.RELAXED_DNS_SEARCH_VALIDATION)
            yield from only_in(strict, DNS_SUBDOMAIN.part(search, domain.removesuffix("."), "is"))
        else:
            yield from _SEARCH.part(search, domain, "is")
    for option in config["options"].items():
        yield from required(option["name"])


def _hostname_override(spec: Field) -> Invalids:
    name = spec["hostnameOverride"]
    yield from DNS_SUBDOMAIN(name)
    yield from at_most(name, 64)
    for key in ("hostNetwork", "setHostnameAsFQDN"):
        if spec[key].boolean():
            yield from forbidden(name, f"with {key}")
