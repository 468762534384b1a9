"""The TLS certificates for pods that use the in-cluster configuration, made once per process."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pluginwatcher.model.podspec import API_HOST, API_NAMES


@cache
def identity() -> tuple[bytes, ssl.SSLContext]:
    """A new CA certificate, and a TLS server context whose certificate that CA has signed.

    Strict clients refuse a self-signed server certificate, and one without key identifiers.
    """
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def certificate(name: str, of: ec.EllipticCurvePrivateKey, use: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=pluginwatcher"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=of.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        builder = builder.add_extension(x509.BasicConstraints(of is ca_key, None), critical=True)
        for extension in (
            use,
            x509.SubjectKeyIdentifier.from_public_key(of.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ):
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(ca_key, SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    names = [x509.IPAddress(ip_address(API_HOST)), *map(x509.DNSName, ("localhost", *API_NAMES))]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl loads a key only from a file
        file.write(certificate("kube-apiserver", key, x509.SubjectAlternativeName(names)))
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        context.load_cert_chain(file.name)
    return certificate("pluginwatcher", ca_key, signs_certificates), context
