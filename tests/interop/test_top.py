"""`sapwood top` on a pseudo-terminal."""

import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import api
from harness.batches import encode_batch
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.records import Record
from harness.sapwood import Sapwood
from harness.terminal import Terminal
from harness.wire import HOST

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

# Neither order below is that of the names. Idle topics go by their size.
SIZES = {"ashes": 100, "oaks": 500_000, "pines": 1}


def write(daemon: Sapwood, topic: str, size: int) -> None:
    with daemon.connect() as connection:
        batch = encode_batch([Record(None, bytes(size))])
        assert api.produce(connection, topic, batch).error == Error.NONE


def topics(screen: list[str]) -> list[str]:
    """In the order of the first table that has them."""
    return [name for row in screen if (name := row.partition(" ")[0]) in SIZES][: len(SIZES)]


@pytest.fixture
def daemon(tmp_path: Path) -> Iterator[Sapwood]:
    with Sapwood(tmp_path, shards=2) as daemon:
        for topic, size in SIZES.items():
            write(daemon, daemon.create_topic(name=topic), size)
        yield daemon


@pytest.fixture
def top(daemon: Sapwood) -> Iterator[Terminal]:
    url = f"http://{HOST}:{daemon._metrics_port}"
    with Terminal([sapwood_binary(), "top", "--url", url, "--interval", "100ms"]) as top:
        top.await_screen("the tables", topics)
        yield top


def test_it_draws_and_sorts_on_a_key(daemon: Sapwood, top: Terminal) -> None:
    top.press("s")
    screen = top.await_screen("the order by size", lambda it: "by size" in it[0] and topics(it))
    assert topics(screen) == ["oaks", "ashes", "pines"]
    assert "uring" in "".join(screen)

    def the_busy_topic_leads(screen: list[str]) -> bool:
        write(daemon, "pines", 1)
        return "by ingress" in screen[0] and topics(screen) == ["pines", "oaks", "ashes"]

    top.press("i")
    top.await_screen("the order by ingress", the_busy_topic_leads)


def test_it_outlasts_a_restart_and_shows_no_old_figures(daemon: Sapwood, top: Terminal) -> None:
    daemon.kill()
    screen = top.await_screen("the complaint", lambda it: "refused" in "".join(it))
    assert topics(screen) == []
    daemon.start()
    top.await_screen("the tables", topics)


def test_it_keeps_within_a_tiny_window(top: Terminal) -> None:
    for rows, columns in (5, 12), (1, 1):
        top.resize(rows, columns)
        screen = top.await_screen(f"{rows} rows", lambda it, rows=rows: len(it) == rows)
        assert max(map(len, screen)) == columns
    top.resize(40, 120)
    top.await_screen("the tables", topics)


@pytest.mark.parametrize("cause", ["q", "\x03", signal.SIGTERM], ids=["q", "ctrl-c", "SIGTERM"])
def test_it_ends_with_the_terminal_restored(top: Terminal, cause: str | signal.Signals) -> None:
    assert not top.is_as_found()
    if isinstance(cause, str):
        top.press(cause)
    else:
        top.process.send_signal(cause)
    assert top.await_exit() == 0
    assert top.is_as_found()
