"""A consumer group of real clients, with records flowing to it."""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

from harness import groups_admin, groups_consumer, groups_offsets
from harness.broker import Broker
from harness.clients import Client
from harness.errors import Error
from harness.feed import Feed
from harness.groups_classic import Identity
from harness.members import Member, Settings
from harness.process import PATIENCE_SECONDS

CLASSIC: Settings = {}
CONSUMER: Settings = {"group.protocol": "consumer"}

# A killed member keeps its partitions for a session timeout, by default up to 45 s.
_PATIENCE_SECONDS = PATIENCE_SECONDS + 45
_group_numbers = itertools.count()


def fresh_group_name() -> str:
    return f"readers{next(_group_numbers)}"


class Description(NamedTuple):
    type: str
    assignor: str
    member_ids: frozenset[str]


class LiveGroup:
    """Runs inside a `with` block, at whose end the members that remain are killed."""

    def __init__(
        self, broker: Broker, client: Client, settings: Settings = CLASSIC, name: str | None = None
    ) -> None:
        self.name = name or fresh_group_name()
        self.topic_pattern = rf"^{self.name}\.topic\d+"
        self.members: list[Member] = []
        self.everyone: list[Member] = []  # With those that left or were killed.
        self._broker = broker
        self._client = client
        self._settings = settings
        self._feeds: list[Feed] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for feed in self._feeds:
            feed.stop()
        for member in self.everyone:
            member.kill()

    def add_topic(self, partitions: int = 6) -> str:
        """Creates a topic that the members are expected to read, and keeps writing to it."""
        topic = f"{self.name}.topic{len(self._feeds)}"
        self._broker.create_topic(name=topic, partitions=partitions)
        self._feeds.append(Feed(self._broker, topic, partitions))
        return topic

    def join(self, settings: Settings | None = None, *, topic: str | None = None) -> Member:
        """By default the member subscribes to the first topic that was added."""
        topic = topic or f"{self.name}.topic0"
        member = Member(
            [*self._client.program, "group", self._broker.bootstrap, topic, self.name],
            {**self._settings, **(settings or {})},
            self._broker.home / f"{self.name}-member{len(self.everyone)}.txt",
        )
        self.members.append(member)
        self.everyone.append(member)
        return member

    def leave(self, member: Member) -> None:
        self.members.remove(member)
        member.close()

    def kill(self, member: Member) -> None:
        self.members.remove(member)
        member.check_running()
        member.kill()

    def settle(self) -> None:
        """Waits until the members share every partition and read on in each, missing nothing."""
        self._wait_for("each member to have a share of its own", self._is_shared_out)
        lengths = {name: len(values) for name, values in self._written().items()}
        self._wait_for(
            "a new record in each partition",
            lambda: all(len(values) > lengths[name] for name, values in self._written().items()),
        )
        written = {value for values in self._written().values() for value in values}
        self._wait_for("every record to be read", lambda: written <= self._reads().keys())

    def await_commits(self) -> None:
        """Waits until the broker has accepted commits of all that is written so far."""
        # A write in doubt may have taken an offset too, so these are lower bounds.
        ends = {name: len(values) for name, values in self._written().items()}

        def reached() -> bool:
            offsets = self.committed()
            return all(offsets.get(name, -1) >= end for name, end in ends.items())

        self._wait_for("the commits", reached)

    def committed(self) -> dict[str, int]:
        """Empty while the coordinator is not ready."""
        with self._broker.connect() as connection:
            found = groups_offsets.fetch(connection, Identity(self.name)).partitions
        return {f"{topic}-{index}": it.offset for (topic, index), it in found.items()}

    def repeated(self) -> set[bytes | None]:
        return {value for value, count in self._reads().items() if count > 1}

    def describe(self) -> Description:
        with self._broker.connect() as connection:
            new = groups_consumer.describe(connection, self.name)
            if new.error == Error.NONE:
                return Description("consumer", new.assignor, frozenset(new.members))
            old = groups_admin.describe(connection, self.name)
        assert old.error == Error.NONE, (new, old)
        return Description("classic", old.protocol, frozenset(old.members))

    def _written(self) -> dict[str, list[bytes]]:
        return {name: it[:] for feed in self._feeds for name, it in feed.acknowledged.items()}

    def _reads(self) -> Counter[bytes | None]:
        return Counter(value for member in self.everyone for value in member.values)

    def _is_shared_out(self) -> bool:
        shares = [member.owned for member in self.members]
        return all(shares) and sorted(itertools.chain(*shares)) == sorted(self._written())

    def _wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            for member in self.members:
                member.check_running()
            assert time.monotonic() < deadline, "\n".join(
                [f"gave up waiting for {what}", *map(str, self.members)]
            )
            time.sleep(0.1)
