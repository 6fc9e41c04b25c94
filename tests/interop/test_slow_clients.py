"""Clients that are slow, or that pause, finish their requests, with and without TLS."""

import random
import socket
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import api
from harness.batches import encode_batch
from harness.certificates import Authority
from harness.errors import Error
from harness.process import PATIENCE_SECONDS
from harness.records import Record
from harness.sapwood import Sapwood
from harness.wire import HOST

pytestmark = pytest.mark.sapwood_only

BUDGET_BYTES = 32 << 20
STEP_BYTES = 32 << 10
# The broker closes a client that has taken nothing for 30 s.
LONGER_THAN_THE_LONGEST_SILENCE = 36
LARGE_VALUE = random.Random(0).randbytes(8_000_000)


@pytest.fixture
def sapwood(tmp_path):
    """It has the topic `large`, with six records of LARGE_VALUE."""
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    settings = {"sapwood.memory.bytes": BUDGET_BYTES, "ssl.keystore.location": store}
    with Sapwood(tmp_path / "broker", settings, protocols=["SSL"], shards=2) as sapwood:
        sapwood.create_topic({"max.message.bytes": 9_000_000}, name="large")
        batch = encode_batch([Record(None, LARGE_VALUE)])
        with sapwood.connect() as connection:
            for offset in range(6):
                assert api.produce(connection, "large", batch) == (Error.NONE, offset)
        yield sapwood
        assert "too slow" not in sapwood.log()
        sapwood.stop()


def connect(sapwood, *, tls):
    """Its buffers are small, so that the kernel does not hold what the broker is meant to."""
    connection = socket.socket()
    connection.settimeout(PATIENCE_SECONDS)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * STEP_BYTES)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * STEP_BYTES)
    connection.connect((HOST, sapwood.ports["SSL"] if tls else sapwood.port))
    if not tls:
        return connection
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context.wrap_socket(connection)


def receive(connection, length):
    data = bytearray()
    while len(data) < length:
        chunk = connection.recv(min(length - len(data), 1 << 20))
        assert chunk, "the broker closed the connection"
        data += chunk
    return data


def receive_length(connection):
    return struct.unpack(">i", receive(connection, 4))[0]


def begin_fetches(connections):
    """Together they want more than the budget. Returns the length of each response."""
    lengths = []
    for offset, connection in enumerate(connections):
        connection.sendall(api.fetch_frame("large", offset))
        lengths.append(receive_length(connection))
    assert sum(lengths) > BUDGET_BYTES
    return lengths


@pytest.mark.quick
def test_slow_writers_and_paused_readers_finish_over_tls(sapwood):
    topic = sapwood.create_topic()
    request = api.produce_frame(topic, encode_batch([Record(None, LARGE_VALUE[:1_000_000])]))

    def write(_):
        with connect(sapwood, tls=True) as connection:
            for start in range(0, len(request), STEP_BYTES):
                connection.sendall(request[start : start + STEP_BYTES])
                time.sleep(0.02)
            receive(connection, receive_length(connection))

    with ExitStack() as stack, ThreadPoolExecutor(64) as pool:
        readers = [stack.enter_context(connect(sapwood, tls=True)) for _ in range(6)]
        lengths = begin_fetches(readers)
        list(pool.map(write, range(64)))
        for reader, length in zip(readers, lengths, strict=True):
            is_whole = LARGE_VALUE in receive(reader, length)
            assert is_whole
    with sapwood.connect() as connection:
        assert api.fetch(connection, topic, 64).high_watermark == 64


def test_a_reader_too_slow_for_its_socket_ever_to_become_writable_is_not_closed(sapwood):
    """The first readers have to give up their records, and the last ones keep theirs."""
    with ExitStack() as stack:
        readers = [stack.enter_context(connect(sapwood, tls=tls)) for tls in [False, True] * 3]
        lengths = begin_fetches(readers)
        responses = [bytearray() for _ in readers]
        for _ in range(LONGER_THAN_THE_LONGEST_SILENCE):
            for reader, response in zip(readers, responses, strict=True):
                response += receive(reader, STEP_BYTES // 2)
            time.sleep(1)
        for reader, response, length in zip(readers, responses, lengths, strict=True):
            is_whole = LARGE_VALUE in response + receive(reader, length - len(response))
            assert is_whole
