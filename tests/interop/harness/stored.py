"""All that a data directory holds, as clients see it, in a form that does not change with time."""

from typing import Any

from harness import admin, api, moves
from harness.broker import Broker
from harness.process import wait_for
from harness.schemas import call
from harness.security import ANY_ACL

# So that nothing changes while it is looked at.
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
    "log.cleaner.enable": "false",
}
GROUPS = ["classic", "modern", "by-transaction"]


def describe(broker: Broker) -> dict[str, Any]:
    topics, logs = moves.topics(broker), moves.logs(broker)
    with broker.connect() as connection:

        def own_settings(resource: admin.Resource) -> dict[str | None, str]:
            _, found = admin.describe_configs(connection, resource)
            own = {key: it for key, it in found.items() if it.source != admin.Source.DEFAULT}
            return {key: f"{it.value} from {it.source.name}" for key, it in own.items()}

        def loaded(name: str, version: int, field: str, **fields: object) -> list[Any]:
            def attempt() -> list[Any] | None:
                answers: list[Any] = call(connection, name, version, **fields)[field]
                return None if any(it["ErrorCode"] for it in answers) else answers

            return wait_for("the coordinators", attempt)

        (classic,) = loaded("DescribeGroups", 5, "Groups", Groups=["classic"])
        (modern,) = loaded("ConsumerGroupDescribe", 0, "Groups", GroupIds=["modern"])
        (transaction,) = loaded(
            "DescribeTransactions", 0, "TransactionStates", TransactionalIds=["t"]
        )
        asked = [{"GroupId": it, "Topics": None} for it in GROUPS]
        return {
            "cluster": call(connection, "Metadata", 12, Topics=[])["ClusterId"],
            "topics": {name: it["TopicId"].hex() for name, it in topics.items()},
            "logs": {
                f"{name}-{index}": {
                    "offsets": [log.start, log.end],
                    "batches": [it.hex() for it in log.batches],
                    "epochs": log.epochs,
                    "aborted": [
                        list(it)
                        for it in api.fetch_committed(
                            connection, name, log.start, partition=index
                        ).aborted
                    ],
                }
                for (name, index), log in logs.items()
            },
            "settings": {name: own_settings((admin.TOPIC, name)) for name in topics},
            "group settings": own_settings((admin.GROUP, "modern")),
            "offsets": loaded("OffsetFetch", 8, "Groups", Groups=asked),
            "members": [[it["MemberId"] for it in group["Members"]] for group in (classic, modern)],
            "assignment": repr(
                [classic["Members"][0]["MemberAssignment"], modern["Members"][0]["Assignment"]]
            ),
            "transaction": transaction,
            "users": call(connection, "DescribeUserScramCredentials", 0, Users=None)["Results"],
            "acls": call(connection, "DescribeAcls", 3, **ANY_ACL)["Resources"],
            "quotas": call(connection, "DescribeClientQuotas", 1)["Entries"],
        }
