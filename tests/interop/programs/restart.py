"""Times a restart after `kill -9` under load, from exec to the first acknowledged produce."""

import argparse
import itertools
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.paced_producer import PacedProducer
from harness.process import PATIENCE_SECONDS, wait_for
from harness.records import Record
from harness.sapwood import Sapwood
from programs.scratch import scratch_directory

_TOPIC = "restart"
_GB = 10**9
_FILLERS = 4
_RECORD_BYTES = 500
_PROBE = encode_batch([Record(None, b"probe")])


def _stored_bytes(sapwood: Sapwood) -> float:
    return sapwood.metrics().total("sapwood_partition_size_bytes")


def _fill(sapwood: Sapwood, partitions: int, goal_bytes: float) -> None:
    batch = encode_batch([Record(None, random.randbytes(1000)) for _ in range(245)])
    batches = round((goal_bytes - _stored_bytes(sapwood)) / len(batch))

    def write(first: int) -> None:
        with sapwood.connect() as connection:
            for number in range(first, batches, _FILLERS):
                produced = api.produce(connection, _TOPIC, batch, partition=number % partitions)
                assert produced.error == Error.NONE, produced

    with ThreadPoolExecutor(_FILLERS) as pool:
        list(pool.map(write, range(_FILLERS)))


def _time_restart(sapwood: Sapwood, partition: int) -> float:
    sapwood.kill()
    began = time.monotonic()
    sapwood.spawn()
    while time.monotonic() - began < PATIENCE_SECONDS:
        try:
            with sapwood.connect() as connection:
                if api.produce(connection, _TOPIC, _PROBE, partition=partition).error == Error.NONE:
                    return time.monotonic() - began
        except ConnectionError:
            pass
        time.sleep(0.002)
    raise TimeoutError("the daemon took no produce after its restart")


def _measure(sapwood: Sapwood, options: argparse.Namespace) -> list[float]:
    """The kills are spread over a checkpoint's interval, in which the journal grows."""
    keys = 100 * options.partitions
    producer = PacedProducer(
        sapwood.bootstrap, _TOPIC, rate=options.rate, size=_RECORD_BYTES, keys=keys
    )
    times = []
    with producer:
        for number in range(options.kills):
            _await_load(producer)
            time.sleep(options.longest_run * (number + 1) / options.kills)
            _await_load(producer)
            times.append(_time_restart(sapwood, random.randrange(options.partitions)))
    assert sapwood.metrics().value("sapwood_partitions_offline") == 0
    return times


def _await_load(producer: PacedProducer) -> None:
    before = producer.acknowledged
    wait_for("acknowledgements", lambda: producer.acknowledged > before)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "run restart", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("gigabytes", type=float, nargs="*", default=[1, 10], help="amounts to store, rising")
    add("--partitions", type=int, default=1000, help="of the one topic")
    add("--segment-bytes", type=int, default=1 << 30, help="its segment.bytes")
    add("--kills", type=int, default=5, help="for each amount")
    add("--rate", type=int, default=5000, help=f"keyed records of {_RECORD_BYTES} bytes a second")
    add("--longest-run", type=float, default=9, help="seconds of load before the last kill")
    options = parser.parse_args()
    if any(first >= second for first, second in itertools.pairwise(options.gigabytes)):
        parser.error("the amounts must rise")
    if min(options.partitions, options.kills, options.rate) < 1:
        parser.error("--partitions, --kills and --rate must be at least 1")
    return options


def main() -> None:
    options = _options()
    with scratch_directory("restart") as home, Sapwood(home) as sapwood:
        configs = {"segment.bytes": options.segment_bytes}
        sapwood.create_topic(configs, partitions=options.partitions, name=_TOPIC)
        print("PARTITIONS  SEGMENTS  STORED_GB  MEDIAN_S  EACH_S", flush=True)
        for gigabytes in options.gigabytes:
            _fill(sapwood, options.partitions, gigabytes * _GB)
            # Or the first kill would time the fill's recovery.
            sapwood.stop()
            sapwood.start()
            stored = _stored_bytes(sapwood) / _GB
            segments = sapwood.metrics().total("sapwood_partition_segments")
            times = _measure(sapwood, options)
            print(
                f"{options.partitions:10}  {segments:8.0f}  {stored:9.2f}"
                f"  {statistics.median(times):8.3f}  {' '.join(f'{it:.3f}' for it in times)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
