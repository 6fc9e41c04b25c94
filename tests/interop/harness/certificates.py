"""Certificate authorities for one test, and the keys that they sign."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.wire import HOST


class Issued(NamedTuple):
    key: Path
    certificate: Path
    store: Path
    """Both in one file, as Kafka has them."""


class Authority:
    def __init__(self, home: Path, name: str = "CN=authority") -> None:
        home.mkdir()
        self._home, self._name, self._count = home, x509.Name.from_rfc4514_string(name), 0
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.certificate = home / "authority.pem"
        self.certificate.write_bytes(
            self._sign(self._name, self._key, 2, x509.BasicConstraints(ca=True, path_length=None))
        )

    def issue(self, subject: str, *, days: int = 2, host: str = HOST) -> Issued:
        """With negative `days`, it has expired."""
        key, self._count = ec.generate_private_key(ec.SECP256R1()), self._count + 1
        is_address = host[0].isdigit()
        hosts = x509.SubjectAlternativeName(
            [x509.IPAddress(ipaddress.ip_address(host)) if is_address else x509.DNSName(host)]
        )
        certificate = self._sign(x509.Name.from_rfc4514_string(subject), key, days, hosts)
        secret = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        issued = Issued(*(self._home / f"{self._count}-{it}.pem" for it in Issued._fields))
        for path, text in zip(issued, (secret, certificate, secret + certificate), strict=True):
            path.write_bytes(text)
        return issued

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        days: int,
        extension: x509.ExtensionType,
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=10),
            now + timedelta(days=days),
        )
        certificate = builder.add_extension(extension, critical=False).sign(
            self._key, hashes.SHA256()
        )
        return certificate.public_bytes(serialization.Encoding.PEM)
