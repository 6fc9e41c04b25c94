"""The manual's page of daily jobs, run as it stands in a network that has only loopback."""

import re
import subprocess
from contextlib import ExitStack

import pytest

from harness.namespace import private_namespace
from harness.paths import REPO, sapwood_binary
from harness.process import environment, run, wait_for

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

SERVE = """exec sapwood serve --set super.users=User:ANONYMOUS 2>sapwood.log \\
    --set authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \\
    --set sapwood.groups.lag.threshold.ms=1000"""
FALL_BEHIND = """seq 999 | sapwood produce orders
    sapwood consume orders --group billing --from-beginning --max-records 400"""
# It keeps its transaction open until its stdin ends.
TRANSACT = "exec kcat -b 127.0.0.1 -P -t orders -X transactional.id=checkout-7"


def jobs():
    """Each command of the page, and the output that the page shows for it."""
    blocks = re.findall(r"(?s)```console\n(.*?)```", (REPO / "docs/daily-jobs.md").read_text())
    return [job.split("\n", 1) for job in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]


def steady(text):
    """The words of `text`, less the times, ids and sizes that differ between runs."""
    varying = r"\d{4}-\S+Z|\d{12,}|[\d.]+ (ms|s|min)\b|(?<=bytes=)\d+"
    return " ".join(re.sub(varying, "N", text).split())


def test_each_command_prints_what_the_page_shows(tmp_path):
    (tmp_path / "sapwood").symlink_to(sapwood_binary())
    (tmp_path / "shop.password").write_text("a long password\n")
    with private_namespace() as enter, ExitStack() as running:

        def bash(line):
            script = f"cd {tmp_path}; PATH={tmp_path}:$PATH; {line}"
            return [*map(str, enter), "bash", "-e", "-o", "pipefail", "-c", script]

        def output(line):
            return run(bash(f"exec 2>&1; {line}")).stdout.decode()

        def start(line):
            process = subprocess.Popen(bash(line), stdin=subprocess.PIPE, env=environment())
            running.enter_context(process)
            running.callback(process.kill)
            return process

        def await_word(word, line):
            wait_for(f"{word} from {line}", lambda: word in output(line))

        start(SERVE)
        await_word("serving", "touch sapwood.log; cat sapwood.log")
        assert len(jobs()) > 15
        for line, shown in jobs():
            if line.startswith("sapwood group describe"):
                output(FALL_BEHIND)
                await_word("no_member", line)
            elif line.startswith("sapwood transaction list"):
                producer = start(TRANSACT)
                producer.stdin.write(b"a record\n" * 2000)
                producer.stdin.flush()
                await_word("checkout-7", line)
            printed = output(line)
            pattern = ".*".join(re.escape(steady(part)) for part in shown.split("…"))
            assert re.fullmatch(pattern, steady(printed)), f"$ {line}\n{printed}"
