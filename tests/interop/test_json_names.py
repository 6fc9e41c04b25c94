"""Every command's JSON takes its names from one vocabulary, in which a thing has one name.

A new field goes in the manual and in `VOCABULARY`, unless a name there already says the same thing.
"""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.batches import YESTERDAY
from harness.commands import succeed
from harness.kafka import Kafka
from harness.paths import REPO, sapwood_binary
from harness.planner_advice import Observed
from harness.process import PATIENCE_SECONDS, environment, run, wait_for
from harness.sapwood import Sapwood
from harness.security import guarded
from harness.transactions import Transactor
from harness.wire import HOST

pytestmark = pytest.mark.sapwood_only

TEXT, WHOLE, NUMBER, FLAG = {str}, {int}, {int, float}, {bool}
UNIT = re.compile(r"(^|_)(bytes|records|offsets?|seconds|ms|ratio|per_second|timestamp)(_|$)")
# Each kind of name, with the types that its values have.
VOCABULARY = {
    "what identifies a thing": (
        TEXT,
        """client_id cluster_id file group host instance_id ip member_id principal quota resource
        setting synonym topic topic_id transactional_id user""",
    ),
    "a number that identifies a thing": (
        WHOLE,
        """base_sequence batch_position coordinator coordinator_epoch crc entry from_position
        generation hot_partition last_sequence leader leader_epoch limits_year node_id partition
        position producer_epoch producer_id shard slowest_partition""",
    ),
    "a count, which is named for what it counts": (
        WHOLE,
        """acls batches batches_skipped brokers connections consumer_partitions current_partitions
        damaged_files errors files gap_entries index_entries interruptions iterations members
        metric_series offsets partitions partitions_offline partitions_to_keep_up
        partitions_to_recover producer_partitions records replication_factor segments time_entries
        units units_while_catching_up users windows workers""",
    ),
    "an amount, which has its unit in its name": (
        NUMBER,
        """avg_bytes_per_second awaiting_cleanup_bytes base_offset batch_bytes broker_bytes
        budget_seconds busy_ratio bytes_per_second bytes_per_second_each bytes_set_aside bytes_to_go
        catch_up_seconds clock_lag_seconds committed_offset compacted_bytes compression_ratio
        copied_bytes copy_bytes daily_bytes delete_horizon_timestamp disk_bytes downtime_seconds
        egress_bytes_per_second egress_records_per_second end_offset filesystem_bytes first_offset
        first_timestamp free_bytes grown_copy_bytes headroom_ratio idle_seconds
        ingress_bytes_per_second ingress_records_per_second interval_seconds keys_moved_ratio
        lag_bytes lag_records lag_seconds last_offset last_stable_offset last_timestamp linked_bytes
        lost_records max_latency_seconds max_timestamp mean_sync_seconds measured_timestamp
        memory_budget_bytes memory_bytes memory_used_bytes new_offset observed_seconds offset
        offsets_to_go old_offset open_seconds overhead_bytes p50_seconds p99_seconds
        peak_bytes_per_second processing_seconds record_bytes records_left records_per_second
        records_to_go requests_per_second retained_bytes retention_bytes retention_ms
        retention_seconds segment_bytes segment_seconds size_bytes start_offset start_timestamp
        sustained_bytes_per_second syncs_per_second throttled_ratio timeout_seconds timestamp
        total_bytes window_bytes_per_second window_seconds""",
    ),
    "a number that has no unit, or has `unit` beside it": (
        NUMBER,
        "cv efficiency limit max_cv multiplier skew",
    ),
    "a word or a sentence": (
        TEXT,
        """acks assignor backend base64 basis broker catch_up cause check codec effect experiment
        explanation found kind limited_by marker mechanism metadata operation pattern_type
        permission problem protocol_type reason remedy resource_type set_by source state subject
        text tier type unit verdict version""",
    ),
    "yes or no": (
        FLAG,
        """aborts_open_transactions chosen compacted complete control default_client_id default_ip
        default_user internal log_append_time measured passed read_only sensitive stable standard
        throttled transactional""",
    ),
    "a list of texts": (TEXT, "bootstrap topic_names warnings"),
    "a list of brokers' ids": (WHOLE, "in_sync_replicas replicas"),
    "the value of a setting or of an input": (TEXT | NUMBER, "value"),
}
TYPES = {name: types for types, names in VOCABULARY.values() for name in names.split()}
# The planner's commands have layouts of their own, on another page.
PLANNER = {"plan", "measure", "advise"}
MANUAL = "".join(it.read_text() for it in (REPO / "docs").glob("*commands.md"))
NEED_KAFKA = {"import", "export"}


def fields(value, name=None):
    """Each name that has a plain value, with that value. Other names are those of sections."""
    if isinstance(value, list):
        for item in value:
            yield from fields(item, name)
    elif not isinstance(value, dict):
        yield name, value
    elif value.keys() == {"value", "unit", "source"}:
        # An input of the planner. It may be a count or an amount, and is always a float.
        number = value["value"]
        yield name, int(number) if number == int(number) else number
    elif name != "ratios":
        for key, item in value.items():
            yield from fields(item, key)


def strays(report):
    return {
        f"{name}={value!r}"
        for name, value in fields(report)
        if value is not None and type(value) not in TYPES.get(name, ())
    }


def names_in_manual(command):
    """The words in code under the command's heading. `topic` shares a table with `config`."""
    wanted = {command, "config"} if command == "topic" else {command}
    sections = (it.partition("\n") for it in MANUAL.split("\n## "))
    text = "".join(body for heading, _, body in sections if wanted & set(heading.split()))
    return set(re.findall(r'(?<=[`"])\w+(?=[`"])', text))


def commands_with_json(*words):
    text = run([sapwood_binary(), *words, "--help"]).stdout.decode()
    listing = text.partition("Commands:\n")[2].partition("\n\n")[0]
    names = set(re.findall(r"^  ([a-z-]+)", listing, re.MULTILINE)) - {"help"}
    found = {it for name in names for it in commands_with_json(*words, name)}
    return found | ({" ".join(words)} if re.search(r"^ +--json", text, re.MULTILINE) else set())


class Reports:
    def __init__(self):
        self.checked = set()

    def check(self, command, arguments=""):
        """The exit code is left to the command's own tests."""
        words = [sapwood_binary(), *command.split(), *shlex.split(arguments), "--json"]
        done = subprocess.run(
            words, capture_output=True, env=environment(), timeout=PATIENCE_SECONDS
        )
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        assert strays(report) == set(), f"{command} {arguments}"
        if (name := command.split()[0]) not in PLANNER:
            missing = {it for it, _ in fields(report)} - names_in_manual(name)
            assert missing == set(), f"the manual lacks fields of {command}"
        self.checked.add(command)
        return report

    def check_rows(self, command, arguments=""):
        report = self.check(command, arguments)
        assert next(iter(report.values())), f"{command} {arguments} has no names to check"


@pytest.mark.quick
def test_the_vocabulary_has_each_name_once_and_every_amount_has_its_unit():
    assert len(TYPES) == sum(len(names.split()) for _, names in VOCABULARY.values())
    _, amounts = VOCABULARY["an amount, which has its unit in its name"]
    assert [it for it in amounts.split() if not UNIT.search(it)] == []
    assert strays({"groups": [{"id": "g", "lag": 1, "partition": "t-0", "group": "g"}]}) == {
        "id='g'",
        "lag=1",
        "partition='t-0'",
    }


def check_planner(reports, broker):
    handler = "--processing-time 5ms --workers 2 --efficiency 0.8"
    reports.check("plan", f"--avg 2MB/s --current 3 {handler} --tier basic")
    brief = f"--bootstrap {broker.bootstrap} --window 100ms"
    runs = {
        "measure ingress": "--partitions 1",
        "measure egress": "--processing-time 5ms",
        "measure scaling": "--workers 1 --processing-time 5ms",
    }
    with ThreadPoolExecutor() as pool:
        for report in pool.map(lambda it: reports.check(it, f"{runs[it]} {brief}"), runs):
            assert report["steps"]


def check_running(reports, broker, topic):
    at, url = f"--bootstrap {broker.bootstrap}", f"--url http://{HOST}:{broker.metrics_port}"
    acl = f"--topic {topic} --allow-principal User:u --operation Read {at}"
    succeed(broker, "quota set --user u --client c --producer-byte-rate 1MB/s")
    run([sapwood_binary(), "user", "add", "u", "--password-stdin", *at.split()], b"secret")
    for command, arguments in {
        "topic list": at,
        "topic describe": f"{topic} {at}",
        "group list": at,
        "group describe": f"g {at}",
        "group reset": f"g --to-earliest {at}",
        "user list": at,
        "acl add": acl,
        "acl list": at,
        "acl delete": acl,
        "quota list": at,
        "quota describe": f"--user u --client c {at}",
        "config list": at,
        "config describe": f"--topic {topic} retention.ms {at}",
        "transaction list": at,
        "transaction describe": f"open {at}",
        "transaction producers": f"--topic {topic} {at}",
        "top": f"--interval 200ms {url}",
    }.items():
        reports.check_rows(command, arguments)
    # Its rows are those of `producers`.
    reports.check("transaction find-hanging", at)
    wait_for("advice", lambda: reports.check("advise", f"{topic} {url}")["topics"][0]["groups"])
    # A terminal may take U+009B for the start of a command.
    succeed(broker, f"group reset '\x9b2J' --topic {topic} --to-earliest --execute")
    advise = [sapwood_binary(), "advise", topic, *url.split(), "--json"]
    wait_for("the name", lambda: rb'"\u009b2J"' in run(advise).stdout)
    lines = succeed(broker, f"consume {topic} --from-beginning --max-records 1 --format json")
    assert strays(json.loads(lines)) == set()


def check_stopped(reports, broker, topic):
    data, partition = broker.data_dir, broker.partition_dir(topic)
    first = partition / f"{0:020}"
    for arguments in [
        f"{partition}",
        f"{partition} --records",
        f"{partition} --time {YESTERDAY - 1}",
        *(f"{first}.{it}" for it in ("log", "index", "timeindex", "txnindex")),
    ]:
        reports.check_rows("inspect", arguments)
    reports.check_rows("doctor", f"--data-dir {data} --listen {broker.bootstrap}")
    with first.with_suffix(".log").open("r+b") as log:
        log.seek(65)
        log.write(b"damage")
    reports.check_rows("verify", f"{data}")
    assert reports.check("repair", f"{data}")["losses"]


@pytest.mark.quick
def test_every_command_keeps_to_the_vocabulary(tmp_path):
    reports, backup = Reports(), tmp_path / "backup"
    broker = Observed(tmp_path / "broker", window_seconds=1)
    broker.settings |= {it: guarded([])[it] for it in ("authorizer.class.name", "super.users")}
    with broker, Transactor(broker, v2=True, name="open") as producer:
        topic = broker.create_topic({"index.interval.bytes": 1, "retention.ms": 10**10})
        doomed = broker.create_topic()
        producer.init(timeout_ms=900_000)
        for commits in False, True:
            producer.send((topic, 0))
            producer.end(commits=commits)
        producer.send((topic, 0))
        succeed(broker, f"group reset g --topic {topic} --to-offset 1 --execute")
        check_running(reports, broker, topic)
        check_planner(reports, broker)
        reports.check("backup", f"{backup} --data-dir {broker.data_dir}")
        succeed(broker, f"topic delete {doomed}")
        succeed(broker, f"topic alter {topic} --config cleanup.policy=compact")
        reports.check_rows("backup", f"{backup} --data-dir {broker.data_dir}")
        broker.stop()
    check_stopped(reports, broker, topic)

    restored = Sapwood(tmp_path / "restored")
    reports.check_rows("restore", f"{backup} --list")
    reports.check_rows("restore", f"{backup} --data-dir {restored.data_dir}")
    with restored:
        for command in "retention status", "retention resume":
            reports.check_rows(command, f"--bootstrap {restored.bootstrap}")
    assert reports.checked | NEED_KAFKA == commands_with_json()


def test_import_and_export_keep_to_the_vocabulary(tmp_path):
    reports, data = Reports(), tmp_path / "data"
    with Kafka(tmp_path / "kafka") as kafka:
        kafka.create_topic(name="t")
        kafka.stop()
        source = f"{kafka.data_dir} --data-dir {data}"
        reports.check_rows("import", f"{source} --source-config {kafka.properties}")
        wanted = run([sapwood_binary(), "export", "--data-dir", data, "--print-topics"])
        kafka.start()
        succeed(kafka, "topic alter t" + wanted.stdout.decode().partition("-factor 1")[2])
        kafka.stop()
    reports.check_rows("export", source)
    assert reports.checked == NEED_KAFKA
