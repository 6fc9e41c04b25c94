"""The commands that manage a broker retry each refusal that Java's admin client retries.

A proxy gives the refusals, since a real cluster gives most of them only for an instant.
"""

import socket
import socketserver
import struct
import threading

import pytest

from harness.broker import free_port
from harness.commands import failure, rows, succeed
from harness.encoding import Writer
from harness.sapwood import Sapwood
from harness.schemas import _Codec, schemas
from harness.security import guarded
from harness.transactions import Transactor
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

NOT_LEADER, LOADING, NOT_AVAILABLE, NOT_COORDINATOR, NOT_CONTROLLER = 6, 14, 15, 16, 41
CONCURRENT, THROTTLED, POLICY_VIOLATION = 51, 89, 44
# In place of a code, this closes the connection.
HANG_UP = None


def read_frame(stream):
    prefix = stream.read(4)
    return prefix and prefix + stream.read(int.from_bytes(prefix))


def refusal(request, api, code, path):
    """The response that has `code` in one entry of each list on `path`."""
    _, _, version, correlation_id = struct.unpack_from(">ihhi", request)
    fields = {"ErrorCode": code}
    for name in reversed(path):
        fields = {name: [fields]}
    codec = _Codec(f"{api}Response", version)
    body = Writer(flexible=codec.flexible)
    body.ints("i", correlation_id)
    body.end()
    codec.write_struct(body, codec.schema, fields)
    return len(body.data).to_bytes(4) + body.data


class Relay(socketserver.StreamRequestHandler):
    def handle(self):
        with socket.create_connection((HOST, self.server.upstream)) as upstream:
            responses = upstream.makefile("rb")
            while request := read_frame(self.rfile):
                key, api, codes, path = self.server.plan
                if int.from_bytes(request[4:6]) != key or not codes:
                    upstream.sendall(request)
                    self.wfile.write(read_frame(responses))
                elif (code := codes.pop(0)) is HANG_UP:
                    return
                else:
                    self.wfile.write(refusal(request, api, code, path))


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    plan = (None, None, [], ())

    def refuse(self, api, codes, path):
        """Answers the next requests of this kind by itself, with one of `codes` each."""
        self.plan = schemas()[f"{api}Request"]["apiKey"], api, codes, path


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    port = free_port()
    settings = {it: guarded([])[it] for it in ("authorizer.class.name", "super.users")}
    settings["advertised.listeners"] = f"PLAINTEXT://{HOST}:{port}"
    with (
        Sapwood(tmp_path_factory.mktemp("proxied"), settings) as broker,
        Proxy((HOST, port), Relay) as proxy,
    ):
        proxy.upstream, broker.bootstrap = broker.port, f"{HOST}:{port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield broker, proxy
        proxy.shutdown()


def outlast(proxied, steps):
    broker, proxy = proxied
    for words, api, path, *codes in steps:
        proxy.refuse(api, codes, path.split())
        succeed(broker, words)
        assert codes == [], words


def test_changes_outlast_a_moved_controller_throttling_and_a_lost_connection(proxied):
    broker, _ = proxied
    codes = NOT_CONTROLLER, THROTTLED, HANG_UP
    acl = "--topic t --allow-principal User:a --operation Read"
    changes = [
        ("topic create t", "CreateTopics", "Topics"),
        ("topic alter t --partitions 2", "CreatePartitions", "Results"),
        ("config alter --topic t --config segment.ms=9000", "IncrementalAlterConfigs", "Responses"),
        ("quota set --user a --producer-byte-rate 1kB/s", "AlterClientQuotas", "Entries"),
        (f"acl add {acl}", "CreateAcls", "Results"),
    ]
    outlast(proxied, [(*it, *codes) for it in changes])
    assert rows(broker, "topic list", "topic", "partitions") == [("t", 2)]
    assert ("t", "9000") in rows(broker, "config list", "resource", "value")
    assert rows(broker, "quota list", "limit") == [(1000,)]
    assert rows(broker, "acl list", "resource") == [("t",)]
    deletions = [
        (f"acl delete {acl}", "DeleteAcls", "FilterResults"),
        ("topic delete t", "DeleteTopics", "Responses"),
    ]
    outlast(proxied, [(*it, *codes) for it in deletions])
    assert rows(broker, "acl list") == rows(broker, "topic list") == []


def test_transactions_outlast_a_coordinator_or_a_leader_that_loads_or_moves(proxied):
    broker, _ = proxied
    topic = broker.create_topic()
    codes = LOADING, NOT_AVAILABLE, NOT_COORDINATOR
    with Transactor(broker, v2=True, name="x") as producer:
        producer.init()
        producer.send((topic, 0))
        outlast(
            proxied,
            [
                ("transaction list", "ListTransactions", "", HANG_UP, LOADING),
                ("transaction list", "DescribeTransactions", "TransactionStates", *codes),
                ("transaction describe x", "FindCoordinator", "Coordinators", NOT_AVAILABLE),
                ("transaction describe x", "DescribeTransactions", "TransactionStates", *codes),
                ("group list", "ListGroups", "", HANG_UP, LOADING),
                (f"topic describe {topic}", "ListOffsets", "Topics Partitions", NOT_LEADER),
                (f"topic describe {topic}", "ListOffsets", "", HANG_UP),
                ("transaction find-hanging", "DescribeProducers", "Topics Partitions", NOT_LEADER),
                ("transaction terminate x", "InitProducerId", "", *codes, CONCURRENT, HANG_UP),
            ],
        )
        assert producer.state_in((topic, 0))[2] == -1


def test_a_final_refusal_is_not_retried(proxied):
    broker, proxy = proxied
    proxy.refuse("CreateTopics", [POLICY_VIOLATION], ["Topics"])
    assert "POLICY_VIOLATION" in failure(broker, "topic create refused")
    assert ("refused",) not in rows(broker, "topic list", "topic")
