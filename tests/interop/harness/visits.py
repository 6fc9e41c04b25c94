"""One attempt of a client to get in and write a record, in the properties that each kind takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from confluent_kafka import KafkaError, Producer

from harness.broker import Broker
from harness.certificates import Issued
from harness.paths import PEERS, sapwood_binary
from harness.process import Command, run, wait_for
from harness.security import PASSWORD
from harness.tools import java
from harness.wire import HOST


@dataclass(frozen=True)
class Visit:
    broker: Broker
    authority: Path
    protocol: str
    mechanism: str | None = None
    user: str = "alice"
    password: str = PASSWORD
    identity: Issued | None = None

    @property
    def bootstrap(self) -> str:
        return f"{HOST}:{self.broker.ports[self.protocol]}"

    def for_librdkafka(self) -> dict[str, str]:
        settings = {"ssl.ca.location": str(self.authority)}
        if self.mechanism:
            settings |= {"sasl.username": self.user, "sasl.password": self.password}
        if self.identity:
            settings |= {
                "ssl.key.location": str(self.identity.key),
                "ssl.certificate.location": str(self.identity.certificate),
            }
        return self._common() | settings

    def for_java(self) -> dict[str, str]:
        settings = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(self.authority)}
        if self.mechanism:
            module = "plain.Plain" if self.mechanism == "PLAIN" else "scram.Scram"
            login = f'username="{self.user}" password="{self.password}"'
            settings["sasl.jaas.config"] = (
                f"org.apache.kafka.common.security.{module}LoginModule required {login};"
            )
        if self.identity:
            settings |= {
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": str(self.identity.store),
            }
        return self._common() | settings

    def write(self, settings: dict[str, str]) -> Path:
        with NamedTemporaryFile(
            "w", dir=self.broker.home, suffix=".properties", delete=False
        ) as file:
            file.writelines(f"{key}={value}\n" for key, value in settings.items())
        return Path(file.name)

    def flags(self) -> Command:
        """For sapwood's commands."""
        return ["--bootstrap", self.bootstrap, "--command-config", self.write(self.for_java())]

    def _common(self) -> dict[str, str]:
        mechanism = {"sasl.mechanism": self.mechanism} if self.mechanism else {}
        return {
            "bootstrap.servers": self.bootstrap,
            "security.protocol": self.protocol,
            **mechanism,
        }


def _with_java(topic: str, visits: Sequence[Visit]) -> list[str]:
    return (
        run([*java("Visit"), topic, *(it.write(it.for_java()) for it in visits)])
        .stdout.decode()
        .splitlines()
    )


def _with_franz(topic: str, visits: Sequence[Visit]) -> list[str]:
    return (
        run([PEERS / "bin/visit", topic, *(it.write(it.for_librdkafka()) for it in visits)])
        .stdout.decode()
        .splitlines()
    )


def _with_librdkafka(topic: str, visits: Sequence[Visit]) -> list[str]:
    def attempt(visit: Visit) -> str:
        outcomes: list[KafkaError | None] = []
        producer = Producer({**visit.for_librdkafka(), "error_cb": outcomes.append, "log_level": 0})
        producer.produce(topic, b"librdkafka", on_delivery=lambda error, _: outcomes.append(error))
        wait_for("an outcome", lambda: producer.poll(0) and outcomes)
        producer.purge()
        return str(outcomes[0] or "ok")

    return [attempt(it) for it in visits]


def _with_sapwood(topic: str, visits: Sequence[Visit]) -> list[str]:
    script = '"$@" 2>&1 && echo ok || true'
    commands = (
        ["sh", "-c", script, "sh", sapwood_binary(), "produce", topic, *it.flags()] for it in visits
    )
    return [run(it, b"sapwood").stdout.decode().strip() for it in commands]


VISITORS: dict[str, Callable[[str, Sequence[Visit]], list[str]]] = {
    "java": _with_java,
    "librdkafka": _with_librdkafka,
    "franz-go": _with_franz,
    "sapwood": _with_sapwood,
}
"""Each gives `ok` for a visit, or why it failed."""
