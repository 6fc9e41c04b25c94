"""Members of either protocol, which remember what they were told and act only when asked."""

import itertools
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self
from uuid import UUID

from harness import groups_admin, groups_classic, groups_consumer, groups_offsets
from harness.broker import Broker
from harness.errors import Error
from harness.groups_classic import Identity, Joined, Pending, Synced
from harness.groups_consumer import JOIN, LEAVE, Beat, ById
from harness.groups_offsets import Partition
from harness.process import wait_for
from harness.wire import Connection

# Longer than any test, so that nobody is evicted by accident.
NEVER_MS = 900_000

_numbers = itertools.count()


def partitions(topic: str, count: int) -> set[Partition]:
    return {(topic, index) for index in range(count)}


class Group:
    """By default a name that no test has used. Its connections last until the `with` block ends."""

    def __init__(self, broker: Broker, name: str | None = None) -> None:
        self.broker = broker
        self.name = name or f"raw{next(_numbers)}"
        self.outsider = Identity(self.name)
        self._connections = ExitStack()
        self.connection = self.connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connections.close()

    def connect(self) -> Connection:
        return self._connections.enter_context(self.broker.connect())

    def listed(self) -> groups_admin.Listed | None:
        return groups_admin.listed(self.connection, self.name)

    def describe(self) -> groups_admin.Described:
        return groups_admin.describe(self.connection, self.name)

    def describe_consumers(self) -> groups_consumer.DescribedConsumers:
        return groups_consumer.describe(self.connection, self.name)

    def offsets(self) -> dict[Partition, int]:
        return groups_offsets.stored(self.connection, self.name)

    def commit(
        self, who: Identity, partition: Partition, offset: int = 1, *, version: int = 9
    ) -> Error:
        offsets = {partition: groups_offsets.Committed(offset)}
        return groups_offsets.commit(self.connection, who, offsets, version=version)[partition]


@dataclass
class Member:
    """Speaks the classic protocol. Its default type and bytes mean nothing to a broker."""

    group: Group
    instance: str | None = None
    protocol_type: str = "connect"
    protocols: Mapping[str, bytes] = field(default_factory=lambda: {"plain": b"\xffmetadata"})
    session_ms: int = NEVER_MS
    rebalance_ms: int = NEVER_MS

    def __post_init__(self) -> None:
        self.who = Identity(self.group.name, instance=self.instance)
        self.protocol: str | None = next(iter(self.protocols), None)
        # A held request holds up its connection.
        self.connection = self.group.connect()

    @property
    def id(self) -> str:
        return self.who.member

    def send_join(self, version: int = 9) -> Pending[Joined]:
        """Sends one request, where `start_join` may send two."""
        pending = groups_classic.join(
            self.connection,
            self.who,
            self.protocol_type,
            self.protocols,
            session_ms=self.session_ms,
            rebalance_ms=self.rebalance_ms,
            version=version,
        )
        return Pending(pending.is_answered, lambda: self._remember(pending.answer()))

    def _remember(self, joined: Joined) -> Joined:
        if joined.error in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            self.who = self.who._replace(member=joined.member, generation=joined.generation)
            self.protocol = joined.protocol
        return joined

    def start_join(self, version: int = 9) -> Pending[Joined]:
        if version >= 4 and not self.id and not self.instance:
            assert self.send_join(version).answer().error == Error.MEMBER_ID_REQUIRED
        return self.send_join(version)

    def join(self, version: int = 9) -> Joined:
        joined = self.start_join(version).answer()
        assert joined.error == Error.NONE
        return joined

    def start_sync(
        self, assignments: Mapping[str, bytes] | None = None, version: int = 5
    ) -> Pending[Synced]:
        return groups_classic.sync(
            self.connection,
            self.who,
            assignments or {},
            self.protocol_type,
            self.protocol,
            version=version,
        )

    def sync(self, assignments: Mapping[str, bytes] | None = None) -> bytes:
        synced = self.start_sync(assignments).answer()
        assert synced.error == Error.NONE
        assert synced.assignment is not None
        return synced.assignment

    def heartbeat(self) -> Error:
        return groups_classic.heartbeat(self.group.connection, self.who)

    def await_rebalance(self) -> None:
        wait_for("a heartbeat to fail", lambda: self.heartbeat() != Error.NONE)
        assert self.heartbeat() == Error.REBALANCE_IN_PROGRESS

    def leave(self) -> None:
        assert groups_classic.leave(self.group.connection, self.who) == (Error.NONE, [Error.NONE])

    @property
    def share(self) -> bytes:
        """What `form` assigns to it."""
        return b"\x00share of " + self.id.encode()


def classic_consumer(group: Group, *topics: str, owned: Collection[Partition] = ()) -> Member:
    subscription = groups_consumer.encode_subscription(topics, owned)
    return Member(group, protocol_type="consumer", protocols={"range": subscription})


def gather(leader: Member, *followers: Member, version: int = 9) -> list[Joined]:
    """Takes a new group as far as CompletingRebalance."""
    first = leader.join(version)
    if not followers:
        return [first]
    held = [follower.start_join(version) for follower in followers]
    wait_for("the followers", lambda: len(leader.group.describe().members) > len(followers))
    return [leader.join(version), *(join.answer() for join in held)]


def form(leader: Member, *followers: Member) -> None:
    """Takes a new group as far as Stable."""
    gather(leader, *followers)
    shares = {member.id: member.share for member in (leader, *followers)}
    for member in leader, *followers:
        assert member.sync(shares if member is leader else None) == member.share


@dataclass
class Consumer:
    """Speaks KIP-848's protocol."""

    group: Group
    topics: Collection[str] | None = None
    pattern: str | None = None
    instance: str | None = None
    assignor: str | None = None
    rack: str | None = None
    rebalance_ms: int = NEVER_MS

    def __post_init__(self) -> None:
        self.who = Identity(self.group.name, f"consumer{next(_numbers)}", JOIN, self.instance)
        # As last told. The broker learns of it only from `confirm`.
        self.assignment: ById = {}
        self._names: dict[UUID, str] = {}

    @property
    def id(self) -> str:
        return self.who.member

    @property
    def epoch(self) -> int:
        return self.who.generation

    @property
    def partitions(self) -> set[Partition]:
        if self.assignment.keys() - self._names.keys():
            topics = groups_admin.topics(self.group.connection).values()
            self._names.update({topic.id: topic.name for topic in topics})
        return {
            (self._names[topic_id], index)
            for topic_id, indexes in self.assignment.items()
            for index in indexes
        }

    def at(self, epoch: int) -> Identity:
        return self.who._replace(generation=epoch)

    def try_join(self) -> Beat:
        return self._remember(
            groups_consumer.heartbeat(
                self.group.connection,
                self.at(JOIN),
                rack=self.rack,
                rebalance_ms=self.rebalance_ms,
                topics=self.topics,
                pattern=self.pattern,
                assignor=self.assignor,
                owned={},
            )
        )

    def join(self) -> Self:
        assert self.try_join().error == Error.NONE
        return self

    def heartbeat(
        self,
        *,
        epoch: int | None = None,
        topics: Collection[str] | None = None,
        pattern: str | None = None,
        owned: ById | None = None,
    ) -> Beat:
        who = self.who if epoch is None else self.at(epoch)
        return self._remember(
            groups_consumer.heartbeat(
                self.group.connection, who, topics=topics, pattern=pattern, owned=owned
            )
        )

    def _remember(self, beat: Beat) -> Beat:
        if beat.error == Error.NONE and beat.epoch > 0:
            self.who = self.at(beat.epoch)
            if beat.assignment is not None:
                self.assignment = beat.assignment
        return beat

    def confirm(self) -> Beat:
        beat = self.heartbeat(owned=self.assignment)
        assert beat.error == Error.NONE
        return beat

    def await_partitions(self, count: int) -> None:
        """Confirms nothing, so what it is told to give up stays its own."""

        def told() -> bool:
            assert self.heartbeat().error == Error.NONE
            return sum(map(len, self.assignment.values())) == count

        wait_for(f"{self.id} to be assigned {count} partitions", told)

    def leave(self) -> None:
        assert self.heartbeat(epoch=LEAVE).error == Error.NONE


def settle(expected: Collection[Partition], *consumers: Consumer) -> None:
    """Heartbeats until the group is stable and they hold `expected`, with no partition twice."""

    def settled() -> bool:
        for consumer in consumers:
            consumer.confirm()
        held = [partition for consumer in consumers for partition in consumer.partitions]
        assert len(set(held)) == len(held), f"a partition has two owners: {held}"
        state = consumers[0].group.describe_consumers().state
        return state == "Stable" and set(held) == set(expected)

    wait_for(f"the group to settle on {sorted(expected)}", settled)
