"""Key stores, certificates and JAAS files that work on Kafka work as they are.

Kafka and sapwood get the same settings, with a listener for each case.
"""

import random
import socket
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness.broker import Broker
from harness.kafka import Kafka
from harness.key_stores import (
    AUTHORITY,
    KEY_PASSWORD,
    NO_AUTHORITY,
    STORE_PASSWORD,
    THIS_HOST,
    Holder,
    Workshop,
    as_ber,
    key_usage,
)
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, Command, run, wait_for
from harness.sapwood import Sapwood
from harness.security import say_password
from harness.tools import java
from harness.wire import HOST, Connection

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

Settings = dict[str, object]
PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule"
JAAS_OPTION = "-Djava.security.auth.login.config"
JAAS = rf"""
/* The users
   of all listeners. */
KafkaServer {{
    {PLAIN} required
        username="admin" password="admin-hunter2"
        user_alice="a;b // \"c\"\t\101"  // The rest are in the next module.
        // user_gone="hunter2"
        user_bare=hunter2 "user_ann@example.com"="${{anns.password}}";
    {PLAIN} optional user_alice="hunter2" user_bob="hunter2";
    {SCRAM} required user_scram="hunter2";
}};
own.KafkaServer {{ {PLAIN} required user_carol="hunter2"; }};
inline_jaas.KafkaServer {{ {PLAIN} required user_carol="hunter2"; }};
KafkaClient {{ {PLAIN} required username="bob" password="hunter2"; }};
"""


def key_store(path: Path, kind: str = "JKS", key_password: str = "") -> Settings:
    """JKS is Kafka's default type, so it goes unsaid."""
    settings: Settings = {"ssl.keystore.location": path}
    settings |= {"ssl.keystore.type": kind} if kind != "JKS" else {}
    settings |= {"ssl.keystore.password": STORE_PASSWORD} if kind != "PEM" else {}
    return settings | ({"ssl.key.password": key_password} if key_password else {})


def trust_store(path: Path, kind: str = "PEM", password: str = "") -> Settings:
    settings: Settings = {"ssl.truststore.location": path, "ssl.truststore.type": kind}
    return settings | ({"ssl.truststore.password": password} if password else {})


def inline(key: Path, chain: Path) -> Settings:
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": " ".join(key.read_text().split()),
        "ssl.keystore.certificate.chain": " ".join(chain.read_text().split()),
        "ssl.key.password": KEY_PASSWORD,
    }


class Stores:
    """Each key store's certificate is `CN=localhost`, and each trust store has `root`."""

    def __init__(self, shop: Workshop) -> None:
        self.root = root = shop.issue("root", None, AUTHORITY, is_rsa=True)
        middle = shop.issue("middle", root, AUTHORITY)
        self.ec = ec = shop.issue("localhost", middle)
        rsa = shop.issue("localhost", middle, is_rsa=True)
        self.jks = self._as_kafkas_manual_says(shop, "JKS", f"-keyalg RSA -keypass {KEY_PASSWORD}")
        self.pkcs12 = self._as_kafkas_manual_says(shop, "PKCS12", "-keyalg EC -groupname secp384r1")
        self.old_pkcs12 = shop.convert(self.pkcs12, "PKCS12", "-J-Dkeystore.pkcs12.legacy")
        jks_trust, pkcs12_trust = shop.path("jks"), shop.path("p12")
        for path, kind in (jks_trust, "JKS"), (pkcs12_trust, "PKCS12"):
            shop.keytool(
                f"-importcert -alias CARoot -file {root.certificate} "
                f"-keystore {path} -storetype {kind} -storepass {STORE_PASSWORD}"
            )

        def encrypt(holder: Holder, words: str) -> Path:
            return shop.openssl(f"{words} -in {holder.key} -passout pass:{KEY_PASSWORD}")

        def encrypted(holder: Holder, words: str) -> Settings:
            return key_store(
                shop.join(encrypt(holder, words), *holder.chain()), "PEM", KEY_PASSWORD
            )

        # Kafka cannot read a chain of several certificates from one line.
        alone = shop.issue("localhost", root)
        self.keys = {
            "KEYTOOL_JKS": key_store(self.jks, key_password=KEY_PASSWORD),
            "JKS_AS_PKCS12": key_store(self.jks, "PKCS12", KEY_PASSWORD),
            "KEYTOOL_PKCS12": key_store(self.pkcs12, "PKCS12"),
            "PKCS12_AS_JKS": key_store(self.pkcs12),
            "OLD_KEYTOOL_PKCS12": key_store(self.old_pkcs12, "PKCS12"),
            "JCEKS": key_store(shop.convert(self.pkcs12, "JCEKS"), "JCEKS"),
            "P521": key_store(shop.pkcs12(shop.issue_version_1("localhost", root, curve="P-521"))),
            "OPENSSL_3": key_store(shop.pkcs12(ec), "PKCS12"),
            "OPENSSL_1": key_store(shop.pkcs12(rsa, "-legacy"), "PKCS12"),
            "RC2_128": key_store(
                shop.pkcs12(ec, "-legacy -certpbe PBE-SHA1-RC2-128 -macalg sha512")
            ),
            "RC4": key_store(
                shop.pkcs12(ec, "-legacy -certpbe PBE-SHA1-RC4-40 -keypbe PBE-SHA1-RC4-128")
            ),
            "BER": key_store(
                shop.write(as_ber(shop.pkcs12(ec, "-nomac -certpbe aes-128-cbc").read_bytes()))
            ),
            "JKS_AND_NEWLINE": key_store(
                shop.write(self.jks.read_bytes() + b"\n"), "JKS", KEY_PASSWORD
            ),
            "PKCS12_AND_NEWLINE": key_store(shop.write(self.pkcs12.read_bytes() + b"\n")),
            "PKCS8_3DES": encrypted(rsa, "pkcs8 -topk8 -v1 PBE-SHA1-3DES"),
            "PKCS8_DES": encrypted(
                ec, "pkcs8 -topk8 -v1 PBE-MD5-DES -provider legacy -provider default"
            ),
            "INLINE": inline(encrypt(alone, "pkcs8 -topk8 -v1 PBE-SHA1-3DES"), alone.certificate),
        }
        stranger = shop.issue("stranger", None, AUTHORITY)
        old_middle = shop.issue("middle", root, AUTHORITY, days=(-10, 5))
        jumble = root, old_middle, stranger, ec, middle
        expired = shop.issue("localhost", middle, days=(-10, -1))
        several = shop.path("jks")
        for alias, holder in enumerate([expired, root, ec]):
            shop.convert(shop.pkcs12(holder, f"-name {alias}"), "JKS", into=several)
        # Kafka cannot read these, or would show any one of the keys.
        self.more_keys: dict[str, Settings] = {
            "PKCS8_AES": encrypted(ec, "pkcs8 -topk8"),
            "PKCS8_SCRYPT": encrypted(ec, "pkcs8 -topk8 -scrypt"),
            "TRADITIONAL_RSA": encrypted(rsa, "rsa -traditional -des3"),
            "TRADITIONAL_INLINE": inline(encrypt(ec, "ec -aes256"), shop.join(*ec.chain())),
            "ANY_ORDER": key_store(shop.join(*(it.certificate for it in jumble), ec.key), "PEM"),
            "NO_PASSWORD": {"ssl.keystore.location": shop.pkcs12(ec, password="")},
            "NO_CIPHER": key_store(shop.pkcs12(ec, "-keypbe NONE -certpbe NONE -nomac")),
            "WIDE_PASSWORD": key_store(shop.pkcs12(ec, "-legacy", "blåbär"))
            | {"ssl.keystore.password": "blåbär"},
            "SEVERAL": key_store(several),
        }
        self.trusts = {
            "JKS_TRUST": trust_store(jks_trust, "JKS", STORE_PASSWORD),
            "OPEN_JKS_TRUST": trust_store(jks_trust, "JKS"),
            "PKCS12_TRUST": trust_store(pkcs12_trust, "JKS", STORE_PASSWORD),
            "KEY_STORE_AS_TRUST": trust_store(self.jks, "JKS", STORE_PASSWORD),
        }
        bare = f"pkcs12 -export -nokeys -in {root.certificate} -passout pass:"
        self.more_trusts = {"OPENSSL_TRUST": trust_store(shop.openssl(bare, "p12"), "PKCS12")}

    def _as_kafkas_manual_says(self, shop: Workshop, kind: str, key: str) -> Path:
        """The authority is in it as CARoot, and the certificate is of version 1."""
        path, request = shop.path(kind.lower()), shop.path("csr")
        store = f"-keystore {path} -storetype {kind} -storepass {STORE_PASSWORD}"
        own = (
            f"{store} -alias localhost -keypass {KEY_PASSWORD if kind == 'JKS' else STORE_PASSWORD}"
        )
        shop.keytool(f"-genkeypair {own} -dname CN=localhost {key}")
        shop.keytool(f"-certreq {own} -file {request}")
        signed = shop.openssl(
            f"x509 -req -in {request} -CA {self.root.certificate} -CAkey {self.root.key}"
        )
        shop.keytool(f"-importcert {store} -alias CARoot -file {self.root.certificate}")
        shop.keytool(f"-importcert {own} -file {signed}")
        return path


class Peers:
    """Certificates that a trust store should and should not admit, as a client's or a broker's."""

    def __init__(self, shop: Workshop, root: Holder) -> None:
        def issue(
            issuer: Holder | None, *more: x509.ExtensionType, days: tuple[int, int] = (-10, 2)
        ) -> Holder:
            return shop.issue("localhost", issuer, *more, days=days)

        def version_1(issuer: Holder | None, flags: str = "") -> Holder:
            return shop.issue_version_1("localhost", issuer, flags)

        def below(*extensions: x509.ExtensionType, days: tuple[int, int] = (-10, 2)) -> Holder:
            return shop.issue("middle", root, *extensions, days=days)

        def within(domain: str) -> x509.NameConstraints:
            return x509.NameConstraints([x509.DNSName(domain)], None)

        def only_for(domain: str) -> Holder:
            return below(AUTHORITY, within(domain))

        def policy(*qualifiers: str) -> x509.CertificatePolicies:
            return x509.CertificatePolicies([x509.PolicyInformation(unknown.oid, qualifiers)])

        stranger = shop.issue("stranger", None, AUTHORITY)
        old_root = shop.issue_version_1("old-root", None)
        trusted_leaf = shop.issue("leaf", None, NO_AUTHORITY)
        trusted_old_leaf = shop.issue_version_1("old-leaf", stranger)
        last_authority = below(x509.BasicConstraints(ca=True, path_length=0))
        code_signing = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING])
        any_usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE])
        unknown = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.32473.1"), b"\5\0")
        for_tls = x509.ExtendedKeyUsage(
            [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        )
        for_mail = x509.UnrecognizedExtension(
            x509.ObjectIdentifier("2.16.840.1.113730.1.1"), bytes.fromhex("03020520")
        )
        endless = x509.BasicConstraints(ca=True, path_length=2**31 - 1)
        endless_root = shop.issue("endless-root", None, endless)
        narrow_root = shop.issue("narrow-root", None, AUTHORITY, within("example.com"))
        p384_root = shop.issue_version_1("p384-root", None, curve="P-384")
        p521_root = shop.issue_version_1("p521-root", None, curve="P-521")
        one_by_one = {
            "SELF_SIGNED_AUTHORITY": shop.self_sign("localhost"),
            "SELF_SIGNED": issue(None, NO_AUTHORITY),
            "SELF_SIGNED_1": version_1(None),
            "ONE_OF_A_STRANGERS": issue(stranger),
        }
        self.good = one_by_one | {
            "VERSION_1": version_1(root),
            "OF_VERSION_1_ROOT": version_1(old_root),
            "AUTHORITY_AS_PEER": issue(root, AUTHORITY),
            "THROUGH_MIDDLE": version_1(last_authority),
            "WITHIN_CONSTRAINTS": version_1(only_for("localhost")),
            "ANY_USAGE": issue(root, any_usage),
            "OF_AN_AUTHORITY_FOR_TLS": issue(below(AUTHORITY, for_tls), for_tls),
            "OF_AN_ENDLESS_ROOT": issue(endless_root),
            "P256_SHA512": version_1(old_root, "-sha512"),
            "P384_SHA512": version_1(p384_root, "-sha512"),
            "P521_SHA256": version_1(p521_root, "-sha256"),
            "P521_SHA384": version_1(p521_root, "-sha384"),
            "P521_SHA512": shop.issue_version_1("localhost", p521_root, "-sha512", "P-521"),
            "CRITICAL_POLICY": issue(root, policy()),
        }
        self.bad = {
            "UNKNOWN_SELF_SIGNED": shop.self_sign("localhost"),
            "ANOTHER_OF_THE_STRANGERS": issue(stranger),
            "FORGED_1": version_1(shop.issue("root", None, AUTHORITY, is_rsa=True)),
            "FORGED_P521": version_1(shop.issue_version_1("p521-root", None, curve="P-521")),
            "EXPIRED_1": version_1(root, "-days -1"),
            "NOT_YET_VALID": issue(root, days=(1, 2)),
            "EXPIRED_MIDDLE": version_1(below(AUTHORITY, days=(-10, -1))),
            "OF_A_LEAF": issue(below(NO_AUTHORITY)),
            "OF_A_VERSION_1_LEAF": issue(shop.issue_version_1("middle", root)),
            "OF_A_TRUSTED_LEAF": issue(trusted_leaf),
            "OF_NO_SIGNER": issue(below(AUTHORITY, key_usage("digital_signature"))),
            "TOO_DEEP": issue(shop.issue("deeper", last_authority, AUTHORITY)),
            "OUTSIDE_CONSTRAINTS": version_1(only_for("example.com")),
            "FOR_CODE": issue(root, code_signing),
            "NOT_FOR_SIGNING": issue(root, key_usage("key_agreement")),
            "UNKNOWN_EXTENSION": issue(root, unknown),
            "QUALIFIED_POLICY": issue(root, policy("https://example.com/terms")),
            "FOR_MAIL": shop.issue("localhost", root, for_mail, are_critical=False),
        }
        self.taken_only_by_java = {
            "TRUSTED_BUT_EXPIRED": issue(None, NO_AUTHORITY, days=(-10, -1)),
            "OF_A_TRUSTED_VERSION_1_LEAF": issue(trusted_old_leaf),
            "TRUSTED_BUT_FOR_CODE": issue(None, code_signing),
            "OF_AN_AUTHORITY_FOR_CODE": issue(below(AUTHORITY, code_signing)),
            "SHA_1": version_1(root, "-sha1"),
        }
        self.only_as_client = {"OUTSIDE_ITS_ROOTS_CONSTRAINTS": issue(narrow_root)}
        elsewhere = x509.SubjectAlternativeName([x509.DNSName("example.com")])
        self.named = {
            "OTHER_COMMON_NAME": shop.issue_version_1("example.com", root),
            "OTHER_DNS_NAME": issue(root, elsewhere),
            "ADDRESS_AND_COMMON_NAME": issue(root, THIS_HOST),
            "DNS_NAME": issue(root, x509.SubjectAlternativeName([x509.DNSName("localhost")])),
        }
        self.all = self.good | self.bad | self.taken_only_by_java | self.only_as_client
        trusted = [root, old_root, endless_root, narrow_root, trusted_leaf, trusted_old_leaf]
        trusted += p384_root, p521_root, *one_by_one.values()
        trusted += (it for name, it in self.all.items() if name.startswith("TRUSTED_BUT"))
        self.trust = trust_store(shop.join(*(it.certificate for it in trusted)))


@dataclass
class World:
    shop: Workshop
    stores: Stores
    peers: Peers
    kafka: Broker
    sapwood: Broker

    def client(self, broker: Broker, listener: str, settings: Mapping[str, object]) -> Path:
        """A file of properties, for Java and for the commands."""
        address = f"localhost:{broker.ports[listener]}"
        properties = {"bootstrap.servers": address, "security.protocol": "SSL", **settings}
        lines = "".join(f"{key}={value}\n" for key, value in properties.items())
        return self.shop.write(lines.encode(), "properties")


def advertised(broker: Broker) -> str:
    """Most of the certificates are valid for the name, and not for the address."""
    return ",".join(f"{name}://localhost:{port}" for name, port in broker.ports.items())


class NamedKafka(Kafka):
    def _write(self, properties: Mapping[str, object]) -> None:
        super()._write({**properties, "advertised.listeners": advertised(self)})


class NamedSapwood(Sapwood):
    def _command(self) -> Command:
        """With `--listen`, only the first listener could be advertised."""
        words = list(super()._command())
        at = words.index("--listen")
        words[at : at + 2] = "--set", f"listeners={words[at + 1]}"
        return [*words, "--set", f"advertised.listeners={advertised(self)}"]


def with_listeners(kind: type[Broker], home: Path, listeners: Mapping[str, Settings]) -> Broker:
    """Only `User:CN=localhost`, `User:bob` and the PLAINTEXT listener's clients have rights."""
    protocols = {
        name: "SASL_PLAINTEXT" if "sasl.enabled.mechanisms" in own else "SSL"
        for name, own in listeners.items()
    } | dict.fromkeys(["PLAINTEXT", "CONTROLLER"], "PLAINTEXT")
    settings: Settings = {
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=localhost;User:bob",
        "connection.failed.authentication.delay.ms": 0,
        "num.network.threads": 1,
    }
    for name, own in listeners.items():
        settings |= {f"listener.name.{name.lower()}.{key}": value for key, value in own.items()}
    return kind(home, settings, protocols=list(listeners))


@pytest.fixture(scope="module")
def world(tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    shop = Workshop(tmp_path_factory.mktemp("keys"))
    stores = Stores(shop)
    peers = Peers(shop, stores.root)
    own = key_store(shop.pem_store(stores.ec), "PEM") | {"ssl.client.auth": "required"}
    plain: Settings = {"sasl.enabled.mechanisms": "PLAIN"}
    shared = stores.keys | {name: own | it for name, it in stores.trusts.items()}
    shared |= {
        "PEERS": own | peers.trust,
        "SHARED": plain,
        "OWN": plain,
        "INLINE_JAAS": plain | {"plain.sasl.jaas.config": f'{PLAIN} required user_dan="hunter2";'},
    }
    more = stores.more_keys | {name: own | it for name, it in stores.more_trusts.items()}
    for name, holder in (peers.all | peers.named).items():
        more[name] = key_store(shop.pem_store(holder), "PEM")
    jaas = shop.write(JAAS.encode(), "conf")
    kafka = with_listeners(NamedKafka, shop.home / "kafka", shared)
    sapwood = with_listeners(NamedSapwood, shop.home / "sapwood", shared | more)
    with pytest.MonkeyPatch.context() as patch:
        # The suite starts Java without Kafka's scripts, which would pass KAFKA_OPTS on to it.
        for variable in "KAFKA_OPTS", "JDK_JAVA_OPTIONS":
            patch.setenv(variable, f"-Danns.password=hunter2 {JAAS_OPTION}={jaas}")
        with kafka, sapwood:
            patch.undo()
            yield World(shop, stores, peers, kafka, sapwood)


@pytest.fixture(params=["kafka", "sapwood"])
def broker(request: pytest.FixtureRequest, world: World) -> Broker:
    return world.kafka if request.param == "kafka" else world.sapwood


def connect(
    port: int,
    root: Holder,
    own: Path | None = None,
    newest: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3,
) -> ssl.SSLSocket:
    """OpenSSL shows its certificate whichever issuers the broker asks for, unlike Java."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_verify_locations(root.certificate)
    context.maximum_version = newest
    if own:
        context.load_cert_chain(own)
    connection = socket.create_connection((HOST, port), PATIENCE_SECONDS)
    return context.wrap_socket(connection, server_hostname="localhost")


def is_answered(connection: ssl.SSLSocket) -> bool:
    connection.sendall(bytes.fromhex("0000000a00120000000000070000"))
    return connection.recv(1 << 16)[4:8] == bytes.fromhex("00000007")


def is_admitted(port: int, root: Holder, own: Path | None = None, **more: ssl.TLSVersion) -> bool:
    try:
        with connect(port, root, own, **more) as connection:
            return is_answered(connection)
    except (ssl.SSLError, ConnectionError):
        return False


def by_java(topic: str, clients: Mapping[str, Path]) -> dict[str, str]:
    """`ok` for each client that has written a record, or why it has not."""
    outcomes = run([*java("Visit"), topic, *clients.values()]).stdout.decode().splitlines()
    return dict(zip(clients, outcomes, strict=True))


def by_command(topic: str, clients: Mapping[str, Path]) -> dict[str, str]:
    def attempt(file: Path) -> str:
        address = file.read_text().splitlines()[0].partition("=")[2]
        command = sapwood_binary(), "produce", topic, "--bootstrap", address, "--command-config"
        script = '"$@" 2>&1 && echo ok || true'
        return run(["sh", "-c", script, "sh", *command, file], b"record").stdout.decode().strip()

    return {name: attempt(file) for name, file in clients.items()}


def failures(outcomes: Mapping[str, str]) -> dict[str, str]:
    return {name: it for name, it in outcomes.items() if it != "ok"}


def test_a_broker_serves_from_each_key_store(world: World, broker: Broker) -> None:
    stores = world.stores
    names = stores.keys | (stores.more_keys if broker is world.sapwood else {})
    assert [it for it in names if not is_admitted(broker.ports[it], stores.root)] == []


def test_each_trust_store_admits_its_authoritys_clients_only(world: World, broker: Broker) -> None:
    stores = world.stores
    holders = stores.ec, world.peers.bad["FORGED_1"]
    for name in stores.trusts | (stores.more_trusts if broker is world.sapwood else {}):
        port = broker.ports[name]
        verdicts = [is_admitted(port, stores.root, world.shop.pem_store(it)) for it in holders]
        assert verdicts == [True, False], name


def test_the_issuers_in_a_keys_chain_are_not_trusted_for_being_there(world: World) -> None:
    trust = trust_store(world.shop.pkcs12(world.peers.good["VERSION_1"]), "PKCS12", STORE_PASSWORD)
    clients = {it: world.client(world.sapwood, it, trust) for it in ("VERSION_1", "OPENSSL_3")}
    for visit in by_java, by_command:
        assert list(failures(visit(world.sapwood.create_topic(), clients))) == ["OPENSSL_3"]


def test_the_commands_read_each_store(world: World, broker: Broker) -> None:
    stores = world.stores
    cases = {name: it | world.peers.trust for name, it in (stores.keys | stores.more_keys).items()}
    for name, trust in (stores.trusts | stores.more_trusts).items():
        cases[name] = stores.keys["OPENSSL_3"] | trust
    clients = {name: world.client(broker, "PEERS", it) for name, it in cases.items()}
    assert failures(by_command(broker.create_topic(), clients)) == {}


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
def test_a_clients_certificate_is_judged_as_in_kafka(
    world: World, broker: Broker, version: ssl.TLSVersion
) -> None:
    peers, port = world.peers, broker.ports["PEERS"]
    admitted = {
        name
        for name, holder in peers.all.items()
        if is_admitted(port, world.stores.root, world.shop.pem_store(holder), newest=version)
    }
    more = peers.taken_only_by_java if broker is world.kafka else {}
    assert admitted == {*peers.good, *peers.only_as_client, *more}
    assert "Other" not in world.sapwood.log()


def test_javas_client_shows_each_certificate_and_has_its_subjects_rights(world: World) -> None:
    holders = world.peers.good | {"NO_RIGHTS": world.peers.named["OTHER_COMMON_NAME"]}
    clients = {
        name: world.client(
            world.sapwood, "PEERS", key_store(world.shop.pem_store(it), "PEM") | world.peers.trust
        )
        for name, it in holders.items()
    }
    refused = failures(by_java(world.sapwood.create_topic(), clients))
    assert list(refused) == ["NO_RIGHTS"], refused
    assert "Authorization" in refused["NO_RIGHTS"]


def test_the_commands_judge_a_brokers_certificate_as_java_does(world: World) -> None:
    peers, topic = world.peers, world.sapwood.create_topic()
    clients = {it: world.client(world.sapwood, it, peers.trust) for it in peers.all | peers.named}
    bad = {*peers.bad, "OTHER_COMMON_NAME", "OTHER_DNS_NAME"}
    assert set(failures(by_java(topic, clients))) == bad
    refused = failures(by_command(topic, clients))
    assert set(refused) == {*bad, *peers.taken_only_by_java, *peers.only_as_client}
    assert [it for it in refused.values() if "its certificate" not in it or "Other" in it] == []
    for name, cause in {
        "UNKNOWN_SELF_SIGNED": "signature that does not verify",
        "ANOTHER_OF_THE_STRANGERS": "is not trusted",
        "TRUSTED_BUT_EXPIRED": "expired at",
        "NOT_YET_VALID": "not valid before",
        "OF_A_LEAF": "may not issue it",
        "OUTSIDE_CONSTRAINTS": "may not certify",
        "FOR_CODE": "serverAuth",
        "OF_AN_AUTHORITY_FOR_CODE": "an issuer whose extended key usage",
        "FOR_MAIL": "nsCertType",
        "SHA_1": "SHA-1",
        "OTHER_DNS_NAME": 'not valid for name "localhost", only for ["DNS:example.com"]',
    }.items():
        assert cause in refused[name]


def test_the_systems_authorities_vouch_for_no_common_name(
    world: World, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("SSL_CERT_FILE", str(world.stores.root.certificate))
    names = "DNS_NAME", "ADDRESS_AND_COMMON_NAME", "VERSION_1"
    clients = {it: world.client(world.sapwood, it, {}) for it in names}
    refused = failures(by_command(world.sapwood.create_topic(), clients))
    assert list(refused) == ["ADDRESS_AND_COMMON_NAME", "VERSION_1"]
    assert all("only as its common name" in it for it in refused.values())


def test_of_several_keys_each_side_shows_the_one_that_the_other_asks_for(world: World) -> None:
    shop, root = world.shop, world.stores.root
    stranger = shop.issue("unheard-of", None, AUTHORITY)

    def beside(name: str, issuer: Holder) -> Settings:
        """The other key lasts longer, so it would be shown if nothing were asked for."""
        other = shop.pem_store(shop.issue(name, issuer, days=(-1, 9)))
        return key_store(shop.join(other, shop.pem_store(world.stores.ec)), "PEM")

    with Sapwood(shop.path("home"), beside("example.com", root), protocols=["SSL"]) as broker:
        assert is_admitted(broker.ports["SSL"], root)
    client = world.client(world.sapwood, "PEERS", beside("localhost", stranger) | world.peers.trust)
    assert failures(by_command(world.sapwood.create_topic(), {"both": client})) == {}


def replace(path: Path, source: Path) -> None:
    path.with_suffix(".new").write_bytes(source.read_bytes())
    path.with_suffix(".new").replace(path)


def test_stores_and_their_passwords_are_reloaded(world: World, tmp_path: Path) -> None:
    shop, stores = world.shop, world.stores
    store, password = tmp_path / "store", tmp_path / "password"
    replace(store, stores.old_pkcs12)
    password.write_text(f"\ufeff{STORE_PASSWORD}\r\n")
    settings = {"ssl.keystore.location": store, "sapwood.ssl.keystore.password.file": password}
    with Sapwood(tmp_path / "broker", settings, protocols=["SSL"]) as broker:

        def shown() -> x509.Certificate:
            with connect(broker.ports["SSL"], stores.root) as connection:
                return x509.load_der_x509_certificate(connection.getpeercert(True) or b"")

        def renew(source: Path, holder: Holder) -> None:
            replace(store, source)
            wait_for("the new certificate", lambda: shown() == holder.parsed())

        first, second, third = (shop.issue_version_1("localhost", stores.root) for _ in range(3))
        renew(shop.convert(shop.pkcs12(first), "JKS"), first)
        locked = shop.openssl(f"pkcs8 -topk8 -in {second.key} -passout pass:{STORE_PASSWORD}")
        renew(shop.join(second.certificate, locked), second)
        replace(store, shop.pkcs12(third, password="new-hunter2"))
        wait_for("the warning", lambda: "does not open with" in broker.log())
        assert shown() == second.parsed()
        password.write_text("new-hunter2")
        wait_for("the new password", lambda: shown() == third.parsed())
        assert "hunter2" not in broker.log()


def test_a_client_is_disconnected_when_its_own_certificate_leaves_the_trust_store(
    world: World, tmp_path: Path
) -> None:
    shop, root, good = world.shop, world.stores.root, world.peers.good
    holders = [good[it] for it in ("SELF_SIGNED_1", "SELF_SIGNED_AUTHORITY", "VERSION_1")]
    trust = tmp_path / "trust.p12"

    def trust_only(*holders: Holder) -> None:
        bundle = shop.join(*(it.certificate for it in holders))
        replace(trust, shop.openssl(f"pkcs12 -export -nokeys -in {bundle} -passout pass:", "p12"))

    trust_only(*holders)
    settings = world.stores.keys["OPENSSL_3"] | trust_store(trust) | {"ssl.client.auth": "required"}
    with Sapwood(tmp_path / "broker", settings, protocols=["SSL"]) as broker:
        kept, *dropped = (connect(broker.ports["SSL"], root, shop.pem_store(it)) for it in holders)
        assert all(map(is_answered, (kept, *dropped)))
        trust_only(holders[0])
        for connection in dropped:
            with connection:
                assert connection.recv(1) == b""
        with kept:
            assert is_answered(kept)


def test_a_store_that_cannot_be_used_is_named_with_its_remedy(world: World, tmp_path: Path) -> None:
    shop, stores, ec = world.shop, world.stores, world.stores.ec
    wrong: Settings = {"ssl.keystore.password": "wrong-hunter2"}
    odd_curve = shop.openssl("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:secp256k1")
    camellia = shop.openssl(f"pkcs8 -topk8 -v2 camellia128 -in {ec.key} -passout pass:")
    asks = stores.keys["OPENSSL_3"] | {"ssl.client.auth": "required"}
    cases: list[tuple[Settings, str]] = [
        (key_store(stores.jks) | wrong, "store that does not open with ssl.keystore.password"),
        (key_store(stores.pkcs12) | wrong, "store that does not open with ssl.keystore.password"),
        (
            key_store(stores.jks),
            "key that does not open with ssl.keystore.password from --set; set ssl.key.password",
        ),
        (
            key_store(stores.pkcs12, "JKS", "hunter2"),
            "key that does not open with ssl.key.password",
        ),
        (key_store(stores.pkcs12, "PEM"), "needs a password; set ssl.keystore.password"),
        (key_store(stores.jks) | {"ssl.keystore.password": "${file:hunter2}"}, "config.providers"),
        (
            stores.keys["PKCS8_DES"] | {"ssl.key.password": ""},
            "needs a password; set ssl.key.password",
        ),
        (stores.more_keys["TRADITIONAL_INLINE"] | {"ssl.key.password": "hunter2"}, "does not open"),
        (asks | trust_store(stores.pkcs12), "needs a password; set ssl.truststore.password"),
        (asks | trust_store(stores.jks, "JKS", "hunter2"), "open with ssl.truststore.password"),
        (key_store(shop.write(stores.jks.read_bytes()[:-30])), "cut short"),
        (key_store(shop.write(stores.pkcs12.read_bytes()[:-30])), "cut short"),
        (key_store(shop.join(camellia, ec.certificate)), "cannot read"),
        (key_store(shop.join(odd_curve, ec.certificate)), "P-256, P-384, P-521 or Ed25519"),
        (key_store(shop.join(ec.key, stores.root.certificate)), "lacks the key's certificate"),
        (key_store(ec.key), "has no certificate"),
        (key_store(ec.certificate), "has no private key"),
        (key_store(tmp_path / "missing"), "cannot be read"),
    ]
    for settings, remedy in cases:
        message = Sapwood(tmp_path, settings, protocols=["SSL"]).failed_start(exit_code=2)
        assert remedy in message
        assert "store.location=" in message or "ssl.keystore.key=" in message
        assert "hunter2" not in message


def test_a_damaged_store_is_refused(world: World) -> None:
    """Without a password nothing checks the store as a whole, so the damage reaches the parsers."""
    shop, choices = world.shop, random.Random(1)
    clear = shop.pkcs12(world.stores.ec, "-certpbe NONE -nomac -noiter")
    for store in world.stores.jks, clear:
        for _ in range(30):
            contents = bytearray(store.read_bytes())
            contents[choices.randrange(len(contents))] = choices.choice([0, 0x7F, 0x84, 0xFF])
            settings = key_store(shop.write(bytes(contents)), "PEM", "wrong") | world.peers.trust
            client = world.client(world.sapwood, "PEERS", settings)
            message = by_command("unused", {"damaged": client})["damaged"]
            assert "ssl.keystore.location=" in message
            assert "panicked" not in message


def test_plain_users_come_from_the_jaas_file_by_kafkas_precedence(broker: Broker) -> None:
    def logs_in(listener: str, user: str, password: str) -> bool:
        with Connection(broker.ports[listener]) as connection:
            return bool(say_password(connection, user, password)["ErrorCode"] == 0)

    users = "admin", "alice", "ann@example.com", "bare", "bob", "carol", "dan", "gone", "scram"
    assert {
        listener: [it for it in users if logs_in(listener, it, "hunter2")]
        for listener in ("SHARED", "OWN", "INLINE_JAAS")
    } == {"SHARED": ["ann@example.com", "bare", "bob"], "OWN": ["carol"], "INLINE_JAAS": ["dan"]}
    assert logs_in("SHARED", "alice", 'a;b // "c"\tA')
    assert not logs_in("SHARED", "admin", "admin-hunter2")


def test_the_commands_log_in_from_the_jaas_file_unless_their_properties_say_how(
    world: World, monkeypatch: pytest.MonkeyPatch
) -> None:
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    own = {"sasl.jaas.config": f'{PLAIN} required username="bob" password="wrong";'}
    clients = {
        "file": world.client(world.sapwood, "SHARED", login),
        "own": world.client(world.sapwood, "SHARED", login | own),
    }
    jaas = world.shop.write(JAAS.encode(), "conf")
    for variable, visit in ("JDK_JAVA_OPTIONS", by_java), ("KAFKA_OPTS", by_command):
        monkeypatch.setenv(variable, f"-Danns.password=x {JAAS_OPTION}={jaas}")
        assert list(failures(visit(world.sapwood.create_topic(), clients))) == ["own"]


def test_a_bad_jaas_file_stops_the_start_and_a_listener_without_users_is_named(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    jaas = tmp_path / "jaas.conf"
    monkeypatch.setenv("KAFKA_OPTS", f"-Xmx1g {JAAS_OPTION}={jaas}")
    broker = Sapwood(tmp_path, {"sasl.enabled.mechanisms": "PLAIN"}, protocols=["SASL_PLAINTEXT"])
    assert "cannot be read" in broker.failed_start()
    for text, cause in [
        (
            f'KafkaServer {{\n{PLAIN} required\nuser_a="hunter2;\n}};',
            "line 3: a quote is not closed",
        ),
        (
            f'KafkaServer {{\n{PLAIN} required user_a="${{hunter2}}";\n}};',
            "line 2: this module has",
        ),
        (f'KafkaClient {{ {PLAIN} required password="hunter2"; }};', "has no section"),
    ]:
        jaas.write_text(text)
        message = broker.failed_start()
        assert cause in message
        assert "hunter2" not in message

    warning = "listener SASL_PLAINTEXT has no users"
    jaas.write_text(f'KafkaServer {{ {PLAIN} required user_a="hunter2"; }};')
    with broker:
        wait_for("the start", lambda: "serving" in broker.log())
        assert warning not in broker.log()
    jaas.write_text(f'KafkaServer {{ {PLAIN} required username="a" password="hunter2"; }};')
    with broker:
        wait_for("the warning", lambda: warning in broker.log())
        assert "hunter2" not in broker.log()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_doctor_names_a_listener_until_it_has_a_user(tmp_path: Path, mechanism: str) -> None:
    def examine() -> str:
        command = sapwood_binary(), "doctor", "--listen", f"SASL_PLAINTEXT://{HOST}:0"
        settings = f"--set=sasl.enabled.mechanisms={mechanism}", "--set=sapwood.metrics.listen="
        return run([*command, *settings], cwd=tmp_path).stdout.decode()

    assert "listener SASL_PLAINTEXT has no users" in examine()
    assert list(tmp_path.iterdir()) == []
    add = sapwood_binary(), "user", "add", "alice", "--data-dir", "data", "--password-stdin"
    run(add, b"hunter2", cwd=tmp_path)
    assert "has no users" not in examine()
