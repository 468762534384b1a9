"""A kubeconfig's current context as plain values, checked as client-go checks it.

Each field is used, refused by name, or named in a warning. docs/kubeconfig.md lists them.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote as percent_encode

from pluginwatcher.kube.transport.address import Address, parse_proxy, parse_server
from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.fields import Fields, Warn, read_file
from pluginwatcher.kube.transport.files import Entry, Files, Folder, Kubeconfig, locate
from pluginwatcher.kube.transport.kuberc import require_allowed
from pluginwatcher.model.text import quote

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")


@dataclass(frozen=True)
class Source:
    """A certificate, key or token, either embedded or in a file that may be replaced."""

    name: str
    """The field that gave it."""
    data: bytes = field(default=b"", repr=False)
    path: Path | None = None
    root: Path | None = None
    """The node's root directory, if the path is a node's."""

    @property
    def file(self) -> Path | None:
        """Our path to the file. It is found anew each time, as rotation may change a link."""
        return self.path and locate(self.path, self.root)

    def read(self) -> bytes:
        return read_file(file, self.name) if (file := self.file) else self.data


@dataclass(frozen=True, repr=False)
class Exec:
    api_version: str
    command: str
    args: tuple[str, ...]
    env: Mapping[str, str]
    install_hint: str
    interactive_mode: str
    provide_cluster_info: bool
    root: Path | None = None
    """The node's root directory, if the command is a node's."""


@dataclass(frozen=True, repr=False)
class ClusterConfig:
    server: Address
    ca: Source | None = None
    tls_server_name: str = ""
    insecure: bool = False
    proxy: Address | None = None
    exec_info: Mapping[str, object] = field(default_factory=dict)
    """What an exec plugin may be told about the cluster, apart from the CA."""
    context: str = ""
    disable_compression: bool = False


@dataclass(frozen=True, repr=False)
class User:
    token: Source | None = None
    basic: tuple[str, str] | None = None
    certificate: Source | None = None
    key: Source | None = None
    exec: Exec | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    """HTTP headers."""


def in_cluster() -> tuple[ClusterConfig, User]:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port and os.path.lexists(SERVICE_ACCOUNT / "token")):
        raise ConfigError("this is not a pod with a service account; use --kubeconfig")
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    ca = Source("the CA", path=SERVICE_ACCOUNT / "ca.crt")
    token = Source("the token", path=SERVICE_ACCOUNT / "token")
    return ClusterConfig(parse_server(url, "KUBERNETES_SERVICE_HOST"), ca), User(token)


def from_files(kubeconfig: Kubeconfig, warn: Warn) -> tuple[ClusterConfig, User]:
    files = Files(kubeconfig, warn)
    current = files.current_context()
    if not (context_name := kubeconfig.context or current):
        raise ConfigError("current-context is not set")
    if (context := files.entry("context", context_name)) is None:
        source = "--context" if kubeconfig.context else "current-context"
        raise ConfigError(f"{source} is {quote(context_name)}, which is not in contexts")
    cluster_name, user_name = context.fields.text("cluster"), context.fields.text("user")
    if (cluster_entry := files.entry("cluster", cluster_name)) is None:
        raise ConfigError(f"context.cluster is {quote(cluster_name)}, which is not in clusters")
    if (user_entry := files.entry("user", user_name)) is None:
        user_entry = Entry(Fields(None), context.folder)
        if user_name:
            missing = f"context.user is {quote(user_name)}, which is not in users"
            warn(f"{missing}: requests are anonymous")
    cluster = replace(_cluster(cluster_entry.fields, cluster_entry.folder), context=context_name)
    user = _user(user_entry.fields, user_entry.folder, warn)

    # Mark as read the fields that cannot affect us: the default namespace, and other programs'
    # extensions.
    context.fields.raw("namespace")
    files.warn_of_unread()
    for entry in (context, cluster_entry, user_entry):
        entry.fields.raw("extensions")
        entry.fields.warn_of_unread(warn)
    if cluster.server.scheme != "https":
        return _without_tls(cluster, user, warn)
    if user.exec and kubeconfig.kuberc:
        require_allowed(user.exec.command, kubeconfig.kuberc, warn)
    if cluster.server.login and (user.token or user.basic or user.exec):
        warn("the login in cluster.server is sent, in place of the user's token or password")
    return cluster, user


def _cluster(fields: Fields, folder: Folder) -> ClusterConfig:
    server, proxy = fields.text("server"), fields.text("proxy-url")
    ca = _file_or_data(fields, "certificate-authority", folder)
    name, insecure = fields.text("tls-server-name"), fields.get("insecure-skip-tls-verify", bool)
    if ca and insecure:
        raise ConfigError(f"{ca.name} and cluster.insecure-skip-tls-verify exclude each other")
    if not re.fullmatch(r"[\w.:-]*", name, re.ASCII):
        raise ConfigError("cluster.tls-server-name is not a host name")
    told = {
        "server": server,
        "tls-server-name": name,
        "insecure-skip-tls-verify": insecure,
        "proxy-url": proxy,
        "disable-compression": fields.get("disable-compression", bool),
    }
    extensions = {e.text("name"): e.raw("extension") for e in fields.mappings("extensions")}
    try:
        json.dumps(extension := extensions.get(_EXEC_EXTENSION))
    except (TypeError, ValueError, RecursionError):
        raise ConfigError(f"the extension {_EXEC_EXTENSION} cannot be written as JSON") from None
    return ClusterConfig(
        parse_server(server, "cluster.server"),
        ca,
        name,
        insecure,
        parse_proxy(proxy, "cluster.proxy-url") if proxy else None,
        {key: value for key, value in told.items() if value} | {"config": extension},
        disable_compression=bool(told["disable-compression"]),
    )


def _user(fields: Fields, folder: Folder, warn: Warn) -> User:
    token = _token(fields, folder, warn)
    username, password = fields.text("username"), fields.text("password")
    if token and (username or password):
        raise ConfigError(f"{token.name} and user.username or password exclude each other")
    if password and not username:
        warn("user.password is ignored without user.username")

    certificate = _file_or_data(fields, "client-certificate", folder)
    key = _file_or_data(fields, "client-key", folder)
    if certificate and not key:
        raise ConfigError(f"{certificate.name} needs user.client-key or client-key-data")
    if key and not certificate:
        warn(f"{key.name} is ignored without user.client-certificate or client-certificate-data")

    plugin, provider = fields.mapping("exec"), fields.mapping("auth-provider")
    if plugin and provider:
        raise ConfigError("user.exec and user.auth-provider exclude each other")
    exec_ = _exec(plugin, folder, warn) if plugin else None
    if exec_ and (token or username or certificate):
        warn("user.exec is not run, since the user also has a token, a username or a certificate")
        exec_ = None
    if provider and (token or username):
        warn("user.auth-provider is ignored, since the user also has a token or a username")
    elif provider:
        token = _oidc_token(provider, warn)
    basic = (username, password) if username else None
    return User(token, basic, certificate, certificate and key, exec_, _impersonation(fields))


def _token(fields: Fields, folder: Folder, warn: Warn) -> Source | None:
    token, file = fields.text("token"), fields.text("tokenFile")
    if file and token and not os.path.exists(locate(folder.beside(file), folder.root)):
        warn("user.tokenFile does not exist, so user.token is used")
    elif file:
        return Source("user.tokenFile", path=folder.beside(file), root=folder.root)
    return Source("user.token", token.encode()) if token else None


def _file_or_data(fields: Fields, key: str, folder: Folder) -> Source | None:
    name, file, data = fields.name_of(key), fields.text(key), fields.data(f"{key}-data")
    if file and data:
        raise ConfigError(f"{name} and {key}-data exclude each other")
    if file:
        return Source(name, path=folder.beside(file), root=folder.root)
    return Source(f"{name}-data", data) if data else None


def _exec(fields: Fields, folder: Folder, warn: Warn) -> Exec:
    version, command = fields.text("apiVersion"), fields.text("command")
    if version not in _EXEC_VERSIONS:
        raise ConfigError(f"user.exec.apiVersion must be {' or '.join(_EXEC_VERSIONS)}")
    if not command:
        raise ConfigError("user.exec.command is not set")
    mode = fields.text("interactiveMode") or "IfAvailable"
    if mode not in _INTERACTIVE_MODES:
        raise ConfigError(f"user.exec.interactiveMode must be {', '.join(_INTERACTIVE_MODES)}")
    variables = fields.mappings("env")
    env = {each.text("name"): each.text("value") for each in variables}
    if "" in env:
        raise ConfigError("each item of user.exec.env needs a name")
    plugin = Exec(
        version,
        str(folder.beside(command)) if "/" in command else command,
        fields.texts("args"),
        env,
        fields.text("installHint"),
        mode,
        fields.get("provideClusterInfo", bool),
        folder.root,
    )
    for each in (fields, *variables):
        each.warn_of_unread(warn)
    return plugin


def _oidc_token(provider: Fields, warn: Warn) -> Source:
    name, config = provider.text("name"), provider.mapping("config")
    if name != "oidc" or not (token := config.text("id-token")):
        raise ConfigError(
            f"user.auth-provider is {quote(name)}, but only oidc with an id-token is supported: "
            "use an exec plugin"
        )
    if config.text("refresh-token"):
        warn("user.auth-provider's refresh-token is ignored: the id-token lasts until it expires")
    return Source("user.auth-provider.config.id-token", token.encode())


def _impersonation(fields: Fields) -> tuple[tuple[str, str], ...]:
    user, uid, extra = fields.text("as"), fields.text("as-uid"), fields.mapping("as-user-extra")
    headers = [("as-uid", "Uid", uid)] if uid else []
    headers += [("as-groups", "Group", group) for group in fields.texts("as-groups")]
    for key in extra.unread():
        header = "Extra-" + percent_encode(str(key), safe="!#$&'*+^`|")
        headers += [("as-user-extra", header, value) for value in extra.texts(key)]
    if user:
        headers.insert(0, ("as", "User", user))
    for key, _, value in headers:
        if not user.strip():
            raise ConfigError(f"user.{key} needs a name in user.as")
        if re.search(r"[\0-\x08\n-\x1f\x7f]", value):
            raise ConfigError(f"user.{key} has a control character")
    return tuple((f"Impersonate-{header}", value.strip(" \t")) for _, header, value in headers)


def _without_tls(cluster: ClusterConfig, user: User, warn: Warn) -> tuple[ClusterConfig, User]:
    """Like kubectl, send no credentials in the clear."""
    names = [each.name for each in (cluster.ca, user.token, user.certificate, user.key) if each]
    others = {
        "cluster.tls-server-name": cluster.tls_server_name,
        "cluster.insecure-skip-tls-verify": cluster.insecure,
        "user.username": user.basic,
        "user.exec": user.exec,
    }
    if names := names + [name for name, value in others.items() if value]:
        ignored = ", ".join(names)
        warn(f"cluster.server does not start with https://, so pluginwatcher ignores {ignored}")
    plain = replace(cluster, ca=None, tls_server_name="", insecure=False)
    return plain, User(impersonation=user.impersonation)
