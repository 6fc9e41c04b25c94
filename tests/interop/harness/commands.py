"""sapwood's commands that manage a broker, with their words split as a shell would."""

import json
import shlex
from typing import Any

from harness.broker import Broker
from harness.paths import sapwood_binary
from harness.process import Command, run


def command(broker: Broker, words: str) -> Command:
    return [sapwood_binary(), *shlex.split(words), "--bootstrap", broker.bootstrap]


def succeed(broker: Broker, words: str) -> str:
    return run(command(broker, words)).stdout.decode()


def report(broker: Broker, words: str) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(succeed(broker, f"{words} --json"))
    return found


def rows(broker: Broker, words: str, *fields: str) -> list[tuple[Any, ...]]:
    """These fields of each row of the report's first section."""
    first = next(iter(report(broker, words).values()))
    return [tuple(row[it] for it in fields) for row in first]


def failure(broker: Broker, words: str, exit_code: int = 1) -> str:
    return run(command(broker, words), exit_code=exit_code).stderr.decode()
