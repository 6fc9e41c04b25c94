"""Brokers with ACLs and logins. Their PLAINTEXT listener stays, for a test's own set-up."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from harness.broker import Broker
from harness.process import wait_for
from harness.schemas import Message, call
from harness.wire import Connection

PASSWORD = "hunter2"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
LITERAL, PREFIXED, DENY, ALLOW = 3, 4, 2, 3
ANY_ACL = {
    **dict.fromkeys(("ResourceTypeFilter", "PatternTypeFilter", "Operation", "PermissionType"), 1),
    **dict.fromkeys(("ResourceNameFilter", "PrincipalFilter", "HostFilter")),
}


class Kind(IntEnum):
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5


class Operation(IntEnum):
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12


class Acl(NamedTuple):
    user: str
    operation: int
    kind: int
    name: str
    pattern: int = LITERAL
    permission: int = ALLOW
    host: str = "*"

    def creation(self) -> Message:
        return {
            "ResourceType": self.kind,
            "ResourceName": self.name,
            "ResourcePatternType": self.pattern,
            "Principal": f"User:{self.user}",
            "Host": self.host,
            "Operation": self.operation,
            "PermissionType": self.permission,
        }


def guarded(users: Iterable[str]) -> dict[str, object]:
    """Settings under which these users log in with PLAIN, and the anonymous one may do anything."""
    options = " ".join(f'user_{it}="{PASSWORD}"' for it in users)
    module = "org.apache.kafka.common.security"
    entries = {
        "plain": f"{module}.plain.PlainLoginModule required {options};",
        **dict.fromkeys(
            ("scram-sha-256", "scram-sha-512"), f"{module}.scram.ScramLoginModule required;"
        ),
    }
    return {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        **{
            f"listener.name.sasl_plaintext.{name}.sasl.jaas.config": it
            for name, it in entries.items()
        },
    }


def say(connection: Connection, message: str) -> Message:
    return call(connection, "SaslAuthenticate", 2, AuthBytes=message.encode())


def say_password(connection: Connection, user: str, password: str = PASSWORD) -> Message:
    assert call(connection, "SaslHandshake", 1, Mechanism="PLAIN")["ErrorCode"] == 0
    return say(connection, f"\0{user}\0{password}")


def stranger(broker: Broker) -> Connection:
    return Connection(broker.ports["SASL_PLAINTEXT"])


def log_in(broker: Broker, user: str) -> Connection:
    connection = stranger(broker)
    assert say_password(connection, user)["ErrorCode"] == 0
    return connection


def grant(broker: Broker, *acls: Acl) -> None:
    with broker.connect() as connection:

        def count() -> int:
            return sum(
                len(it["Acls"])
                for it in call(connection, "DescribeAcls", 3, **ANY_ACL)["Resources"]
            )

        expected = count() + len(acls)
        results = call(connection, "CreateAcls", 3, Creations=[it.creation() for it in acls])[
            "Results"
        ]
        assert [it["ErrorCode"] for it in results] == [0] * len(acls), results
        wait_for("the ACLs", lambda: count() == expected)
