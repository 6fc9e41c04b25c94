"""`sapwood acl` on both brokers. kafka-acls and raw requests say what it has done."""

import json
import re
from contextlib import ExitStack

import pytest

from harness.commands import command, failure, rows, succeed
from harness.errors import Error
from harness.kafka import Kafka
from harness.meddler import Meddler
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.schemas import call
from harness.security import ANY_ACL, DENY, PASSWORD, PREFIXED, Acl, Kind, Operation, grant, guarded
from harness.terminal import Terminal
from harness.tools import tool

pytestmark = pytest.mark.sapwood_only
quick = pytest.mark.quick

FIELDS = (
    "resource_type",
    "pattern_type",
    "resource",
    "principal",
    "host",
    "operation",
    "permission",
)
# The same words go to both programs.
ADDITIONS = [
    "--allow-principal User:a --producer --idempotent --consumer --topic t --topic * --group g"
    " --transactional-id x",
    "--allow-principal User:a --allow-principal User:CN=b,O=c --allow-host 192.0.2.1"
    " --allow-host 192.0.2.2 --deny-principal User:* --deny-host 192.0.2.3 --topic pay-"
    " --group pay- --resource-pattern-type PREFIXED --operation Read --operation Describe",
    "--allow-principal Group:ops --cluster --delegation-token d --operation Describe",
    "--deny-principal User:e --user-principal User:f --operation CreateTokens --operation All",
]


@pytest.fixture(scope="module")
def both(sapwood_type, tmp_path_factory):
    with ExitStack() as stack:
        homes = ((it, tmp_path_factory.mktemp("guarded")) for it in (Kafka, sapwood_type))
        yield [
            stack.enter_context(kind(home, guarded(["alice"]), protocols=["SASL_PLAINTEXT"]))
            for kind, home in homes
        ]


@pytest.fixture(params=[0, 1], ids=["kafka", "sapwood"])
def broker(request, both):
    """It has no ACLs."""
    broker = both[request.param]
    with broker.connect() as connection:
        call(connection, "DeleteAcls", 3, Filters=[ANY_ACL])
    wait_for("the ACLs to go", lambda: not stored(broker))
    return broker


def stored(broker):
    with broker.connect() as connection:
        resources = call(connection, "DescribeAcls", 3, **ANY_ACL)["Resources"]
    return {
        (it["ResourceType"], it["PatternType"], it["ResourceName"], *acl.values())
        for it in resources
        for acl in it["Acls"]
    }


def listed(broker, flags=""):
    """In the spelling of `listed_by_kafka_acls`."""
    found = rows(broker, f"acl list {flags}", *FIELDS)
    return {tuple(it.replace("_", "").lower() for it in row) for row in found}


def listed_by_kafka_acls(broker, flags=""):
    text = tool("kafka-acls", broker.bootstrap, f"--list {flags}").replace("_", "").lower()
    found = set()
    for part in text.split("current acls")[1:]:
        kind, name, pattern = re.search(r"type=(\w+), name=(.*), patterntype=(\w+)", part).groups()
        entries = re.findall(r"principal=(.*), host=(.*), operation=(\w+), \w+=(\w+)", part)
        found |= {(kind, pattern, name, *it) for it in entries}
    return found


@pytest.mark.parametrize(
    "flags", [pytest.param(ADDITIONS[0], marks=quick), *ADDITIONS[1:]], ids=range(len(ADDITIONS))
)
def test_add_and_delete_mean_what_they_do_to_kafka_acls(broker, flags):
    tool("kafka-acls", broker.bootstrap, f"--add {flags}")
    named = rows(broker, f"acl add {flags}", *FIELDS)
    theirs = stored(broker)
    assert len(theirs) == len(named)
    assert rows(broker, "acl list", *FIELDS) == named
    assert rows(broker, f"acl delete {flags}", *FIELDS) == named
    assert stored(broker) == set()
    assert "no such ACL" in failure(broker, f"acl delete {flags}")
    succeed(broker, f"acl delete {flags} --if-exists")
    succeed(broker, f"acl add {flags}")
    assert stored(broker) == theirs


def test_list_finds_what_kafka_acls_finds(broker):
    for flags in ADDITIONS:
        succeed(broker, f"acl add {flags}")
    for flags in [
        "--resource-pattern-type literal",
        "--topic pay-eu --group g --resource-pattern-type match",
        "--topic pay- --topic t --resource-pattern-type any",
        "--topic pay- --principal User:a --resource-pattern-type prefixed",
    ]:
        theirs = listed_by_kafka_acls(broker, flags)
        # With no resource, kafka-acls ignores the type of pattern.
        assert listed(broker, flags if "--topic" in flags else "") == theirs != set(), flags


@quick
def test_list_shows_every_acl_that_applies(broker):
    grant(
        broker,
        Acl("a", Operation.READ, Kind.TOPIC, "orders"),
        Acl("a", Operation.READ, Kind.GROUP, "orders"),
        Acl("b", Operation.WRITE, Kind.TOPIC, "*"),
        Acl("*", Operation.ALL, Kind.TOPIC, "ord", PREFIXED, DENY),
        Acl("a", Operation.READ, Kind.TOPIC, "orders-eu", PREFIXED),
        Acl("a", Operation.READ, Kind.TOPIC, "ord"),
        Acl("\x1b[2J", Operation.READ, Kind.GROUP, "two\nlines"),
    )
    for flags, names in {
        "--topic orders": ["*", "orders", "ord"],
        "--topic a --topic orders-eu-1": ["*", "ord", "orders-eu"],
        "--topic orders --principal User:a": ["orders", "ord"],
        "--topic orders --operation write": ["*", "ord"],
        "--topic orders --principal User:a --operation Describe": ["orders", "ord"],
        "--topic orders --operation Describe --resource-pattern-type literal": [],
        "--topic orders --resource-pattern-type literal": ["orders"],
        "--topic ord --resource-pattern-type any": ["ord", "ord"],
        "--group 'two\nlines'": ["two\nlines"],
        "--cluster": [],
    }.items():
        assert [it for (it,) in rows(broker, f"acl list {flags}", "resource")] == names, flags
    table = succeed(broker, "acl list")
    assert (len(table.splitlines()), "\x1b" in table) == (8, False)


@quick
def test_an_acl_opens_and_closes_a_topic_as_soon_as_the_command_returns(broker, tmp_path):
    topic = broker.create_topic()
    address = f"127.0.0.1:{broker.ports['SASL_PLAINTEXT']}"
    login = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN"]
    secrets = ["sasl.username=alice", f"sasl.password={PASSWORD}"]
    settings = [word for it in [*login, *secrets] for word in ("-X", it)]

    def write(exit_code):
        return run(
            ["kcat", "-P", "-b", address, "-t", topic, *settings], b"v\n", exit_code=exit_code
        )

    assert b"authorization failed" in write(1).stderr
    succeed(broker, f"acl add --allow-principal User:alice --producer --topic {topic}")
    write(0)
    denial = "--deny-principal User:alice --topic top --resource-pattern-type prefixed"
    succeed(broker, f"acl add {denial} --deny-host 192.0.2.1 --operation Write")
    write(0)
    for host in "127.0.0.1", "127.0.0.0/8":
        succeed(broker, f"acl add {denial} --deny-host {host} --operation Write")
        assert b"authorization failed" in write(1).stderr
        succeed(broker, f"acl delete {denial} --deny-host {host} --operation Write")
        write(0)

    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    jaas = f'sasl.jaas.config={module} required username="alice" password="{PASSWORD}";'
    (tmp_path / "alice").write_text("\n".join([*login, jaas]))
    before = stored(broker)
    words = "acl add --allow-principal User:alice --cluster --operation All --command-config"
    as_alice = [sapwood_binary(), *words.split(), tmp_path / "alice", "--bootstrap", address]
    assert b"CLUSTER_AUTHORIZATION_FAILED" in run(as_alice, exit_code=1).stderr
    assert stored(broker) == before


@quick
def test_a_filter_deletes_only_what_it_has_shown_and_only_when_told_to(broker):
    grant(
        broker,
        Acl("a", Operation.READ, Kind.TOPIC, "t"),
        Acl("b", Operation.WRITE, Kind.TOPIC, "t", permission=DENY),
        Acl("a", Operation.ALL, Kind.TOPIC, "t", PREFIXED),
        Acl("*", Operation.READ, Kind.TOPIC, "*"),
        Acl("a", Operation.READ, Kind.GROUP, "t"),
    )
    before = stored(broker)
    shown = run(command(broker, "acl delete --topic t --json"), exit_code=1)
    assert b"add --yes" in shown.stderr
    assert [it["principal"] for it in json.loads(shown.stdout)["acls"]] == ["User:a", "User:b"]
    for answer, exit_code, left in ("\n", 1, 5), ("y\n", 0, 3):
        with Terminal(command(broker, "acl delete --topic t")) as terminal:
            terminal.press(answer)
            assert (terminal.await_exit(), len(stored(broker))) == (exit_code, left)
    assert {it[:3] for it in before - stored(broker)} == {(Kind.TOPIC, 3, "t")}
    done = run(command(broker, "acl delete --principal User:a --yes"))
    assert b"1 other ACL may still" in done.stderr
    assert rows(broker, "acl list", "principal", "resource") == [("User:*", "*")]


@quick
def test_an_ipv6_host_is_spelt_as_kafka_compares_it(broker):
    flags = "--topic t --deny-principal User:a --operation Read"
    succeed(broker, f"acl add {flags} --deny-host ::1")
    assert rows(broker, "acl list", "host") == [("0:0:0:0:0:0:0:1",)]
    succeed(broker, f"acl delete {flags} --deny-host 0::0001")
    assert stored(broker) == set()


@quick
def test_a_slip_in_one_of_several_names_deletes_nothing(broker):
    flags = "--allow-principal User:a --topic t --operation Read"
    succeed(broker, f"acl add {flags} --allow-host 192.0.2.1")
    delete = f"acl delete {flags} --allow-host 192.0.2.1"
    for words, absent in {
        f"{delete} --topic tt": 'topic "tt"',
        f"{delete} --group t": 'group "t"',
        f"{delete} --allow-principal User:aa": '"User:aa"',
        f"{delete} --allow-host 192.0.2.11": '"192.0.2.11"',
        f"{delete} --operation Write": "Write",
        "acl delete --principal User:a --principal User:aa --yes": '"User:aa"',
    }.items():
        assert f"no such ACL for {absent};" in failure(broker, words), words
    assert len(stored(broker)) == 1
    succeed(broker, f"{delete} --topic tt --if-exists")
    assert stored(broker) == set()


def many(flag, count):
    return " ".join(flag.format(n) for n in range(count))


@pytest.mark.parametrize(
    ("added", "count", "chosen", "filter_count"),
    [
        (
            f"--allow-principal User:a --producer {many('--topic t{}', 4000)}",
            12_000,
            "--principal User:a",
            3,
        ),
        # Kafka deletes at most 10,000 for one request.
        (
            f"--allow-principal User:a --operation All {many('--topic t{}', 10_020)}",
            10_020,
            "--principal User:a",
            21,
        ),
        (
            f"--topic t0 --operation Write {many('--allow-principal User:u{}', 2000)}",
            2000,
            "--topic t0",
            1,
        ),
    ],
    ids=["many topics", "too many for one filter", "many users"],
)
def test_thousands_of_acls_go_by_a_few_filters(broker, added, count, chosen, filter_count):
    grant(broker, Acl("b", Operation.WRITE, Kind.TOPIC, "t1"))
    others, filters = stored(broker), []

    def note(request, forward):
        filters.extend(request["Filters"])
        return forward()

    succeed(broker, f"acl add {added}")
    assert len(stored(broker)) == len(listed(broker)) == count + 1
    with Meddler(broker, DeleteAcls=note) as meddler:
        assert len(rows(meddler, f"acl delete {chosen} --yes")) == count
    assert (stored(broker), len(filters)) == (others, filter_count)


def test_an_acl_that_is_added_while_the_user_is_asked_stays(broker):
    succeed(broker, f"acl add --allow-principal User:a --producer {many('--topic t{}', 400)}")
    late = [Acl("a", Operation.WRITE, Kind.TOPIC, "late")]

    def add_afterwards(_, forward):
        response = forward()
        if late:
            grant(broker, late.pop())
        return response

    with (
        Meddler(broker, DescribeAcls=add_afterwards) as meddler,
        Terminal(command(meddler, "acl delete --principal User:a")) as terminal,
    ):
        terminal.press("y\n")
        assert terminal.await_exit() == 0
    assert rows(broker, "acl list", "resource") == [("late",)]


@quick
def test_a_change_that_fails_part_way_says_how_far_it_came(broker):
    def refuse_last(_, forward):
        response = forward()
        results = response.get("Results") or response["FilterResults"]
        results[-1]["ErrorCode"] = Error.POLICY_VIOLATION
        return response

    flags = "--allow-principal User:a --producer --topic t"
    with Meddler(broker, CreateAcls=refuse_last, DeleteAcls=refuse_last) as meddler:
        assert "only 2 of the 3 ACLs were added" in failure(meddler, f"acl add {flags}")
        wait_for("the ACLs", lambda: len(stored(broker)) == 3)
        assert "only 2 of the 3 ACLs were deleted" in failure(meddler, f"acl delete {flags}")


@quick
def test_an_acl_that_could_never_apply_is_refused_with_all_beside_it(broker):
    good = "--allow-principal User:a --topic good"
    for words, message in {
        f"add {good}": "--operation, --producer or --consumer",
        "add --allow-principal User:a --operation Read": "a resource",
        "add --topic t --operation Read": "--allow-principal or --deny-principal",
        f"add {good} --operation Reed": "Read, Write",
        f"add {good} --operation Read --deny-principal bob": "such as User:alice",
        f"add {good} --operation Read --deny-principal user:bob": "would match nobody",
        f"add {good} --operation Read --deny-principal User:": "would match nobody",
        f"add {good} --operation Read --deny-principal User:b,User:c": "repeat the flag",
        f"add {good} --operation Read --deny-principal User:team-*": "repeat the flag",
        f"add {good} --operation Read --deny-host 192.0.2.1": "a --deny-principal for",
        f"add {good} --operation Read --allow-host example.com": "IP address",
        f"add {good} --operation Write --group g": "a group has no Write",
        f"add {good} --operation Read --topic pay-*": '"pay-" with --resource-pattern-type',
        f"add {good} --operation Read --topic a,b": "no topic can match",
        f"add {good} --operation Read --group ''": "expected a name",
        f"add {good} --operation Read --group {'g' * 2000}": "1,024 bytes",
        f"add {good} --operation Read --resource-pattern-type match": "literal or prefixed",
        f"add {good} --producer --group g": "no right on a group",
        f"add {good} --consumer": "--group",
        "delete --yes": "--principal",
        "delete --topic t --producer --yes": "--allow-principal",
    }.items():
        assert message in failure(broker, f"acl {words}", 2), words
    assert stored(broker) == set()


@quick
def test_a_broker_with_no_authorizer_is_named_as_the_cause(kafka, sapwood):
    for broker in kafka, sapwood:
        for words in "list", "add --cluster --allow-principal User:a --operation All":
            assert "authorizer.class.name" in failure(broker, f"acl {words}")
