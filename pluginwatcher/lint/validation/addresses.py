"""IP addresses and CIDRs. Since 1.36, the server refuses the spellings that are ambiguous."""

import re
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_interface

from pluginwatcher.lint.validation.invalid import Invalid, Invalids, since
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

Interface = IPv4Interface | IPv6Interface


def parse_cidr(text: str) -> Interface | None:
    """The numbers of an IPv4 address may have leading zeros, and are still decimal."""
    if not re.fullmatch(r"[0-9a-fA-F:.]{1,100}/[0-9]{1,100}", text):
        return None
    try:
        return ip_interface(_without_zeros(text))
    except ValueError:
        return None


def parse_ip(text: str) -> IPv4Address | IPv6Address | None:
    parsed = parse_cidr(f"{text}/0")
    return parsed.ip if parsed else None


def ip(field: Field) -> Invalids:
    text = field.text()
    if (parsed := parse_ip(text)) is None:
        problem = f"is {quote(text)}, which is not an IP address"
        yield Invalid(field, problem, "Write one such as 192.0.2.1 or 2001:db8::1.")
    elif (mapped := getattr(parsed, "ipv4_mapped", None)) or _without_zeros(text) != text:
        yield _ambiguous(field, mapped or parsed)


def cidr(field: Field, text: str) -> Invalids:
    if (parsed := parse_cidr(text)) is None:
        problem = f"is {quote(text)}, which is not a CIDR"
        yield Invalid(field, problem, "Write one such as 192.0.2.0/24 or 2001:db8::/64.")
    elif parsed.ip != parsed.network.network_address or _without_zeros(text) != text:
        yield _ambiguous(field, parsed.network)


def _ambiguous(field: Field, plainly: object) -> Invalid:
    problem = f"is {quote(field.text())}, which programs read in different ways"
    return Invalid(field, problem, f"Write {plainly}.", since("1.36"))


def _without_zeros(text: str) -> str:
    return re.sub(r"(?<![0-9a-fA-F])0+(?=[0-9]+\.)|(?<=[./])0+(?=[0-9])", "", text)
