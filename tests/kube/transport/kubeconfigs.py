"""A table of kubeconfigs, each with what the server must see of it, or why it is refused.

test_config.py runs the table through our client, and tests/e2e/test_kubeconfig.py through kubectl.
Every secret has the word SECRET in it. In any text, @NAME@ stands for a port or the file's folder.
"""

import json
from dataclasses import dataclass, field

import yaml
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from tests.kube.servers import ALICE, BOB, CAROL, INTERMEDIATE, ROOT, SERVING, SMALL, STRANGER, b64

V1, V1BETA1 = (f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1"))
CA, CA_DATA = "certificate-authority", "certificate-authority-data"
TOKEN = {"token": "SECRET"}
BEARER = {"Authorization": ["Bearer SECRET"]}
REMOTE = {"server": "https://api.test:@PORT@"}
# It leads to this machine, but is no loopback address, so the proxy variables apply to it.
UNSPECIFIED = {"server": "https://0.0.0.0:@PORT@"}


@dataclass
class Case:
    cluster: dict = field(default_factory=dict)
    """Laid over a cluster that works. `...` removes a field."""
    user: dict | None = field(default_factory=lambda: TOKEN)
    top: dict = field(default_factory=dict)
    unused: dict = field(default_factory=dict)
    """Entries to add to the lists of clusters, users and contexts."""
    write: object = yaml.safe_dump
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    sees: dict = field(default_factory=lambda: BEARER)
    refused: str = ""
    warned: str = ""
    kubectl_differs: bool = False
    """kubectl refuses what we take, or takes what we refuse."""


def without_removed(fields):
    return {key: value for key, value in fields.items() if value is not ...}


def embedded(who):
    return {"client-certificate-data": b64(who.pem), "client-key-data": b64(who.key)}


def printing(version=V1, **status):
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})


def plugin(script="", **fields):
    script = script or f"echo '{printing(token='SECRET')}'"
    usual = {"apiVersion": V1, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    return {"exec": without_removed(usual | fields)}


def prints(output, **fields):
    return plugin(command="printf", args=["%s", output], **fields)


def telling(version, **fields):
    """A plugin that leaves its KUBERNETES_EXEC_INFO in a file."""
    reply = printing(version, token="SECRET")
    script = f"""printf %s "$KUBERNETES_EXEC_INFO" >@DIR@/info; echo '{reply}'"""
    return plugin(script, apiVersion=version, **fields)


def told(version, **spec):
    info = {"kind": "ExecCredential", "apiVersion": version, "spec": {"interactive": False, **spec}}
    return BEARER | {"info": info}


def via(protocol, host="api.test", login=None):
    return BEARER | {"proxy": (protocol, host, login)} | ({"sni": host} if ".test" in host else {})


def edited(old, new):
    return lambda document: yaml.safe_dump(document).replace(old, new)


def ending(text):
    return lambda document: yaml.safe_dump(document) + text


FILE = {
    "plain": Case(),
    "JSON with tabs": Case(write=lambda document: json.dumps(document, indent="\t")),
    "a BOM and CRLF": Case(write=lambda d: "\ufeff" + yaml.safe_dump(d, line_break="\r\n")),
    "UTF-16": Case(write=lambda document: yaml.safe_dump(document).encode("utf-16")),
    "a closing ---": Case(write=ending("---\n")),
    "a second document": Case(write=ending("---\nusers: []\n"), warned="after the first"),
    "a merge key": Case(write=edited("token: SECRET", "<<: {token: SECRET}")),
    "a merge after a key": Case(
        write=edited("token: SECRET", "token: old\n    <<: {token: SECRET}")
    ),
    "a date as a name": Case(write=edited("here", "2024-01-31")),
    "a key given twice": Case(
        write=edited("token:", "token: old\n    token:"), warned="is given again at line"
    ),
    "no apiVersion or kind": Case(top={"apiVersion": ..., "kind": ...}),
    "another kind": Case(top={"kind": "Secret"}, refused="kind must be Config"),
    "other programs' settings": Case(
        {"extensions": [{"name": "a", "extension": {"last-update": "Mon"}}]},
        top={"preferences": {"colors": True}, "extensions": [{"name": "a", "extension": {}}]},
        write=edited("cluster: k\n", "cluster: k\n    namespace: apps\n"),
    ),
    "empty unused entries": Case(
        unused={
            "users": [{"name": "a", "user": None}, {"name": "b"}],
            "contexts": [{"name": "a", "context": {}}],
            "clusters": [{"name": "a", "cluster": None}],
        }
    ),
    "broken unused entries": Case(
        unused={"users": [{"name": "a", "user": {"tokenFile": "none", "exec": {}}}]}
    ),
    "empty and null fields": Case(
        {CA: "", "proxy-url": "", "tls-server-name": None, "insecure-skip-tls-verify": None},
        TOKEN | {"as": "", "as-groups": [], "exec": None, "client-key-data": "", "tokenFile": None},
    ),
    "a misspelt field": Case(user=TOKEN | {"as_user": "a"}, warned='"user.as_user" is not a'),
    "a field beside its entry": Case(
        write=edited("- name: u\n", "- name: u\n  as: viewer\n"), warned='"users[0].as" is not a'
    ),
    "a name given twice": Case(unused={"users": [{"name": "u"}]}, refused='"u" more than once'),
    "no current context": Case(top={"current-context": ""}, refused="current-context is not set"),
    "a lost context": Case(top={"current-context": "x"}, refused='"x", which is not in contexts'),
    "a lost cluster": Case(top={"clusters": None}, refused='"k", which is not in clusters'),
    "a lost user": Case(
        {"server": "http://127.0.0.1:@PLAIN@", CA_DATA: ...},
        top={"users": None},
        sees={},
        warned='"u", which is not in users',
    ),
    "a number for a string": Case(user={"token": 1234}, refused="user.token must be a string"),
    "a string for a list": Case(
        user=TOKEN | {"as": "a", "as-groups": "b"}, refused="user.as-groups must be a list"
    ),
    "not YAML": Case(write=ending('token: "SECRET'), refused="not valid YAML at line"),
}

SERVER = {
    "a path prefix": Case(
        {"server": "https://127.0.0.1:@PORT@/k8s/clusters/c-1/"},
        sees=BEARER | {"prefix": "/k8s/clusters/c-1"},
    ),
    "plain HTTP": Case({"server": "http://127.0.0.1:@PLAIN@"}, sees={}, warned="user.token"),
    "no scheme": Case(
        {"server": "127.0.0.1:@PLAIN@"},
        TOKEN | {"as": "a"},
        sees={"Impersonate-User": ["a"]},
        warned="does not start with https://",
    ),
    "no server": Case({"server": ...}, refused="cluster.server is not set"),
    "a bad port": Case({"server": "https://u:SECRET@a:b"}, refused="cluster.server is not a URL"),
    "a login in the URL": Case(
        {"server": "https://me:SECRET@127.0.0.1:@PORT@"},
        sees={"Authorization": [f"Basic {b64('me:SECRET')}"]},
        warned="the login in cluster.server",
    ),
    "no compression": Case({"disable-compression": True}),
}

TLS = {
    "a relative CA": Case({CA_DATA: ..., CA: "pki/ca.crt"}, files={"pki/ca.crt": ROOT.pem}),
    "a bundle with comments": Case({CA_DATA: b64(f"# Főtanúsítvány\n{STRANGER.pem}x\n{ROOT.pem}")}),
    "base64 on several lines": Case({CA_DATA: "\n".join(b64(ROOT.pem).partition("J"))}),
    "an intermediate CA": Case({CA_DATA: b64(INTERMEDIATE.pem)}),
    "the server's own certificate": Case({CA_DATA: b64(SERVING.pem)}),
    "the system's CAs": Case(
        {CA_DATA: ...}, files={"roots": ROOT.pem}, env={"SSL_CERT_FILE": "@DIR@/roots"}
    ),
    "another CA": Case(
        {CA_DATA: b64(STRANGER.pem)},
        files={"roots": ROOT.pem},
        env={"SSL_CERT_FILE": "@DIR@/roots"},
        refused="CERTIFICATE_VERIFY_FAILED",
    ),
    "a missing CA": Case({CA_DATA: ..., CA: "none"}, refused=f"cannot read cluster.{CA} "),
    "a CA twice": Case({CA: "ca"}, files={"ca": ROOT.pem}, refused="exclude each other"),
    "a CA that is no base64": Case({CA_DATA: "LS0té"}, refused=f"{CA_DATA} is not valid base64"),
    "a CA that is no PEM": Case({CA_DATA: b64("x")}, refused=f"{CA_DATA} is not a list of PEM"),
    "insecure": Case({CA_DATA: ..., "insecure-skip-tls-verify": True}),
    "insecure with a CA": Case({"insecure-skip-tls-verify": True}, refused="exclude each other"),
    "insecure as a string": Case(
        {CA_DATA: ..., "insecure-skip-tls-verify": "false"}, refused="must be true or false"
    ),
    "a server name": Case({"tls-server-name": "api.test"}, sees=BEARER | {"sni": "api.test"}),
    "a server name with a final dot": Case(
        {"tls-server-name": "api.test."}, sees=BEARER | {"sni": "api.test"}
    ),
    "a wrong server name": Case({"tls-server-name": "x.test"}, refused="not valid for 'x.test'"),
}

USER = {
    "an embedded certificate": Case(user=embedded(ALICE), sees={"certificate": "alice"}),
    "a small RSA key": Case(user=embedded(SMALL), sees={"certificate": "small"}),
    "a certificate and a token": Case(
        user=embedded(ALICE) | TOKEN, sees=BEARER | {"certificate": "alice"}
    ),
    "one file, as a kubelet has": Case(
        user={"client-certificate": "current.pem", "client-key": "@DIR@/current.pem"},
        files={"current.pem": ALICE.pem + ALICE.key},
        sees={"certificate": "alice"},
    ),
    "a chain in a file, and an embedded key": Case(
        user={"client-certificate": "chain", "client-key-data": b64(CAROL.key)},
        files={"chain": CAROL.pem + INTERMEDIATE.pem},
        sees={"certificate": "carol"},
    ),
    "no key": Case(user={"client-certificate-data": b64(BOB.pem)}, refused="needs user.client-key"),
    "only a key": Case(user=TOKEN | {"client-key-data": b64(BOB.key)}, warned="client-key-data"),
    "another's key": Case(
        user=embedded(ALICE) | {"client-key-data": b64(BOB.key)}, refused="its own unencrypted key"
    ),
    "an encrypted key": Case(
        user=embedded(BOB) | {"client-key-data": b64(BOB.key_as(BestAvailableEncryption(b"x")))},
        refused="its own unencrypted key",
    ),
    "a key in place of its path": Case(
        user={"client-certificate-data": b64(BOB.pem), "client-key": "SECRET" * 20},
        refused="cannot read user.client-key:",
    ),
    "a token file": Case(user={"tokenFile": "token"}, files={"token": "SECRET\n"}),
    "a token and a token file": Case(
        user={"token": "old", "tokenFile": "token"}, files={"token": "SECRET"}
    ),
    "a token and a missing token file": Case(
        user=TOKEN | {"tokenFile": "none"}, warned="user.tokenFile"
    ),
    "a missing token file": Case(user={"tokenFile": "none"}, refused="cannot read user.tokenFile"),
    "an empty token file": Case(user={"tokenFile": "t"}, files={"t": ""}, refused="is empty"),
    "a token on two lines": Case(user={"token": "SECRET\nx"}, refused="user.token has characters"),
    "a token that ends a line": Case(user={"token": "SECRET\n"}, kubectl_differs=True),
    "a password": Case(
        user={"username": "zoë", "password": "SECRET"},
        sees={"Authorization": [f"Basic {b64('zoë:SECRET')}"]},
    ),
    "a password and a token": Case(user=TOKEN | {"username": "a"}, refused="exclude each other"),
    "impersonation": Case(
        user=TOKEN
        | {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b c"]}
        | {"as-user-extra": {"example.com/scope%": ["x", "z"]}},
        sees=BEARER
        | {"Impersonate-User": ["zoë"], "Impersonate-Uid": ["7"], "Impersonate-Group": ["a", "b c"]}
        | {"Impersonate-Extra-Example.Com%2Fscope%25": ["x", "z"]},
    ),
    "groups of nobody": Case(user=TOKEN | {"as-groups": ["a"]}, refused="as-groups needs a name"),
    "a name on two lines": Case(user=TOKEN | {"as": "a\nb"}, refused="user.as has a control"),
    "the gcp provider": Case(user={"auth-provider": {"name": "gcp"}}, refused="user.auth-provider"),
}
_ID_TOKEN = f"e30.{b64(json.dumps({'exp': 9999999999})).rstrip('=')}.SECRET"
_OIDC = {"idp-issuer-url": "https://127.0.0.1:@PORT@", "client-id": "a", "refresh-token": "SECRET"}
USER["the oidc provider"] = Case(
    user={"auth-provider": {"name": "oidc", "config": _OIDC | {"id-token": _ID_TOKEN}}},
    sees={"Authorization": [f"Bearer {_ID_TOKEN}"]},
    warned="refresh-token",
)

EXEC = {
    "as aws writes it": Case(
        user=telling(V1BETA1, env=None, interactiveMode=..., provideClusterInfo=False),
        sees=told(V1BETA1),
    ),
    "as gcloud writes it": Case(
        user=telling(V1BETA1, interactiveMode=..., installHint="Get it", provideClusterInfo=True),
        sees=told(
            V1BETA1,
            cluster={"server": "https://127.0.0.1:@PORT@", CA_DATA: b64(ROOT.pem), "config": None},
        ),
    ),
    "all of the cluster's information": Case(
        {CA_DATA: ..., CA: "ca", "tls-server-name": "api.test", "disable-compression": True}
        | {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": [1]}}]},
        telling(V1, interactiveMode="IfAvailable", provideClusterInfo=True),
        files={"ca": ROOT.pem},
        sees={"sni": "api.test"}
        | told(
            V1,
            cluster={"server": "https://127.0.0.1:@PORT@", CA_DATA: b64(ROOT.pem)}
            | {"tls-server-name": "api.test", "disable-compression": True, "config": {"a": [1]}},
        ),
    ),
    "its environment": Case(
        user=plugin(
            f"""printf '{printing(token="%s")}' "$A$B$C" """,
            env=[
                {"name": n, "value": v} for n, v in (("B", "RET"), ("C", None), ("PATH", "/none"))
            ],
        ),
        env={"A": "SEC", "B": "x", "C": "y"},
    ),
    "a relative command": Case(
        user=plugin(command="./bin/login", args=None),
        files={"bin/login": f"#!/bin/sh\necho '{printing(token='SECRET')}'"},
    ),
    "an issued certificate": Case(
        user=prints(printing(clientCertificateData=BOB.pem, clientKeyData=BOB.key)),
        sees={"certificate": "bob"},
    ),
    "an expiry in nanoseconds": Case(
        user=prints(printing(token="SECRET", expirationTimestamp="2999-01-01T00:00:00.123456789Z"))
    ),
    "a plugin and a token": Case(user=TOKEN | plugin("exit 1"), warned="user.exec is not run"),
    "a plugin and a certificate": Case(
        user=embedded(BOB) | plugin(), sees={"certificate": "bob"}, warned="user.exec is not run"
    ),
    "v1 with no interactiveMode": Case(user=plugin(interactiveMode=...), kubectl_differs=True),
    "a reply with no kind": Case(user=prints(json.dumps({"status": TOKEN})), kubectl_differs=True),
    "v1alpha1": Case(
        user=plugin(apiVersion="client.authentication.k8s.io/v1alpha1"), refused="exec.apiVersion"
    ),
    "no terminal": Case(user=plugin(interactiveMode="Always"), refused="interactiveMode is Always"),
    "not installed": Case(
        user=plugin(command="no-such-login", installHint="Get it\nfrom us"),
        refused='"no-such-login" failed: it is not installed. Get it from us',
    ),
    "not executable": Case(
        user=plugin(command="./a"), files={"a": ""}, refused="Permission denied"
    ),
    "a failure": Case(user=plugin("echo SECRET; echo SECRET >&2; exit 3"), refused="exit status 3"),
    "no JSON": Case(user=prints("SECRET"), refused="did not print an ExecCredential"),
    "another version": Case(user=prints(printing(V1BETA1, **TOKEN)), refused="the apiVersion that"),
    "a key alone": Case(user=prints(printing(clientKeyData="SECRET")), refused="needs a token, or"),
    "a bad expiry": Case(
        user=prints(printing(**TOKEN, expirationTimestamp="soon")), refused="expirationTimestamp"
    ),
}

_HTTP, _SOCKS = "http://127.0.0.1:@PROXY@", "socks5://127.0.0.1:@PROXY@"
PROXIES = {
    "an HTTP proxy": Case({"proxy-url": _HTTP}, sees=via("connect", "127.0.0.1")),
    "an HTTPS proxy": Case(
        REMOTE | {"proxy-url": "https://127.0.0.1:@TLS_PROXY@"}, sees=via("connect")
    ),
    "a proxy's login": Case(
        REMOTE | {"proxy-url": "http://me:SECRET%2F@127.0.0.1:@PROXY@"},
        sees=via("connect", login="me:SECRET/"),
    ),
    "a SOCKS proxy": Case(
        REMOTE | {"proxy-url": "socks5://me:SECRET@127.0.0.1:@PROXY@"},
        sees=via("socks5", login="me:SECRET"),
    ),
    "a proxy and a server name": Case(
        REMOTE | {"proxy-url": _HTTP, "tls-server-name": "other.test"},
        sees=via("connect") | {"sni": "other.test"},
    ),
    "a proxy to IPv6": Case(
        {"server": "https://[fd00::1]:@PORT@", "proxy-url": _HTTP}, sees=via("connect", "[fd00::1]")
    ),
    "SOCKS to IPv6": Case(
        {"server": "https://[fd00::1]:@PORT@", "proxy-url": _SOCKS}, sees=via("socks5", "fd00::1")
    ),
    "an FTP proxy": Case({"proxy-url": "ftp://me:SECRET@a"}, refused="cluster.proxy-url is not"),
    "proxy-url before the variables": Case(
        REMOTE | {"proxy-url": _SOCKS},
        env={"HTTPS_PROXY": _HTTP, "NO_PROXY": "*"},
        sees=via("socks5"),
    ),
    "HTTPS_PROXY": Case(
        REMOTE, env={"HTTPS_PROXY": _SOCKS, "https_proxy": _HTTP}, sees=via("socks5")
    ),
    "https_proxy": Case(REMOTE, env={"https_proxy": "127.0.0.1:@PROXY@"}, sees=via("connect")),
    "other variables": Case(UNSPECIFIED, env={"ALL_PROXY": _SOCKS, "HTTP_PROXY": _HTTP}),
    "loopback": Case(env={"HTTPS_PROXY": _HTTP}),
    **{
        f"NO_PROXY={entries}": Case(UNSPECIFIED, env={"HTTPS_PROXY": _SOCKS, "no_proxy": entries})
        for entries in ("*", "a, 0.0.0.0", "0.0.0.0/8", "0.0.0.0:@PORT@")
    },
    "NO_PROXY for others": Case(
        REMOTE,
        env={"HTTPS_PROXY": _HTTP, "NO_PROXY": "pi.test,.api.test,api.test:1,,10.0.0.0/8"},
        sees=via("connect"),
    ),
}

CASES = FILE | SERVER | TLS | USER | EXEC | PROXIES
