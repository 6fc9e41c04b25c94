"""Certificates of every kind, and the stores that keytool and openssl make of them."""

import itertools
import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from harness.process import run
from harness.wire import HOST

STORE_PASSWORD = "store-hunter2"
KEY_PASSWORD = "key-hunter2"
AUTHORITY = x509.BasicConstraints(ca=True, path_length=None)
NO_AUTHORITY = x509.BasicConstraints(ca=False, path_length=None)
THIS_HOST = x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))])


def key_usage(*allowed: str) -> x509.KeyUsage:
    names = """digital_signature content_commitment key_encipherment data_encipherment
        key_agreement key_cert_sign crl_sign encipher_only decipher_only"""
    return x509.KeyUsage(**{it: it in allowed for it in names.split()})


def as_ber(der: bytes) -> bytes:
    """A PKCS #12 store without a MAC, as Bouncy Castle and NSS would write it: values have an end
    in place of a length, and long strings of bytes come in pieces. Certificates stay as they are.
    """
    ber = b""
    while der:
        tag, length, start = der[0], der[1], 2
        if length > 0x80:
            start += length - 0x80
            length = int.from_bytes(der[2:start])
        whole, der = der[: start + length], der[start + length :]
        contents = whole[start:]
        if tag & 0x20:
            ber += bytes([tag, 0x80]) + as_ber(contents) + b"\0\0"
        elif tag in (0x04, 0x80) and length > 100:
            # A list of parts or of bags starts with two sequences and an OID.
            if re.match(rb"(0(\x81.|\x82..)){2}\x06", contents, re.DOTALL):
                contents = as_ber(contents)
            pieces = (contents[at : at + 100] for at in range(0, len(contents), 100))
            joined = b"".join(bytes([0x04, len(it)]) + it for it in pieces)
            ber += bytes([tag | 0x20, 0x80]) + joined + b"\0\0"
        else:
            ber += whole
    return ber


@dataclass(frozen=True)
class Holder:
    """A key and its certificate, each in a PEM file."""

    key: Path
    certificate: Path
    issuer: "Holder | None"

    def parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate.read_bytes())

    def chain(self) -> list[Path]:
        return [self.certificate, *(self.issuer.chain() if self.issuer else [])]


class Workshop:
    """Makes its files in `home`, where the tools run too."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._numbers = itertools.count()

    def path(self, suffix: str) -> Path:
        return self.home / f"{next(self._numbers)}.{suffix}"

    def write(self, contents: bytes, suffix: str = "pem") -> Path:
        path = self.path(suffix)
        path.write_bytes(contents)
        return path

    def join(self, *files: Path) -> Path:
        return self.write(b"".join(it.read_bytes() for it in files))

    def pem_store(self, holder: Holder) -> Path:
        return self.join(holder.key, *holder.chain())

    def openssl(self, words: str, suffix: str = "pem") -> Path:
        """Gives the file that the command has written."""
        path = self.path(suffix)
        run(["openssl", *shlex.split(words), "-out", path], cwd=self.home)
        return path

    def keytool(self, words: str) -> None:
        quick_start = "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"
        run(["keytool", *quick_start, *shlex.split(words), "-noprompt"], cwd=self.home)

    def pkcs12(self, holder: Holder, flags: str = "", password: str = STORE_PASSWORD) -> Path:
        files = f"-inkey {holder.key} -in {self.join(*holder.chain())}"
        return self.openssl(f"pkcs12 -export {files} -passout pass:{password} {flags}", "p12")

    def convert(self, source: Path, kind: str, flags: str = "", into: Path | None = None) -> Path:
        """Has keytool copy a store's entries to one of this kind."""
        into = into or self.path(kind.lower())
        self.keytool(
            f"-importkeystore -srckeystore {source} -srcstorepass {STORE_PASSWORD} {flags} "
            f"-destkeystore {into} -deststorepass {STORE_PASSWORD} -deststoretype {kind}"
        )
        return into

    def issue(
        self,
        name: str,
        issuer: Holder | None,
        *extensions: x509.ExtensionType,
        days: tuple[int, int] = (-10, 2),
        is_rsa: bool = False,
        are_critical: bool = True,
    ) -> Holder:
        """A certificate of version 3, self-signed if it has no `issuer`."""
        key = (
            rsa.generate_private_key(65537, 2048)
            if is_rsa
            else ec.generate_private_key(ec.SECP256R1())
        )
        signer = (
            serialization.load_pem_private_key(issuer.key.read_bytes(), None) if issuer else key
        )
        assert isinstance(signer, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        start, end = (datetime.now(UTC) + timedelta(days=it) for it in days)
        builder = x509.CertificateBuilder(
            issuer.parsed().subject if issuer else subject,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            start,
            end,
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=are_critical)
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        certificate = builder.sign(signer, hashes.SHA256()).public_bytes(pem)
        return Holder(self.write(secret), self.write(certificate), issuer)

    def issue_version_1(
        self, name: str, issuer: Holder | None, flags: str = "", curve: str = "P-256"
    ) -> Holder:
        """As `openssl x509 -req` signs when it is given no extensions."""
        key = self.openssl(f"genpkey -algorithm EC -pkeyopt ec_paramgen_curve:{curve}")
        request = self.openssl(f"req -new -key {key} -subj /CN={name}")
        signer = f"-CA {issuer.certificate} -CAkey {issuer.key}" if issuer else f"-signkey {key}"
        holder = Holder(key, self.openssl(f"x509 -req -in {request} {signer} {flags}"), issuer)
        assert holder.parsed().version == x509.Version.v1, "this openssl writes only version 3"
        return holder

    def self_sign(self, name: str) -> Holder:
        """As `openssl req -x509` does, which makes it an authority."""
        key = self.openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384")
        holder = Holder(key, self.openssl(f"req -x509 -key {key} -subj /CN={name}"), None)
        assert holder.parsed().extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        return holder
