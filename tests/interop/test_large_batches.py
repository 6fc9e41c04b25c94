"""Whatever `max.message.bytes` allows is stored and read under every codec, in any memory."""

import json
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import confluent_kafka
import pytest
import zstandard

from harness import api
from harness.batches import HOUR_MS, YESTERDAY, encode_batch, encode_record
from harness.broker import Broker
from harness.clients import CLIENTS, JAVA, Client
from harness.commands import command
from harness.compression import CODECS
from harness.encoding import Reader, varint
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.process import PATIENCE_SECONDS, run, wait_for
from harness.procfs import cpu_seconds, peak_resident_bytes
from harness.records import Record
from harness.sapwood import Sapwood
from harness.segments import fetch_batches, read_batches
from harness.tools import tool

MIB = 1 << 20
# A container of 1 GiB gives the broker this budget, and a host with 48 CPUs gives it 48 shards.
BUDGET_BYTES, SHARDS = 256 * MIB, 48
LARGE_TOPIC = {"max.message.bytes": 100 * MIB}
(FRANZ_GO,) = (it for it in CLIENTS if it.name == "franz-go")
SMALL = Record(b"key", b"small")


@pytest.fixture(scope="module")
def container(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sapwood]:
    settings = {"sapwood.memory.bytes": BUDGET_BYTES, "log.cleaner.backoff.ms": 100}
    with Sapwood(tmp_path_factory.mktemp("container"), settings, shards=SHARDS) as sapwood:
        yield sapwood
        sapwood.stop()


@pytest.fixture(params=["kafka", "container"])
def either(request: pytest.FixtureRequest) -> Broker:
    broker: Broker = request.getfixturevalue(request.param)
    return broker


def text(size: int, seed: int = 0) -> bytes:
    """Every codec shrinks it, and none to less than a quarter."""
    noise = random.Random(seed).randbytes(size // 4 + 32).hex().encode()
    return b"".join(noise[at : at + 64] * 2 for at in range(0, len(noise), 64))[:size]


def write(broker: Broker, topic: str, values: Sequence[bytes], settings: dict[str, str]) -> None:
    """With librdkafka."""
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.bootstrap, **settings})
    producer.list_topics(topic)
    errors: list[object] = []
    for value in values:
        producer.produce(topic, value, partition=0, on_delivery=lambda it, _: errors.append(it))
    producer.flush(PATIENCE_SECONDS)
    assert errors == [None] * len(values)


def read(broker: Broker, topic: str, count: int) -> list[bytes | None]:
    """With librdkafka."""
    settings = {"bootstrap.servers": broker.bootstrap, "receive.message.max.bytes": 200 * MIB}
    with closing(confluent_kafka.Consumer({**settings, "group.id": "none"})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        return [it.value() for it in consumer.consume(count, PATIENCE_SECONDS)]


def zeros(keys: Sequence[bytes], value_bytes: int, window_log: int = 21) -> bytes:
    """A small zstd batch of huge values, whose times are a millisecond apart."""
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    stream = compressor.compressobj()
    value = b"".join(stream.compress(bytes(MIB)) for _ in range(value_bytes // MIB))
    value += stream.flush()
    frames = []
    for delta, key in enumerate(keys):
        front = b"\0" + varint(delta) * 2 + varint(len(key)) + key + varint(value_bytes)
        front = varint(len(front) + value_bytes + 1) + front
        frames += [compressor.compress(front), value, compressor.compress(varint(0))]
    times = [YESTERDAY + delta for delta in range(len(keys))]
    return encode_batch([SMALL] * len(keys), times, codec="zstd", payload=b"".join(frames))


def produce(broker: Broker, topic: str, batch: bytes) -> api.Produced:
    with broker.connect() as connection:
        return api.produce(connection, topic, batch)


@pytest.mark.quick
@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS[1:])
def test_librdkafkas_full_batches_are_taken_by_many_small_shards(
    container: Sapwood, codec: str
) -> None:
    topic = container.create_topic()
    values = [text(1000, seed) for seed in range(3000)]
    # The wait only makes sure that the batches fill up to their default size.
    write(container, topic, values, {"compression.type": codec, "linger.ms": "5000"})
    batches = list(fetch_batches(container, topic))
    assert max(len(it.records) for it in batches) > 950
    assert {it.codec for it in batches} == {codec}
    assert [record.value for it in batches for record in it.records] == values


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS[1:])
@pytest.mark.parametrize("client", [JAVA, FRANZ_GO], ids=lambda it: it.name)
def test_other_clients_largest_default_batches_are_too(
    container: Sapwood, client: Client, codec: str
) -> None:
    topic = container.create_topic()
    records = [Record(None, text(size, size)) for size in (990_000, 100, 990_000, 300_000)]
    client.produce(container, topic, records, codec)
    batches = list(fetch_batches(container, topic))
    assert batches[0].codec == codec
    assert [record for it in batches for record in it.records] == records


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS)
def test_a_record_of_70_mb_is_written_and_read_by_librdkafka(either: Broker, codec: str) -> None:
    topic = either.create_topic(LARGE_TOPIC)
    value = text(70_000_000)
    write(either, topic, [value], {"compression.type": codec, "message.max.bytes": "104857600"})
    is_same = read(either, topic, 1) == [value]
    assert is_same


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_record_of_36_mb_from_java_is_read_by_franz_go_and_by_the_command(
    container: Sapwood, codec: str
) -> None:
    topic = container.create_topic(LARGE_TOPIC)
    value = text(36_000_000)
    settings = ["max.request.size=104857600", "buffer.memory=104857600"]
    options = " ".join(f"--command-property {it}" for it in settings)
    options += f" --topic {topic} --compression-codec {codec} --sync"
    tool("kafka-console-producer", container.bootstrap, options, value.decode() + "\n")
    (placed,) = FRANZ_GO.consume(container, topic, count=1)
    printed = run(command(container, f"consume {topic} --from-beginning --max-records 1")).stdout
    are_same = placed.record.value == value and printed == value + b"\n"
    assert are_same


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS)
def test_a_topics_own_codec_takes_a_batch_that_expands_beyond_the_budget(
    container: Sapwood, codec: str
) -> None:
    stored_as = "uncompressed" if codec == "none" else codec
    topic = container.create_topic({**LARGE_TOPIC, "compression.type": stored_as})
    error, _ = produce(container, topic, zeros([b"a", b"b", b"c"], 100 * MIB))
    if codec == "none":
        assert error == Error.MESSAGE_TOO_LARGE
        assert "max.message.bytes of 104857600 once it is stored" in container.log()
        return
    assert error == Error.NONE
    with container.connect() as connection:
        assert api.list_offset(connection, topic, YESTERDAY + 2).offset == 2


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_transactions_batches_keep_their_order_while_they_are_recompressed(
    container: Sapwood,
) -> None:
    """At this level, even a batch of 20 kB is recompressed on another thread."""
    level = {"compression.type": "zstd", "compression.zstd.level": 16}
    topic = container.create_topic(level, partitions=3)
    settings = {"transactional.id": topic, "compression.type": "lz4", "batch.size": 20_000}
    producer = confluent_kafka.Producer({"bootstrap.servers": container.bootstrap, **settings})
    producer.init_transactions(PATIENCE_SECONDS)
    producer.begin_transaction()
    values = [text(1000, seed) for seed in range(300)]
    for index, value in enumerate(values):
        producer.produce(topic, value, partition=index % 3)
    producer.commit_transaction(PATIENCE_SECONDS)
    for partition in range(3):
        batches = [it for it in fetch_batches(container, topic, partition) if it.codec == "zstd"]
        assert [record.value for it in batches for record in it.records] == values[partition::3]


@pytest.mark.sapwood_only
@pytest.mark.parametrize("codec", CODECS)
def test_the_command_writes_a_record_of_36_mb(container: Sapwood, codec: str) -> None:
    topic = container.create_topic(LARGE_TOPIC)
    value = text(36_000_000)
    run(command(container, f"produce {topic} --compression {codec}"), value + b"\n")
    is_same = read(container, topic, 1) == [value]
    assert is_same


@pytest.mark.sapwood_only
def test_recompression_at_the_highest_level_stays_inside_the_budget(tmp_path: Path) -> None:
    with Sapwood(tmp_path, {"sapwood.memory.bytes": BUDGET_BYTES}, shards=2) as sapwood:
        level = {"compression.type": "zstd", "compression.zstd.level": 22}
        topic = sapwood.create_topic(LARGE_TOPIC | level)
        record = Record(None, text(100_000) * 300)
        batch = encode_batch([record], codec="lz4")
        with ThreadPoolExecutor(3) as pool:
            errors = list(pool.map(lambda _: produce(sapwood, topic, batch).error, range(3)))
        assert errors == [Error.NONE] * 3
        assert peak_resident_bytes(sapwood.pid) < BUDGET_BYTES
        stored = [(it.codec, it.records == [record]) for it in fetch_batches(sapwood, topic)]
        assert stored == [("zstd", True)] * 3


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_batch_of_gigabytes_holds_up_only_its_own_connection(tmp_path: Path) -> None:
    with Sapwood(tmp_path, {"sapwood.memory.bytes": 64 * MIB}, shards=1) as sapwood:
        topic, other_topic = sapwood.create_topic(LARGE_TOPIC), sapwood.create_topic()
        huge, small = zeros([b"key"] * 32, 128 * MIB), encode_batch([SMALL], codec="zstd")
        with sapwood.connect() as sender, sapwood.connect() as other:
            sender.send_bare(api.produce_frame(topic, huge) + api.produce_frame(topic, small))
            served = 0
            while not sender.has_answer():
                assert api.produce(other, other_topic, small) == (Error.NONE, served)
                served += 1
            assert served > 3
            assert [answer(sender.receive_bare()) for _ in range(2)] == [(0, 0), (0, 32)]
            assert peak_resident_bytes(sapwood.pid) < 64 * MIB

            # Nor does it hold up a stop, which gives up on it.
            began = cpu_seconds(sapwood.pid)
            sender.send_bare(api.produce_frame(topic, zeros([b"key"] * 2000, 128 * MIB)))
            wait_for("the work to begin", lambda: cpu_seconds(sapwood.pid) > began + 0.2)
            sapwood.stop()
        sapwood.start()
        with sapwood.connect() as connection:
            assert api.list_offset(connection, topic, api.LATEST).offset == 33


def answer(frame: bytes) -> tuple[int, ...]:
    """The error code and the offset in a response to `api.produce_frame`."""
    response = Reader(frame[4:], flexible=True)
    response.skip_tagged_fields()
    response.only_element()
    response.string()
    response.only_element()
    return tuple(response.ints("ihq")[1:])


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_limit_that_the_operator_sets_holds_and_is_logged(tmp_path: Path) -> None:
    record = Record(None, bytes(5 * MIB))
    limit = len(encode_record(record))
    with Sapwood(tmp_path, {"sapwood.batch.expanded.max.bytes": limit}) as sapwood:
        topic = sapwood.create_topic()
        for codec in CODECS[1:]:
            batches = (encode_batch(it, codec=codec) for it in ([record], [record, SMALL]))
            errors = [produce(sapwood, topic, it).error for it in batches]
            assert errors == [Error.NONE, Error.INVALID_RECORD]
        assert f"more than {limit} bytes" in sapwood.log()
        assert "raise sapwood.batch.expanded.max.bytes" in sapwood.log()


@pytest.mark.sapwood_only
def test_whatever_was_stored_is_read_by_all_else_that_reads_records(tmp_path: Path) -> None:
    settings = {"sapwood.memory.bytes": 64 * MIB, "log.cleaner.backoff.ms": 100}
    with Sapwood(tmp_path, settings, shards=2) as sapwood:
        topic = sapwood.create_topic({"cleanup.policy": "compact", "segment.ms": HOUR_MS})
        huge = zeros([b"old", b"old", b"kept", b"old"], 130 * MIB, window_log=24)
        assert produce(sapwood, topic, huge) == (Error.NONE, 0)
        sapwood.stop()
        directory = sapwood.partition_dir(topic)
        run([sapwood_binary(), "verify", sapwood.data_dir])
        found = run([sapwood_binary(), "inspect", directory, "--offset", 2, "--json"]).stdout
        assert json.loads(found)["record"]["offset"] == 2

        # A limit on new batches does not apply to those that are stored.
        sapwood.settings["sapwood.batch.expanded.max.bytes"] = 1024
        sapwood.start()
        printed = run(
            command(sapwood, f"consume {topic} --partition 0 --offset 3 --max-records 1")
        ).stdout
        assert (len(printed), printed.count(0)) == (130 * MIB + 1, 130 * MIB)

        def first_from(time: int) -> int:
            with sapwood.connect() as connection:
                return api.list_offset(connection, topic, time).offset

        assert [first_from(YESTERDAY + it) for it in range(4)] == [0, 1, 2, 3]
        for hours in (0, 2):
            later = encode_batch([Record(b"old", b"new")], [YESTERDAY + 9 + hours * HOUR_MS])
            assert produce(sapwood, topic, later).error == Error.NONE
        wait_for("compaction", lambda: first_from(YESTERDAY + 3) == 4)
        assert peak_resident_bytes(sapwood.pid) < 80 * MIB
        sapwood.stop()
        left = [(it.key, len(it.value or b"")) for b in read_batches(directory) for it in b.records]
        assert left == [(b"kept", 130 * MIB), (b"old", 3), (b"old", 3)]
