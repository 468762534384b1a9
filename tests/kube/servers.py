"""Servers on loopback that record what a client sends: a scripted API server, and proxies."""

import base64
import functools
import ipaddress
import json
import select
import socket
import socketserver
import ssl
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Certificate:
    """A key and its certificate, which has no key identifiers, like those of older clusters."""

    def __init__(self, name, issuer=None, hosts=(), is_ca=False, key=None):
        self.private_key = key or ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now, day = issuer or self, datetime.now(UTC), timedelta(1)
        builder = x509.CertificateBuilder(
            issuer.subject, self.subject, self.private_key.public_key(), 1, now - day, now + day
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        if hosts:
            names = [x509.DNSName(h) if isinstance(h, str) else x509.IPAddress(h) for h in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        signed = builder.sign(issuer.private_key, hashes.SHA256())
        self.pem = signed.public_bytes(serialization.Encoding.PEM).decode()
        self.key = self.key_as(serialization.NoEncryption())

    def key_as(self, encryption):
        form = serialization.PrivateFormat.TraditionalOpenSSL
        return self.private_key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


HOSTS = ["api.test", "other.test", *map(ipaddress.ip_address, ("127.0.0.1", "0.0.0.0", "fd00::1"))]
ROOT = Certificate("root", is_ca=True)
INTERMEDIATE = Certificate("intermediate", ROOT, is_ca=True)
SERVING = Certificate("server", INTERMEDIATE, HOSTS)
STRANGER = Certificate("stranger", is_ca=True)
ALICE, BOB = Certificate("alice", ROOT), Certificate("bob", ROOT)
CAROL = Certificate("carol", INTERMEDIATE)
SMALL = Certificate("small", ROOT, key=rsa.generate_private_key(65537, 1024))


def b64(text):
    return base64.b64encode(text.encode()).decode()


@functools.cache
def serving_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(SERVING.pem + INTERMEDIATE.pem + SERVING.key)
        file.flush()
        context.load_cert_chain(file.name)
    context.verify_mode = ssl.CERT_OPTIONAL
    context.load_verify_locations(cadata=ROOT.pem)
    context.sni_callback = lambda connection, name, _: setattr(connection, "sni", name)
    return context


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handler, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self._tls = self.server_address[1], tls
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def finish_request(self, request, address):
        with suppress(OSError):
            secured = self._tls and serving_context().wrap_socket(request, server_side=True)
            with secured or request as connection:
                super().finish_request(connection, address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    certificate: str | None
    sni: str | None
    time: float = field(default_factory=time.monotonic)


@dataclass
class Reply:
    code: int = 200
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def status(code, message="no", **headers):
    body = {"kind": "Status", "code": code, "message": message}
    return Reply(code, body, {name.replace("_", "-"): value for name, value in headers.items()})


class ApiServer(_Server):
    """Answers each request with `answer(seen)`, or not at all if that is None."""

    def __init__(self, tls=True):
        self.seen = []
        self.answer = lambda _: Reply()
        super().__init__(_ApiHandler, tls)

    def kubeconfig(self, folder, user=None, /, **cluster):
        cluster = {"server": f"https://127.0.0.1:{self.port}"} | cluster
        if "certificate-authority" not in cluster:
            cluster["certificate-authority-data"] = b64(ROOT.pem)
        path = folder / "kubeconfig"
        path.write_text(json.dumps(document(cluster, user or {"token": "SECRET"})))
        return path


def document(cluster, user):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }


class _ApiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        peer = isinstance(self.connection, ssl.SSLSocket) and self.connection.getpeercert()
        name, sni = (
            peer["subject"][0][0][1] if peer else None,
            getattr(self.connection, "sni", None),
        )
        seen = Seen(self.command, url.path, dict(parse_qsl(url.query)), self.headers, name, sni)
        self.server.seen.append(seen)
        if (reply := self.server.answer(seen)) is None:
            self.rfile.read()
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response_only(reply.code)
        for header in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Proxy(_Server):
    """Speaks CONNECT and SOCKS5. Whatever host is asked for, it connects to the one port."""

    def __init__(self, to_port, tls=False):
        self.to_port = to_port
        self.seen = []
        """For each connection: the protocol, the host and the login."""
        super().__init__(_ProxyHandler, tls)


class _ProxyHandler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        self.server.seen.append(self._socks() if self.rfile.read(1) == b"\5" else self._connect())
        with socket.create_connection(("127.0.0.1", self.server.to_port)) as upstream:
            other = {self.connection: upstream, upstream: self.connection}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (chunk := source.recv(65536)):
                        return
                    other[source].sendall(chunk)

    def _connect(self):
        first, *rest = [line.decode().split() for line in iter(self.rfile.readline, b"\r\n")]
        logins = (base64.b64decode(w[2]).decode() for w in rest if w[0] == "Proxy-Authorization:")
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return "connect", first[1].rpartition(":")[0], next(logins, None)

    def _socks(self):
        read, login = self.rfile.read, None

        def counted():
            return read(read(1)[0])

        if 2 in counted():
            self.wfile.write(b"\5\2")
            read(1)
            login = (counted() + b":" + counted()).decode()
            self.wfile.write(b"\1\0")
        else:
            self.wfile.write(b"\5\0")
        size = {1: 4, 4: 16}.get(read(4)[3])
        host = str(ipaddress.ip_address(read(size))) if size else counted().decode()
        read(2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return "socks5", host, login
