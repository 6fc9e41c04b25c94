"""Kafka's own decoders find the same in both brokers' `__consumer_offsets`."""

import json
import re
import shutil
import time
from base64 import urlsafe_b64decode
from contextlib import suppress
from uuid import UUID

import pytest

from harness import api, groups_admin
from harness.batches import HOUR_MS
from harness.errors import Error
from harness.groups_admin import OFFSETS_TOPIC, offsets_partition
from harness.groups_twins import NO_UUID, without_uuids
from harness.process import run, wait_for
from harness.segments import read_batches, segment_files
from harness.tools import tool, tool_command

pytest_plugins = ["harness.groups_fixtures"]
pytestmark = [pytest.mark.quick, pytest.mark.parametrize("protocol", ["classic", "consumer"])]

# The types of keys.
OFFSET, CLASSIC_GROUP, GROUP_EPOCH, MEMBER, TARGET_EPOCH, TARGET, PROGRESS = 1, 2, 3, 5, 6, 7, 8
LIVE_TYPES = {
    "classic": {OFFSET, CLASSIC_GROUP},
    "consumer": {OFFSET, GROUP_EPOCH, MEMBER, TARGET_EPOCH, TARGET, PROGRESS},
}
# With these optional fields Kafka puts off work that sapwood does at once.
KAFKAS_ALONE = "metadataHash", "assignmentTimestamp"


def decoder(group):
    """For JSON, in which it checks and blanks what cannot be the same on two brokers."""
    topic_ids = {it.id: it.name for it in groups_admin.topics(group.connection).values()}

    def comparable(fields):
        for name in fields.keys() & {"commitTimestamp", "currentStateTimestamp"}:
            assert abs(fields[name] - time.time() * 1000) < HOUR_MS
            fields[name] = "now"
        if "topicId" in fields:
            fields["topicId"] = topic_ids[UUID(bytes=urlsafe_b64decode(fields["topicId"] + "=="))]
        return {name: value for name, value in fields.items() if name not in KAFKAS_ALONE}

    return json.JSONDecoder(object_hook=comparable)


def live(group, records):
    """What compaction would leave of the group's records, by type. It has at most one of each."""
    latest = {
        int(key["type"]): value
        for key, value in records
        if group.name in (key["data"].get("group"), key["data"].get("groupId"))
    }
    return {type_: value for type_, value in latest.items() if value}


def end_offset(group):
    partition = offsets_partition(group.name)
    return api.list_offset(group.connection, OFFSETS_TOPIC, api.LATEST, partition=partition).offset


def formatted(group, formatter):
    arguments = f"--topic {OFFSETS_TOPIC} --partition {offsets_partition(group.name)}"
    arguments += f" --offset earliest --max-messages {end_offset(group)}"
    arguments += f" --formatter org.apache.kafka.tools.consumer.{formatter}"
    text = without_uuids(tool("kafka-console-consumer", group.broker.bootstrap, arguments))
    # Nothing separates one record from the next.
    records = decoder(group).decode("[" + text.replace('}{"key":', '},{"key":') + "]")
    return live(group, [(it["key"], it["value"]) for it in records])


def dumped(group):
    directory = group.broker.partition_dir(OFFSETS_TOPIC, offsets_partition(group.name))
    end = end_offset(group)
    # Another test's group may write to the partition while the tool runs.
    copy = group.broker.home / f"{group.name}-up-to-{end}"
    copy.mkdir()

    def copied_records():
        for log in segment_files(directory, ".log"):
            shutil.copy(log, copy)
        with suppress(ValueError):
            count = sum(len(batch.records) for batch in read_batches(copy))
            return count if count >= end else None

    count = wait_for("the files to hold every record and no padding", copied_records)
    files = ",".join(map(str, segment_files(copy, ".log")))
    done = run([*tool_command("kafka-dump-log"), "--offsets-decoder", "--files", files])
    assert done.stderr == b""
    text, decode = without_uuids(done.stdout.decode()), decoder(group).decode
    records = re.findall(r" key: (.*) payload: (.*)", text.replace("<DELETE>", "null"))
    assert len(records) == count
    return live(group, [(decode(key), decode(value)) for key, value in records])


def test_the_offsets_formatter_reads_a_commit(twins, protocol):
    twins.add_member(protocol)
    records = twins.same(lambda it: formatted(it, "OffsetsMessageFormatter"))
    assert records.keys() == {OFFSET}
    assert records[OFFSET]["data"]["offset"] == 1


def test_the_group_formatter_reads_a_classic_group_and_passes_over_the_other_kind(twins, protocol):
    twins.add_member(protocol)
    records = twins.same(lambda it: formatted(it, "GroupMetadataMessageFormatter"))
    members = [it["memberId"] for value in records.values() for it in value["data"]["members"]]
    assert members == ([f"interop-{NO_UUID}"] if protocol == "classic" else [])


def test_dump_log_decodes_a_groups_records_and_their_deletion(twins, protocol):
    members = twins.add_member(protocol)
    assert twins.same(dumped).keys() == LIVE_TYPES[protocol]
    for member in members:
        member.leave()
        assert groups_admin.delete(member.group.connection, twins.name) == {twins.name: Error.NONE}
    assert twins.same(dumped) == {}
