"""Private mounts and a private loopback, where shipped paths and ports can be used as they are."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from harness.process import Command, run


@contextmanager
def private_namespace() -> Iterator[Command]:
    """Gives the words to put before a command. They exec it."""
    assert os.geteuid() == 0, "this test needs root"
    command = ["unshare", "--net", "--mount", "--propagation", "private", "cat"]
    # It lasts until its stdin closes, and so never outlives the suite.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdin
        assert cat.stdout
        # Until it echoes, it may still be in our namespaces.
        cat.stdin.write(b"\n")
        assert cat.stdout.readline() == b"\n", "this test needs mount and network namespaces"
        enter: Command = ["nsenter", "--target", cat.pid, "--net", "--mount"]
        run([*enter, "ip", "link", "set", "lo", "up"])
        yield enter
