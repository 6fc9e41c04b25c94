"""Every API is guarded, and by the rights that guard it in Kafka."""

from contextlib import ExitStack

import pytest

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.every_request import OWNERS, every_request
from harness.kafka import Kafka
from harness.process import wait_for
from harness.records import Record
from harness.schemas import advertised, call
from harness.security import (
    ANY_ACL,
    DENY,
    PREFIXED,
    Acl,
    Kind,
    Operation,
    grant,
    guarded,
    log_in,
    stranger,
)
from harness.tools import tool
from harness.transactions import Transactor

pytestmark = [pytest.mark.quick, pytest.mark.timeout(300)]

NEGOTIATION = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
NO_NULL_TOPICS = {("Metadata", 0), ("OffsetFetch", 1)}
DENIALS = {it for it in Error if it.name.endswith("AUTHORIZATION_FAILED")}
NAMED = (Kind.TOPIC, Kind.GROUP, Kind.TRANSACTIONAL_ID)
RIGHTS = {
    "nobody": [],
    "elsewhere": [(Operation.ALL, it, "*", 3, 3, "192.0.2.1") for it in NAMED],
    "barred": [
        *((Operation.ALL, it, "*") for it in NAMED),
        *((Operation.ALL, it, "hid", PREFIXED, DENY) for it in NAMED),
    ],
    "blind": [
        *((Operation.ALL, it, "open", PREFIXED, 3, "127.0.0.1") for it in NAMED),
        *((Operation.DESCRIBE, it, "*", 3, DENY) for it in NAMED),
    ],
    "consumer": [
        (Operation.READ, Kind.GROUP, "*"),
        (Operation.DESCRIBE, Kind.TOPIC, "open"),
        (Operation.WRITE, Kind.TRANSACTIONAL_ID, "open"),
    ],
    **{it.name: [(it, kind, "open", PREFIXED) for kind in NAMED] for it in Operation},
    **{f"CLUSTER_{it.name}": [(it, Kind.CLUSTER, "kafka-cluster")] for it in reversed(Operation)},
}


@pytest.fixture(scope="module")
def both(sapwood_type, tmp_path_factory):
    """Kafka and sapwood, each with the same things in it, and the ids of its topics."""
    few = dict.fromkeys(("offsets.topic.num.partitions", "transaction.state.log.num.partitions"), 1)
    settings = guarded([*RIGHTS, "late"]) | few
    with ExitStack() as stack:
        homes = ((it, tmp_path_factory.mktemp("guarded")) for it in (Kafka, sapwood_type))
        brokers = [
            stack.enter_context(kind(home, settings, protocols=["SASL_PLAINTEXT"]))
            for kind, home in homes
        ]
        yield [(broker, furnish(broker)) for broker in brokers]


@pytest.fixture(params=[0, 1], ids=["kafka", "sapwood"])
def broker(request, both):
    return both[request.param][0]


def furnish(broker):
    grant(broker, *(Acl(user, *it) for user, rights in RIGHTS.items() for it in rights))
    for name in *OWNERS, "open-doomed", "hidden-doomed":
        broker.create_topic(name=name)
    with broker.connect() as connection:
        topics = [{"Name": it, "Partitions": [{}]} for it in OWNERS]
        for name in OWNERS:
            with Transactor(broker, v2=True, name=name) as producer:
                producer.init(timeout_ms=900_000)
                for topic in OWNERS:
                    producer.send((topic, 0))

            def has_committed(group=name):
                call(connection, "FindCoordinator", 0, Key=group)
                answer = call(connection, "OffsetCommit", 8, GroupId=group, Topics=topics)
                return answer["Topics"][0]["Partitions"][0]["ErrorCode"] == Error.NONE

            wait_for("the coordinator", has_committed)
        found = call(connection, "Metadata", 12, Topics=[{"Name": it} for it in OWNERS])["Topics"]
    return {it["Name"]: it["TopicId"] for it in found}


def gist(message, ids, path=()):
    """The names that a response gives, its denials, and the operations that it says are allowed."""
    by_id = [name for name, it in ids.items() if it == message.get("TopicId")]
    texts = [
        it
        for it in message.values()
        if isinstance(it, str) and it.startswith(OWNERS) and " " not in it
    ]
    path = (*path, *(texts or by_id)[:1])
    found = {(path, "named")} if path else set()
    for field, value in message.items():
        if field.endswith("ErrorCode") and value in DENIALS:
            found.add((path, Error(value).name))
        elif field.endswith("AuthorizedOperations") and value >= 0:
            found.add((path, bin(value)))
        for part in value if isinstance(value, list) else [value]:
            found |= gist(part, ids, path) if isinstance(part, dict) else set()
    return found


def walk(broker, ids, user, versions):
    """Each API in its oldest and newest version. What the walk changes shows only if denied."""
    answers = {}
    with log_in(broker, user) as connection:
        for name, requests in every_request(ids).items():
            for version in {versions[name][0], versions[name][-1]}:
                for number, fields in enumerate(requests):
                    if (name, version) in NO_NULL_TOPICS and fields["Topics"] is None:
                        continue
                    found = gist(call(connection, name, version, **fields), ids)
                    answers[name, version, number] = {
                        (path, what)
                        for path, what in found
                        if what.endswith("FAILED") or not "".join(path).endswith(("new", "doomed"))
                    }
    return answers


@pytest.fixture(scope="module")
def versions(both):
    with both[1][0].connect() as connection:
        return advertised(connection)


def test_before_a_login_every_api_but_those_that_negotiate_closes_the_connection(both, versions):
    broker, ids = both[1]
    requests = every_request(ids)
    for name in versions.keys() - NEGOTIATION:
        with stranger(broker) as connection, pytest.raises(ConnectionError):
            call(connection, name, versions[name][-1], **requests[name][0])


def test_every_api_refuses_a_user_without_rights_or_shows_it_nothing(both, versions):
    broker, ids = both[1]
    assert every_request(ids).keys() == versions.keys() - NEGOTIATION
    lists = {
        "ListGroups",
        "ListTransactions",
        "DescribeCluster",
        "DescribeLogDirs",
        "DescribeTopicPartitions",
        "Metadata",
    }
    for (name, *case), found in walk(broker, ids, "nobody", versions).items():
        denied = {path for path, what in found if what.endswith("FAILED")}
        assert denied or name in lists, (name, case)
        assert all(any(path[: len(it)] == it for it in denied) for path, _ in found if path), (
            name,
            case,
            found,
        )


def test_each_right_opens_what_it_opens_in_kafka(both, versions):
    differences = []
    for user in RIGHTS:
        theirs, ours = (walk(*it, user, versions) for it in both)
        differences += [
            (user, *it, theirs[it] - ours[it], ours[it] - theirs[it])
            for it in ours
            if ours[it] != theirs[it]
        ]
    assert not differences, "\n".join(map(str, differences))


def test_a_hidden_topics_id_and_a_pages_cursor_do_not_give_its_name_away(both):
    for broker, ids in both:
        with log_in(broker, "consumer") as connection:
            asked = [{"TopicId": ids["hidden"], "Name": None}]
            for name, version, field in (
                ("Metadata", 12, "Topics"),
                ("DeleteTopics", 6, "Responses"),
            ):
                (topic,) = call(
                    connection,
                    name,
                    version,
                    Topics=asked,
                    **({"TimeoutMs": 9000} if version == 6 else {}),
                )[field]
                assert (topic["ErrorCode"], topic["Name"]) == (
                    Error.TOPIC_AUTHORIZATION_FAILED,
                    None,
                )
            page = call(connection, "DescribeTopicPartitions", 0, ResponsePartitionLimit=1)
            assert ([it["Name"] for it in page["Topics"]], page["NextCursor"]) == (["open"], None)


def test_a_change_reaches_an_open_connection_and_its_fetch_session(broker):
    topic, batch = broker.create_topic(), encode_batch([Record(None, b"v")])
    with log_in(broker, "late") as user, broker.connect() as admin:
        assert api.produce(user, topic, batch).error == Error.TOPIC_AUTHORIZATION_FAILED
        grant(broker, Acl("late", Operation.ALL, Kind.TOPIC, topic))
        assert api.produce(user, topic, batch).error == Error.NONE
        wanted = [{"Topic": topic, "Partitions": [{"FetchOffset": 1, "PartitionMaxBytes": 1000}]}]
        session = call(user, "Fetch", 12, SessionEpoch=0, Topics=wanted)["SessionId"]

        call(admin, "DeleteAcls", 3, Filters=[ANY_ACL | {"PrincipalFilter": "User:late"}])
        wait_for("the denial", lambda: api.list_offset(user, topic, api.LATEST).error != Error.NONE)
        api.produce(admin, topic, batch)
        (news,) = call(user, "Fetch", 12, SessionId=session, SessionEpoch=1)["Responses"][0][
            "Partitions"
        ]
        assert (news["ErrorCode"], news["Records"]) == (Error.TOPIC_AUTHORIZATION_FAILED, b"")


def test_a_pattern_does_not_assign_hidden_topics(broker):
    beat = {
        "GroupId": "patterned",
        "MemberId": "m",
        "RebalanceTimeoutMs": 9000,
        "SubscribedTopicRegex": "open|hidden",
        "TopicPartitions": [],
    }
    with log_in(broker, "consumer") as connection:

        def assigned():
            answer = call(connection, "ConsumerGroupHeartbeat", 1, **beat)
            beat["MemberEpoch"] = answer["MemberEpoch"]
            return (answer["Assignment"] or {}).get("TopicPartitions")

        assert len(wait_for("an assignment", assigned)) == 1


def test_kafka_acls_adds_lists_and_removes_alike(both):
    who = "--allow-principal User:tool"
    steps = [
        f"--add {who} --producer --topic tool --transactional-id tool --idempotent",
        f"--add {who} --deny-principal User:other --deny-host 192.0.2.1 --operation Read"
        " --topic to --resource-pattern-type prefixed",
        f"--remove --force {who} --operation Write --topic tool",
        "--list --topic tool --resource-pattern-type match --principal User:tool",
    ]
    theirs, ours = (
        [sorted(tool("kafka-acls", broker.bootstrap, it).split()) for it in steps]
        for broker, _ in both
    )
    assert ours == theirs
    assert "operation=READ," in ours[-1]


def test_bad_acls_are_refused(broker):
    sound = Acl("x", Operation.READ, Kind.TOPIC, "t")
    bad = [
        sound._replace(name="").creation(),
        sound._replace(kind=Kind.CLUSTER).creation(),
        sound.creation() | {"Principal": "x"},
    ]
    with broker.connect() as connection:
        for acl in bad:
            assert (
                call(connection, "CreateAcls", 3, Creations=[acl])["Results"][0]["ErrorCode"]
                == Error.INVALID_REQUEST
            )


def test_without_an_authorizer_acls_are_refused(kafka, sapwood):
    for broker in kafka, sapwood:
        with broker.connect() as connection:
            assert (
                call(connection, "DescribeAcls", 3, **ANY_ACL)["ErrorCode"]
                == Error.SECURITY_DISABLED
            )
