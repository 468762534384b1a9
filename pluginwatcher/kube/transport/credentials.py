"""The client's credentials and CA, which are reloaded as files and exec plugins renew them."""

import base64
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field

from pluginwatcher.kube.transport.config import ClusterConfig, Source, User
from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.exec_plugin import ExecCredential, run_plugin
from pluginwatcher.kube.transport.tls import tls_context


@dataclass(frozen=True)
class Identity:
    """The credentials of one request. Requests share a connection only if `tls` is the same."""

    authorization: bytes = field(repr=False)
    tls: ssl.SSLContext | None


class Credentials:
    def __init__(self, cluster: ClusterConfig, user: User) -> None:
        self._cluster, self._user = cluster, user
        self._issued: ExecCredential | None = None
        self._is_refused = False
        self._tls_sources: object = None
        self._identity = Identity(b"", None)
        self.ca: Source | None = None
        """With its contents, as they were last read."""
        self._load()

    def reload(self) -> bool:
        """Read the files again, and say whether that changed anything."""
        before, user = self._identity, self._user
        sources = (self._cluster.ca, user.token, user.certificate, user.key)
        # A pipe, as from the shell's <(...), can be read only once.
        if all(os.path.isfile(file) for each in sources if each and (file := each.file)):
            # Halfway through a rotation a file is empty, or a key does not fit its certificate.
            with suppress(ConfigError, OSError):
                self._load()
        return self._identity != before

    async def current(self) -> Identity:
        """Runs the exec plugin first, if there is one and its credential is expired or refused."""
        plugin, issued = self._user.exec, self._issued
        if plugin and (issued is None or issued.is_expired or self._is_refused):
            issued = await run_plugin(plugin, self._cluster, self.ca)
            self._adopt(self.ca, issued.token, issued.client)
            self._issued, self._is_refused = issued, False
        return self._identity

    def refused(self, identity: Identity) -> None:
        """The server answered 401 to this identity, so the plugin must be asked for another."""
        if identity == self._identity:
            self._is_refused = True

    def _load(self) -> None:
        user, ca = self._user, self._cluster.ca and _with_contents(self._cluster.ca)
        if self._issued:
            self._adopt(ca, self._issued.token, self._issued.client)
        elif user.certificate and user.key:
            client = _with_contents(user.certificate), _with_contents(user.key)
            self._adopt(ca, user.token and _with_contents(user.token), client)
        else:
            self._adopt(ca, user.token and _with_contents(user.token), None)

    def _adopt(
        self, ca: Source | None, token: Source | None, client: tuple[Source, Source] | None
    ) -> None:
        """Start to use these credentials. If one of them is unusable, nothing changes."""
        authorization, tls = self._authorization(token), self._identity.tls
        if self._cluster.server.scheme == "https" and (ca, client) != self._tls_sources:
            tls = tls_context(ca, client, insecure=self._cluster.insecure)
        self.ca, self._tls_sources = ca, (ca, client)
        self._identity = Identity(authorization, tls)

    def _authorization(self, token: Source | None) -> bytes:
        if login := self._cluster.server.login or self._user.basic:
            return b"Basic " + base64.b64encode(":".join(login).encode())
        if token is None:
            return b""
        if not (text := token.data.strip()):
            raise ConfigError(f"{token.name} is empty")
        if not re.fullmatch(rb"[ -~]+", text):
            raise ConfigError(f"{token.name} has characters that no token may have")
        return b"Bearer " + text


def _with_contents(source: Source) -> Source:
    return Source(source.name, source.read())
