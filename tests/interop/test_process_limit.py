"""The daemon works on with the threads that it has, when it can start no more."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import api
from harness.batches import encode_batch
from harness.confine import confined
from harness.errors import Error
from harness.paths import sapwood_binary
from harness.records import Record
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

# It has no other processes, which the limit would count.
USER = 61234
LIMIT = 40
# Longer than an idle thread of a pool lasts.
IDLE_SECONDS = 12


def test_an_idle_daemon_whose_user_is_at_the_limit_creates_a_topic_and_writes():
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        os.chown(home, USER, USER)
        binary = Path(shutil.copy(sapwood_binary(), home / "sapwood"))
        launcher = ["prlimit", f"--nproc={LIMIT}", *confined("--user", USER)]
        sapwood = stack.enter_context(Sapwood(home, shards=2, launcher=launcher, binary=binary))
        time.sleep(IDLE_SECONDS)
        for _ in range(LIMIT):
            other = stack.enter_context(subprocess.Popen(["sleep", "60"], user=USER))
            stack.callback(other.kill)

        topic = sapwood.create_topic(partitions=2)
        with sapwood.connect() as connection:
            for partition in range(2):
                for offset, size in enumerate([9, 200_000]):
                    batch = encode_batch([Record(None, bytes(size))])
                    answer = api.produce(connection, topic, batch, partition=partition)
                    assert answer == (Error.NONE, offset)
        sapwood.stop()
