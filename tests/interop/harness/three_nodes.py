"""Three Kafka nodes as a hosted cluster has them: behind SASL_SSL, with logins that expire.

Each also has a PLAINTEXT listener, for the other nodes and for a test's own set-up.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from harness import admin, api
from harness.broker import free_port, fresh_topic_name
from harness.certificates import Authority
from harness.errors import Error
from harness.kafka import QuorumNode
from harness.paths import sapwood_binary
from harness.process import Command, run, wait_for
from harness.schemas import Message, call
from harness.security import PASSWORD
from harness.visits import Visit

SESSION_MS = 4000
_MECHANISM = "SCRAM-SHA-512"
_SETTINGS = {
    "sasl.enabled.mechanisms": _MECHANISM,
    f"listener.name.sasl_ssl.{_MECHANISM.lower()}.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "connections.max.reauth.ms": SESSION_MS,
    "ssl.keystore.type": "PEM",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.num.partitions": 3,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    # By default a client could use ten seconds of its quota at once, which is most of a test.
    "quota.window.num": 3,
}


class ThreeNodes:
    """Runs inside a `with` block. Any one node may be down."""

    def __init__(self, home: Path) -> None:
        self._authority = Authority(home / "authority")
        settings = _SETTINGS | {"ssl.keystore.location": self._authority.issue("CN=broker").store}
        controllers = {node_id: free_port() for node_id in (1, 2, 3)}
        self.nodes = {
            it: QuorumNode(home / f"node{it}", it, controllers, settings, protocols=["SASL_SSL"])
            for it in controllers
        }
        self._up = dict(self.nodes)
        self._running = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as starting:
            # None is ready until a majority runs.
            for node in self.nodes.values():
                starting.push(node)
                node.spawn()
            for node in self.nodes.values():
                node.await_ready()
            self._running = starting.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @property
    def any(self) -> QuorumNode:
        """A node that is up."""
        return next(iter(self._up.values()))

    def add_user(self, name: str, **quotas: float) -> None:
        """Returns once every node lets the user in. `quotas` are by Kafka's keys."""
        if quotas:
            entity = [{"EntityType": "user", "EntityName": name}]
            edits = [{"Key": key, "Value": it} for key, it in quotas.items()]
            answer = self._call("AlterClientQuotas", 1, Entries=[{"Entity": entity, "Ops": edits}])
            assert answer["Entries"][0]["ErrorCode"] == Error.NONE
        add = ["user", "add", name, "--password-stdin", "--bootstrap", self.any.bootstrap]
        run([sapwood_binary(), *add], PASSWORD.encode())

        def is_known_to(node: QuorumNode) -> bool:
            with node.connect() as connection:
                answer = call(connection, "DescribeUserScramCredentials", 0, Users=[{"Name": name}])
            return bool(answer["Results"][0]["CredentialInfos"])

        wait_for(f"user {name}", lambda: all(map(is_known_to, self._up.values())))

    def flags(self, user: str, node_id: int = 1) -> Command:
        """For sapwood's commands, which are told of this one node."""
        node = self.nodes[node_id]
        return Visit(node, self._authority.certificate, "SASL_SSL", _MECHANISM, user).flags()

    def create_topic(self, partitions: int = 3) -> str:
        """Returns the name of a new topic with three copies, which every node knows."""
        name = fresh_topic_name()
        topic = {"Name": name, "NumPartitions": partitions, "ReplicationFactor": 3}
        answer = self._call("CreateTopics", 7, Topics=[topic], timeoutMs=30_000)
        assert answer["Topics"][0]["ErrorCode"] == Error.NONE
        wait_for(name, lambda: all(self.partitions(name, it) for it in self._up.values()))
        return name

    def partitions(self, topic: str, node: QuorumNode | None = None) -> list[Message]:
        """A topic's partitions in order, as Metadata has them."""
        with (node or self.any).connect() as connection:
            query = [{"Name": topic}]
            answer = call(connection, "Metadata", 12, Topics=query, AllowAutoTopicCreation=False)
        return sorted(answer["Topics"][0]["Partitions"], key=lambda it: it["PartitionIndex"])

    def end_offset(self, topic: str, partition: int = 0) -> int:
        """It is -1 while the partition has no leader."""
        found = self.partitions(topic)
        if not found or found[partition]["LeaderId"] not in self._up:
            return -1
        with self.nodes[found[partition]["LeaderId"]].connect() as connection:
            return api.list_offset(connection, topic, api.LATEST, partition=partition).offset

    def move_leader(self, topic: str, partition: int = 0) -> None:
        """Makes another of the partition's replicas its leader."""
        before = self.partitions(topic)[partition]
        order = sorted(before["ReplicaNodes"], key=lambda it: it == before["LeaderId"])
        with self.any.connect() as connection:
            assert admin.reassign(connection, topic, partition, order).error == Error.NONE

            def has_moved() -> bool:
                admin.elect_leader(connection, topic, partition)
                return bool(self.partitions(topic)[partition]["LeaderId"] == order[0])

            wait_for("the new leader", has_moved)

    @contextmanager
    def without(self, node_id: int, *, killed: bool = False) -> Iterator[None]:
        """Stops or kills a node for the length of the block."""
        node = self._up.pop(node_id)
        if killed:
            node.kill()
        else:
            node.stop()
        try:
            yield
        finally:
            node.start()
            self._up[node_id] = node
            wait_for("every replica to be in sync", self._is_in_sync)

    def _is_in_sync(self) -> bool:
        topics = self._call("Metadata", 12, Topics=None)["Topics"]
        partitions = (it for topic in topics for it in topic["Partitions"])
        return all(len(it["IsrNodes"]) == len(it["ReplicaNodes"]) for it in partitions)

    def _call(self, api_name: str, version: int, **fields: object) -> Message:
        with self.any.connect() as connection:
            return call(connection, api_name, version, **fields)
