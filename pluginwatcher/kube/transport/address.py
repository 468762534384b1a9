"""The URLs of servers and proxies, and Go's rules for the proxy variables."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from pluginwatcher.kube.transport.errors import ConfigError

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str = ""
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def _bracketed_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    @property
    def authority(self) -> str:
        """As in a Host header."""
        return self._bracketed_host if self.port == _PORTS[self.scheme] else str(self)

    def __str__(self) -> str:
        return f"{self._bracketed_host}:{self.port}"


def parse_server(url: str, name: str) -> Address:
    if not url:
        raise ConfigError(f"{name} is not set")
    # kubectl takes HOST:PORT for plain HTTP, whatever TLS fields stand beside it.
    is_bare = re.fullmatch(r"[^/]+:\d+/?", url)
    return _parse(f"http://{url}" if is_bare else url, name, ("https", "http"))


def parse_proxy(url: str, name: str) -> Address:
    return _parse(url, name, tuple(_PORTS))


def _parse(url: str, name: str, schemes: tuple[str, ...]) -> Address:
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme in schemes and re.fullmatch(r"[\w.:%-]+", host):
            login = unquote(parts.username or ""), unquote(parts.password or "")
            path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
            port = parts.port or _PORTS[parts.scheme]
            return Address(parts.scheme, host, port, path, login if any(login) else None)
    except ValueError:
        pass
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    raise ConfigError(f"{name} is not a URL that starts with {starts}")


def proxy_from(environ: Mapping[str, str], server: Address) -> Address | None:
    """The proxy that kubectl would use. It never reads ALL_PROXY, and never proxies loopback."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    name = f"{server.scheme.upper()}_PROXY"
    exemptions = ["localhost", "127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
    if not (url := variable(name)) or any(_covers(each.strip(), server) for each in exemptions):
        return None
    return parse_proxy(url if "://" in url else f"http://{url}", name)


def _covers(entry: str, server: Address) -> bool:
    """Whether an entry of NO_PROXY, which is `*`, a network, an address or a domain, applies."""
    if entry == "*":
        return True
    if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", entry):
        entry = with_port[1] or with_port[2]
        if int(with_port[3]) != server.port:
            return False
    try:
        address = ipaddress.ip_address(server.host)
    except ValueError:
        domain = entry.removeprefix("*") if entry.startswith("*.") else entry
        # With a leading dot it matches only the names under the domain.
        suffix = domain if domain.startswith(".") else f".{domain}"
        return bool(domain) and (server.host == domain or server.host.endswith(suffix))
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False
