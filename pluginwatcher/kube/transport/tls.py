"""A TLS context that accepts the certificates that Go accepts, made without writing to disk."""

import ctypes
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from pluginwatcher.kube.transport.config import Source
from pluginwatcher.kube.transport.errors import ConfigError

_MFD_CLOEXEC = 1
# Level 1 takes RSA keys from 1,024 bits, as Go does. Python's default starts at 2,048.
_CIPHERS = "@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES"


def tls_context(
    ca: Source | None, client: tuple[Source, Source] | None, *, insecure: bool
) -> ssl.SSLContext:
    """`client` is a certificate and its key. With no CA, the system's are trusted."""
    # From Python 3.13, create_default_context would also demand key identifiers.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers(_CIPHERS)
    # Whatever is given as the CA is trusted: a root, an intermediate or the server's own.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca:
        try:
            with _in_memory(ca.data) as file:
                context.load_verify_locations(file)
        except ssl.SSLError:
            raise ConfigError(f"{ca.name} is not a list of PEM certificates") from None
    else:
        context.set_default_verify_paths()
    if client:
        certificate, key = client
        try:
            with _in_memory(certificate.data) as first, _in_memory(key.data) as second:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(first, second, password="")
        except ssl.SSLError:
            raise ConfigError(
                f"{certificate.name} and {key.name} are not a PEM certificate "
                "and its own unencrypted key"
            ) from None
    return context


@contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    """A path for OpenSSL to read, which needs no writable directory and leaves no key behind."""
    # Builds for an old C library, such as conda-forge's, have no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"pem", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{descriptor}"
