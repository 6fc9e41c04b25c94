"""Why a group is behind, with real consumers, in `group describe`, `top` and the metrics.

Every scene starts at once, so that their waits overlap. Unless a scene says otherwise, its
consumers have librdkafka's default client id, which all the others share.
"""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import admin
from harness.broker import Broker
from harness.errors import Error
from harness.groups_classic import Identity
from harness.groups_fixtures import await_coordinator
from harness.groups_offsets import Committed, commit
from harness.lagging import SLOW_SECONDS, Cause, Scene, set_quota, top, top_text
from harness.paths import sapwood_binary
from harness.process import run, wait_for
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.security import PASSWORD, Acl, Kind, Operation, grant, guarded
from harness.tools import tool_command
from harness.wire import HOST

pytestmark = pytest.mark.sapwood_only

SETTINGS = {"sapwood.groups.lag.threshold.ms": 2000, "group.initial.rebalance.delay.ms": 0}
# A slow consumer takes longer over this than any test runs.
BACKLOG = 3000
# Kafka dates records only by their producers' word, so a minute-old backlog can be written at once.
OLD = 60_000
UNCOMMITTED = {"isolation.level": "read_uncommitted"}


class Staged(NamedTuple):
    scene: Scene
    causes: list[Cause]
    # Some words of the reason that `group describe` gives.
    reason: str = ""


Stage = Callable[[Broker, ExitStack], Staged]


def as_user(broker: Broker, user: str) -> dict[str, str]:
    return {
        "bootstrap.servers": f"{HOST}:{broker.ports['SASL_PLAINTEXT']}",
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": PASSWORD,
    }


def slow_member(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack, partitions=2)
    _, slow = scene.members(2)
    slow.handling_seconds = SLOW_SECONDS
    for partition in 0, 1:
        scene.write(BACKLOG, partition, age_ms=OLD)
    return Staged(scene, [Cause("slow_member", slow.member_id)], "making progress, but")


def stuck_member(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    (member,) = scene.members(1, {"group.protocol": "consumer"})
    member.sticks_after, member.handling_seconds = 10, SLOW_SECONDS
    scene.write(100, age_ms=OLD)
    return Staged(scene, [Cause("slow_member", member.member_id)], "stopped making progress")


def paused_partition(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack, partitions=2)
    member = scene.read()
    scene.write(10)
    scene.await_commit(10)
    member.pauses = 0
    wait_for("the pause", lambda: member.pauses is None)
    scene.write(BACKLOG)
    scene.feed(1)
    return Staged(scene, [Cause("slow_member", member.member_id)], "may have paused")


def held_up_rebalance(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    (member,) = scene.members(1)
    member.sticks_after = 10
    scene.write(10)
    scene.await_commit(10)
    scene.read()
    wait_for("the rebalance", lambda: scene.report()["group"]["state"] == "PreparingRebalance")
    scene.write(10)
    return Staged(scene, [Cause("slow_member", member.member_id)], "rebalance is waiting")


def hot_partition(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack, partitions=3)
    for member in scene.members(3):
        member.handling_seconds = SLOW_SECONDS
    for partition, records in enumerate([10, BACKLOG, 10]):
        scene.write(records, partition, age_ms=OLD)
    return Staged(scene, [Cause("hot_partition", "1")], "far more records")


def hot_partition_and_its_neighbour(broker: Broker, stack: ExitStack) -> Staged:
    """One member reads both, a few records of each in turn."""
    scene = Scene(broker, stack, partitions=2)
    for partition, records in enumerate([BACKLOG, 4 * BACKLOG]):
        scene.write(records, partition, age_ms=OLD)
    scene.read({"max.partition.fetch.bytes": 200}).handling_seconds = SLOW_SECONDS / 2
    return Staged(scene, [Cause("hot_partition", "1")], "far more records")


def no_member(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    member = scene.read()
    scene.write(10)
    scene.await_commit(10)
    member.stop()
    scene.write(10)
    return Staged(scene, [Cause("no_member")], "no consumer")


def records_lost(broker: Broker, stack: ExitStack) -> Staged:
    scene = no_member(broker, stack).scene
    with broker.connect() as connection:
        assert admin.delete_records(connection, scene.topic, 15)[0] == Error.NONE
    return Staged(scene, [Cause("records_lost"), Cause("no_member")], "were deleted")


def open_transaction(broker: Broker, stack: ExitStack) -> Staged:
    """Beside a group that reads the same topic uncommitted, and after an aborted transaction."""
    scene = Scene(broker, stack)
    scene.write(10, age_ms=OLD)
    assert scene.open_transaction().end(commits=False) == Error.NONE
    transactor = scene.open_transaction()
    scene.feed()
    scene.beside().read(UNCOMMITTED)
    scene.read()
    return Staged(scene, [Cause("open_transaction", transactor.name)], "open transaction")


def transaction_before_any_commit(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    transactor = scene.open_transaction()
    scene.read()
    return Staged(scene, [Cause("open_transaction", transactor.name)])


def uncommitted_reader_that_keeps_up(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    scene.write(10, age_ms=OLD)
    scene.open_transaction()
    scene.feed()
    scene.read(UNCOMMITTED)
    scene.await_commit(12)
    return Staged(scene, [])


def uncommitted_reader_stuck_at_a_transaction(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    (member,) = scene.members(1, UNCOMMITTED)
    member.sticks_after, member.handling_seconds = 10, SLOW_SECONDS
    scene.write(10)
    scene.open_transaction()
    return Staged(scene, [Cause("slow_member", member.member_id)], "stopped making progress")


def users_quota(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    scene.write(BACKLOG, size=1000)
    scene.read(as_user(broker, "alice"))
    return Staged(scene, [Cause("quota", "user=alice")], "waiting for its quota")


def slow_member_beside_anothers_quota(broker: Broker, stack: ExitStack) -> Staged:
    """The two read one topic from one address under one client id. Only their users differ."""
    scene = users_quota(broker, stack).scene.beside()
    member = scene.read()
    member.handling_seconds = SLOW_SECONDS
    return Staged(scene, [Cause("slow_member", wait_for("its id", lambda: member.member_id))])


def slow_member_that_is_throttled_too(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    set_quota(broker, {"client-id": "prefetcher"}, "consumer_byte_rate", 30_000)
    (member,) = scene.members(1, {"client.id": "prefetcher"})
    member.handling_seconds = 3 * SLOW_SECONDS
    scene.write(BACKLOG, size=1000)
    return Staged(scene, [Cause("slow_member", member.member_id)])


def slow_assigner(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    scene.read({"client.id": "picker"}, assigns=True).handling_seconds = SLOW_SECONDS
    scene.write(BACKLOG, age_ms=OLD)
    return Staged(scene, [Cause("slow_member", f"picker@{HOST}")])


def assigner_that_keeps_up(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    scene.feed()
    scene.read({"auto.commit.interval.ms": 3000}, assigns=True)
    scene.await_commit()
    return Staged(scene, [])


def assigner_that_has_gone(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    reader = scene.read(assigns=True)
    scene.write(10, age_ms=OLD)
    scene.await_commit(10)
    reader.stop()
    scene.write(10, age_ms=OLD)
    return Staged(scene, [Cause("no_member")])


def clients_quota(broker: Broker, stack: ExitStack) -> Staged:
    scene = Scene(broker, stack)
    set_quota(broker, {"client-id": scene.group}, "consumer_byte_rate", 20_000)
    stack.callback(set_quota, broker, {"client-id": scene.group}, "consumer_byte_rate", None)
    scene.write(BACKLOG, size=1000, age_ms=OLD)
    scene.read({"client.id": scene.group, "fetch.message.max.bytes": 11_000})
    return Staged(scene, [Cause("quota", f"client-id={scene.group}")])


STAGES: list[Stage] = [
    *(slow_member, stuck_member, paused_partition, held_up_rebalance, hot_partition),
    *(hot_partition_and_its_neighbour, no_member, records_lost, users_quota, clients_quota),
    *(slow_member_beside_anothers_quota, slow_member_that_is_throttled_too),
    *(open_transaction, transaction_before_any_commit),
    *(uncommitted_reader_that_keeps_up, uncommitted_reader_stuck_at_a_transaction),
    *(slow_assigner, assigner_that_keeps_up, assigner_that_has_gone),
]


@contextmanager
def staging(broker: Broker, stages: list[Stage]) -> Iterator[dict[Stage, Staged]]:
    stacks = [ExitStack() for _ in stages]
    with ThreadPoolExecutor(len(stages)) as threads:
        try:
            staged = threads.map(lambda stage, stack: stage(broker, stack), stages, stacks)
            yield dict(zip(stages, staged, strict=True))
        finally:
            list(threads.map(ExitStack.close, stacks))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sapwood]:
    settings = guarded(["alice", "bob", "carol"]) | SETTINGS
    home = tmp_path_factory.mktemp("lag")
    with Sapwood(home, settings, shards=2, protocols=["SASL_PLAINTEXT"]) as daemon:
        grant(daemon, *(Acl("alice", Operation.READ, it, "*") for it in (Kind.TOPIC, Kind.GROUP)))
        set_quota(daemon, {"user": "alice"}, "consumer_byte_rate", 20_000)
        yield daemon


@pytest.fixture(scope="module")
def staged(daemon: Sapwood) -> Iterator[Mapping[Stage, Staged]]:
    with staging(daemon, STAGES) as staged:
        yield staged


def settle(look: Callable[[], object], expected: object) -> None:
    """Waits for the answer, and shows the last one if it never comes."""
    seen = []

    def has_come() -> bool:
        seen.append(look())
        time.sleep(0 if seen[-1] == expected else 0.3)
        return seen[-1] == expected

    try:
        wait_for(str(expected), has_come)
    except TimeoutError:
        assert seen[-1] == expected


@pytest.mark.quick
@pytest.mark.parametrize("stage", STAGES, ids=lambda it: it.__name__)
def test_all_three_places_give_the_cause(staged, stage):
    scene, causes, reason = staged[stage]
    settle(scene.in_metrics, causes)
    settle(lambda: reason in scene.describe()[0], True)
    settle(scene.described, causes)
    settle(scene.in_top, causes)
    text = scene.describe()[0]
    for cause, subject in causes:
        assert f"\n{cause}: {scene.topic}:" in text
        assert (subject or "") in text
        assert "\n  remedy: " in text


@pytest.mark.quick
def test_the_throttled_user_and_client_are_among_the_busiest(daemon, staged):
    def throttled() -> set[tuple[str, ...]]:
        report = top(daemon, "1s")
        rows = [it for it in report["users"] + report["clients"] if it["throttled_ratio"] > 0.3]
        assert all(it["egress_bytes_per_second"] > 0 for it in rows)
        return {(it["user"], it.get("client_id")) for it in rows}

    expected = {("alice", None), ("alice", "rdkafka")}
    wait_for("alice's waits", lambda: expected <= throttled())
    assert "THROTTLED" in top_text(daemon, interval="1s")


@pytest.mark.quick
def test_a_cause_reveals_only_what_the_acls_allow(daemon, staged, tmp_path: Path):
    def flags(user: str) -> list[str]:
        settings = as_user(daemon, user)
        address = settings.pop("bootstrap.servers")
        file = tmp_path / user
        file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        return ["--bootstrap", address, "--command-config", str(file)]

    throttled, held = staged[users_quota], staged[open_transaction]
    for scene, causes, _ in throttled, held:
        settle(scene.described, causes)
    refused = [sapwood_binary(), "group", "describe", held.scene.group, *flags("carol")]
    assert b"GROUP_AUTHORIZATION_FAILED" in run(refused, exit_code=1).stderr

    # Its own quota is no secret from a user.
    assert throttled.scene.described(*flags("alice")) == throttled.causes
    grant(daemon, Acl("bob", Operation.DESCRIBE, Kind.GROUP, "*"))
    gone = staged[records_lost].scene
    assert gone.described(*flags("bob")) == []
    grant(daemon, Acl("bob", Operation.DESCRIBE, Kind.TOPIC, "*"))
    assert gone.described(*flags("bob")) == staged[records_lost].causes
    assert throttled.scene.described(*flags("bob")) == [Cause("quota")]
    assert held.scene.described(*flags("bob")) == [Cause("open_transaction")]
    grant(
        daemon,
        Acl("bob", Operation.DESCRIBE, Kind.TRANSACTIONAL_ID, "*"),
        Acl("bob", Operation.DESCRIBE_CONFIGS, Kind.CLUSTER, "kafka-cluster"),
    )
    for scene, causes, _ in throttled, held:
        assert scene.described(*flags("bob")) == causes


@pytest.mark.quick
def test_a_group_that_never_commits_has_a_series_and_no_false_lag(daemon):
    with ExitStack() as stack:
        scene = Scene(daemon, stack, partitions=2)
        scene.write(10, 1)
        member = scene.read({"enable.auto.commit": False})
        wait_for("the records", lambda: member.handled == 10)
        series = daemon.metrics().series("sapwood_consumergroup_uncommitted_partitions")
        labels = {"consumergroup": scene.group, "topic": scene.topic, "partition": "1"}
        own = [it[1:] for it in series if it.labels["consumergroup"] == scene.group]
        assert own == [(labels, 1)]
        (row,) = [it for it in top(daemon)["groups"] if it["group"] == scene.group]
        assert (row["members"], row["lag_records"], row["cause"]) == (1, None, None)


@pytest.mark.quick
def test_an_old_marker_does_not_make_a_new_record_look_late(daemon):
    with ExitStack() as stack:
        scene = Scene(daemon, stack)
        assert scene.open_transaction().end(commits=True) == Error.NONE
        connection = stack.enter_context(daemon.connect())
        call(connection, "FindCoordinator", 1, Key=scene.group, KeyType=0)
        # As many clients do, it commits the offset after its last record, which is the marker's.
        errors = commit(connection, Identity(scene.group), {(scene.topic, 0): Committed(1)})
        assert set(errors.values()) == {Error.NONE}
        time.sleep(2)
        began = time.monotonic()
        scene.write(1)
        age = daemon.metrics().value("sapwood_consumergroup_lag_seconds", consumergroup=scene.group)
        assert age <= time.monotonic() - began + 1


@pytest.mark.quick
def test_a_partition_that_changes_hands_has_not_lost_its_member(tmp_path):
    settings = {"sapwood.groups.lag.threshold.ms": 3_600_000}
    with Sapwood(tmp_path, settings) as daemon, ExitStack() as stack:
        scene = Scene(daemon, stack, partitions=2)
        leaving, staying = scene.members(2, {"group.protocol": "consumer"})
        scene.write(1)
        scene.await_commit()
        leaving.stop()
        scene.write(1)

        def has_taken_over() -> bool:
            assert scene.in_metrics() == []
            return staying.handled > 0

        wait_for("the other member", has_taken_over)


def test_a_cause_holds_through_rebalances_and_ends_when_the_group_has_caught_up(daemon):
    with ExitStack() as stack:
        scene = Scene(daemon, stack)
        members = [scene.read()]
        members[0].handling_seconds = SLOW_SECONDS
        scene.write(BACKLOG)
        wait_for("the cause", scene.in_metrics)
        for _ in range(3):
            members.append(scene.read())
            members[-1].handling_seconds = SLOW_SECONDS
            for _ in range(20):
                assert [it.cause for it in scene.in_metrics()] == ["slow_member"]
                time.sleep(0.1)
        for member in members:
            member.handling_seconds = 0
        settle(scene.in_metrics, [])


def start_java(scene: Scene, *flags: str, stdout: int) -> subprocess.Popen[bytes]:
    command = [
        *tool_command("kafka-console-consumer"),
        "--bootstrap-server",
        scene.broker.bootstrap,
    ]
    command += ["--topic", scene.topic, "--group", scene.group, "--from-beginning", *flags]
    java = scene.stack.enter_context(subprocess.Popen([str(it) for it in command], stdout=stdout))
    scene.stack.callback(java.kill)
    return java


def test_javas_consumer_is_seen_to_be_swamped_while_the_hot_partition_waits_its_turn(daemon):
    with ExitStack() as stack:
        scene = Scene(daemon, stack, partitions=2)
        for partition, records in enumerate([BACKLOG, 4 * BACKLOG]):
            scene.write(records, partition, size=1000)
        settings = ["client.id=swamped", "max.poll.records=5", "auto.commit.interval.ms=200"]
        flags = [f"--consumer-property={it}" for it in settings]
        printed = start_java(scene, *flags, stdout=subprocess.PIPE).stdout
        assert printed

        def handle_some() -> list[Cause]:
            assert len(printed.read(10_000)) == 10_000
            return scene.in_metrics()

        settle(handle_some, [Cause("hot_partition", "1")])


def test_javas_consumer_is_seen_to_wait_for_its_quota_and_for_a_transaction(daemon):
    with ExitStack() as stack:
        scene = Scene(daemon, stack)
        set_quota(daemon, {"client-id": "console-consumer"}, "consumer_byte_rate", 20_000)
        scene.write(BACKLOG, size=1000)
        transactor = scene.open_transaction()
        start_java(scene, "--isolation-level", "read_committed", stdout=subprocess.DEVNULL)
        settle(scene.in_metrics, [Cause("quota", "client-id=console-consumer")])
        set_quota(daemon, {"client-id": "console-consumer"}, "consumer_byte_rate", None)
        settle(scene.in_metrics, [Cause("open_transaction", transactor.name)])
        assert transactor.end(commits=True) == Error.NONE
        seen = set()

        def has_read_all() -> bool:
            seen.update(scene.in_metrics())
            return scene.report()["group"]["lag_records"] == 0

        wait_for("the last commit", has_read_all)
        assert seen == set()


@pytest.mark.quick
def test_on_kafka_it_gives_what_the_protocol_shows_and_claims_no_more(kafka):
    certain: list[Stage] = [slow_member, hot_partition, no_member, records_lost, open_transaction]
    certain += [uncommitted_reader_that_keeps_up, hot_partition_and_its_neighbour]
    doubts: dict[Stage, str] = {
        clients_quota: "whether a quota is holding it back",
        stuck_member: "stuck, gone, or only commits rarely",
        assigner_that_has_gone: "stuck, gone, or only commits rarely",
    }
    await_coordinator(kafka)
    with staging(kafka, [*certain, *doubts]) as staged, ThreadPoolExecutor(len(staged)) as threads:

        def check(stage: Stage) -> None:
            scene, causes, _ = staged[stage]
            scene.await_commit()
            if stage in certain:
                settle(lambda: scene.described("--wait"), causes)
                return

            def owns_up() -> bool:
                text, notes = scene.describe("--wait")
                assert "cause=-" in text
                return doubts[stage] in notes

            wait_for(f"the note on {stage}", owns_up)

        list(threads.map(check, staged))

        # A script is not kept waiting.
        text, notes = staged[slow_member].scene.describe()
        assert "cause=-" in text
        assert "add --wait" in notes
        scene, causes, _ = staged[records_lost]
        assert scene.described() == causes
