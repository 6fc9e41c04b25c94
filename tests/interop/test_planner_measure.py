"""`sapwood measure`, against both brokers. Nothing here depends on how fast the machine is."""

import json
import re
import signal
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import admin, api, groups_admin
from harness.batches import decode_batches, encode_batch
from harness.broker import Broker, fresh_topic_name
from harness.errors import Error
from harness.groups_admin import Topic
from harness.paths import sapwood_binary
from harness.planner_advice import Json
from harness.process import PATIENCE_SECONDS, environment, run, wait_for
from harness.proxy import Proxy
from harness.records import Record
from harness.sapwood import Sapwood
from harness.schemas import call
from harness.terminal import Terminal

PREFIX = "sapwood-measure-"
RECORD_BYTES = 5000
SLOW_RATE = 6e6
KEPT = [Record(b"key", b"a bystander's record")]
BAR = re.compile(r"\[[#-]{20}\] step \d/\d")
SVG = "{http://www.w3.org/2000/svg}"
QUICK_ON_SAPWOOD = pytest.mark.parametrize(
    "broker", ["kafka", pytest.param("sapwood", marks=pytest.mark.quick)], indirect=True
)


def command(broker: Broker, arguments: str, through: str | None = None) -> list[str]:
    bootstrap = through or broker.bootstrap
    words = [sapwood_binary(), "measure", *arguments.split(), "--bootstrap", bootstrap]
    # Under `nohup` the command would rightly ignore SIGHUP.
    return ["env", "--default-signal=HUP", "TERM=xterm", *map(str, words)]


def topics(broker: Broker) -> dict[str, Topic]:
    with broker.connect() as connection:
        found = groups_admin.topics(connection)
    return {name: topic for name, topic in found.items() if not topic.is_internal}


@contextmanager
def leaving_no_trace(broker: Broker) -> Iterator[dict[str, Topic]]:
    """Gives the topics from before. One is a bystander, named like those that must be deleted."""
    bystander = broker.create_topic(name=PREFIX + fresh_topic_name())
    with broker.connect() as connection:
        assert api.produce(connection, bystander, encode_batch(KEPT)).error == Error.NONE
    before = topics(broker)
    yield before
    with broker.connect() as connection:
        # Kafka answers DeleteTopics before its metadata shows the deletion.
        wait_for("the run's topics to be gone", lambda: topics(broker).keys() <= before.keys())
        assert topics(broker)[bystander] == before[bystander]
        batches = decode_batches(api.fetch(connection, bystander, 0).batches or b"")
        assert [it.records for it in batches] == [KEPT]
        assert admin.delete_topics(connection, bystander) == [Error.NONE]


def await_writes(broker: Broker, before: dict[str, Topic]) -> None:
    def has_records() -> bool:
        with broker.connect() as connection:
            new = topics(broker).keys() - before.keys()
            assert all(name.startswith(PREFIX) for name in new)
            return any(api.list_offset(connection, it, api.LATEST).offset > 0 for it in new)

    wait_for("the run's first records", has_records)


@contextmanager
def under_way(broker: Broker, arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """A run that has written to its topic. The block must end it."""
    words, pipe = command(broker, arguments), subprocess.PIPE
    with (
        leaving_no_trace(broker) as before,
        subprocess.Popen(words, stdout=pipe, stderr=pipe, env=environment()) as process,
    ):
        try:
            await_writes(broker, before)
            yield process
        finally:
            process.kill()


def measure(broker: Broker, arguments: str, through: str | None = None) -> Json:
    """Checks what holds for every experiment, whether or not a step passes."""
    with leaving_no_trace(broker):
        done = subprocess.run(
            command(broker, f"{arguments} --json", through),
            capture_output=True,
            text=True,
            env=environment(),
            timeout=2 * PATIENCE_SECONDS,
        )
    assert done.stdout, done.stderr
    report: Json = json.loads(done.stdout)
    assert done.returncode == (0 if report["result"] else 1), done.stderr
    assert not BAR.search(done.stderr)
    assert not set(done.stderr) & set("\r\x1b")
    assert report["experiment"] == arguments.split()[0]
    assert report["settings"]["standard"] is False
    chosen = [it for it in report["steps"] if it["chosen"]]
    assert chosen == ([report["result"]] if report["result"] else [])
    assert bool(chosen) == any(it["passed"] for it in report["steps"])
    for step in report["steps"]:
        check_step(step)
    return report


def check_step(step: Json) -> None:
    rates = step["window_bytes_per_second"]
    mean = statistics.mean(rates)
    count = step.get("partitions") or step.get("workers") or step.get("members") or 1
    assert len(rates) == 5
    assert step["bytes_per_second"] == pytest.approx(mean)
    assert step["bytes_per_second_each"] == pytest.approx(mean / count)
    assert step["records_per_second"] == pytest.approx(mean / RECORD_BYTES)
    cv = statistics.stdev(rates) / mean if mean else None
    assert step["cv"] == pytest.approx(cv, abs=1e-9)
    assert step["stable"] == (cv is not None and round(cv, 9) <= 0.15)
    assert step["passed"] <= step["stable"]
    assert step["chosen"] <= step["passed"]


@pytest.mark.quick
def test_egress_at_50_ms_and_5_kb_is_a_tenth_of_a_megabyte(kafka: Broker, sapwood: Broker) -> None:
    arguments = "egress --processing-time 50ms --record-size 5kB --window 2s"
    # Together, since they mostly wait.
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda it: measure(it, arguments), (kafka, sapwood)))
    for report in reports:
        print(report["result"])
        assert report["steps"] == [report["result"]]
        assert report["result"]["processing_seconds"] == 0.05
        assert report["result"]["bytes_per_second"] == pytest.approx(100_000, rel=0.05)


def test_the_command_that_it_suggests_plans_with_the_rate_found(sapwood: Broker) -> None:
    with leaving_no_trace(sapwood):
        text = run(command(sapwood, "egress --processing-time 50ms --window 2s")).stdout.decode()
    assert "non-standard" in text
    assert "stable, chosen" in text
    (suggested,) = re.findall(r"^Use: sapwood (plan .*)$", text, re.MULTILINE)
    done = run([sapwood_binary(), *suggested.replace("<rate>", "2").split(), "--json"])
    assert json.loads(done.stdout)["partitions"] == pytest.approx(100, abs=6)


def test_egress_has_no_end_of_backlog_and_no_handler_is_faster_than_its_time(
    broker: Broker,
) -> None:
    steps = measure(broker, "egress --processing-time 0ms,1ms,10ms --window 500ms")["steps"]
    assert [it["processing_seconds"] for it in steps] == [0, 0.001, 0.01]
    for step in steps:
        assert step["window_bytes_per_second"][-1] > 0
        # At worst the warm-up's work, too, is done late.
        assert step["records_per_second"] * step["processing_seconds"] <= 6 / 5
        assert step["passed"] == step["stable"]
    print([(it["bytes_per_second"], it["cv"]) for it in steps])


def test_ingress_chooses_the_last_passing_step_that_added_a_tenth(broker: Broker) -> None:
    # Small batches spare the disk. On a busy machine no step may be stable, which is allowed.
    arguments = "ingress --partitions 1,2,4 --window 1s --batch-size 5kB --max-latency 500ms"
    report = measure(broker, arguments)
    steps, expected = report["steps"], None
    assert [it["partitions"] for it in steps] == [1, 2, 4]
    assert all(it["bytes_per_second"] for it in steps)
    for previous, step in zip([steps[0], *steps], steps, strict=False):
        assert 0 < step["p50_seconds"] <= step["p99_seconds"]
        assert step["passed"] == (step["stable"] and step["p99_seconds"] <= 0.5)
        if step["passed"] and (
            not expected or step["bytes_per_second"] >= 1.1 * previous["bytes_per_second"]
        ):
            expected = step
    assert report["result"] == expected
    print([(it["bytes_per_second"], it["cv"], it["chosen"]) for it in steps])


def test_ingress_has_no_result_if_no_step_is_within_the_latency(broker: Broker) -> None:
    # No broker takes in such a batch within a tenth of a millisecond.
    arguments = "ingress --partitions 1 --window 200ms --batch-size 1MB --max-latency 0.1ms"
    report = measure(broker, arguments)
    assert report["result"] is None
    assert [it["passed"] for it in report["steps"]] == [False]


@pytest.mark.parametrize("by", ["workers", "members"])
def test_scaling_compares_each_step_with_the_first(broker: Broker, by: str) -> None:
    steps = measure(broker, f"scaling --processing-time 20ms --{by} 1,4 --window 1s")["steps"]
    assert [it[by] for it in steps] == [1, 4]
    for step in steps:
        ideal = step[by] * steps[0]["bytes_per_second"]
        assert step["efficiency"] == pytest.approx(step["bytes_per_second"] / ideal)
        # The handler only waits, and keeps to deadlines.
        assert step["bytes_per_second_each"] == pytest.approx(RECORD_BYTES / 0.02, rel=0.1)
    print([(it["bytes_per_second"], it["efficiency"]) for it in steps])


@QUICK_ON_SAPWOOD
@pytest.mark.parametrize(
    ("stop", "arguments"),
    [
        (signal.SIGINT, "ingress --partitions 2"),
        (signal.SIGTERM, "egress --processing-time 1s"),
        (signal.SIGHUP, "scaling --processing-time 1s --members 2"),
    ],
    ids=["SIGINT", "SIGTERM", "SIGHUP"],
)
def test_a_signal_leaves_no_topic(broker: Broker, stop: signal.Signals, arguments: str) -> None:
    with under_way(broker, arguments) as process:
        process.send_signal(stop)
        _, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 1, stderr
    assert b"interrupted" in stderr


@pytest.mark.sapwood_only
def test_a_run_rides_out_a_restart(tmp_path: Path) -> None:
    arguments = "ingress --partitions 2 --batch-size 5kB --window 1s"
    with Sapwood(tmp_path) as broker, under_way(broker, arguments) as process:
        broker.kill()
        broker.start()
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    assert b"verdict" in stdout.lower(), stderr
    assert (process.returncode == 0) == (b"chosen" in stdout), stderr


@pytest.mark.sapwood_only
def test_a_broker_that_dies_and_comes_back_is_left_no_topic(tmp_path: Path) -> None:
    with Sapwood(tmp_path) as broker, under_way(broker, "ingress --partitions 2") as process:
        broker.kill()
        process.terminate()
        broker.start()
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode, stdout) == (1, b""), stderr
    assert b"interrupted" in stderr


def test_ingress_finds_the_rate_of_a_slow_link_without_queueing_on_it(broker: Broker) -> None:
    # A batch takes 167 ms of the link, so five in flight are too many.
    arguments = "ingress --partitions 1,4 --window 3s --batch-size 1MB --max-latency 800ms"
    with Proxy(broker, rate=SLOW_RATE) as link:
        report = measure(broker, arguments, link.bootstrap)
    print(
        [(it["bytes_per_second"], it["p50_seconds"], it["p99_seconds"]) for it in report["steps"]]
    )
    assert all(it["p50_seconds"] < 0.8 for it in report["steps"])
    assert not report["throttled"]
    assert 0.7 * SLOW_RATE < report["result"]["bytes_per_second"] < 1.05 * SLOW_RATE


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_quota_is_named_and_never_given_as_capacity(tmp_path: Path) -> None:
    quotas = {"ingress": "producer_byte_rate", "egress": "consumer_byte_rate"}
    arguments = {"ingress": "--partitions 1", "egress": "--processing-time 5ms"}
    with Sapwood(tmp_path) as broker, broker.connect() as connection:
        for experiment, key in quotas.items():
            # The handler could take 1 MB/s. Each run has only its own quota.
            edits = [{"Key": it, "Value": 100_000, "Remove": it != key} for it in quotas.values()]
            entry = {"Entity": [{"EntityType": "client-id", "EntityName": "sapwood"}], "Ops": edits}
            answer = call(connection, "AlterClientQuotas", 1, Entries=[entry])
            assert answer["Entries"][0]["ErrorCode"] == Error.NONE
            plot = tmp_path / "plot.svg"
            flags = f"{arguments[experiment]} --batch-size 50kB --window 300ms --plot {plot}"
            done = run(command(broker, f"{experiment} {flags}"), exit_code=1)
            for text in done.stdout.decode(), plot.read_text():
                assert "A quota throttled this client" in text
                assert "chosen" not in text
                assert "Use:" not in text
            assert key.encode() in done.stderr
            assert b"sapwood quota" in done.stderr


@pytest.mark.quick
def test_a_run_that_is_throttled_throughout_gives_a_lower_bound_to_plan_with(
    sapwood: Broker,
) -> None:
    arguments = "ingress --partitions 1,2 --batch-size 50kB --window 200ms"
    with Proxy(sapwood) as proxy:
        proxy.edits["Produce"] += [lambda response: response.update(ThrottleTimeMs=50)] * 10_000
        text = run(command(sapwood, arguments, proxy.bootstrap), exit_code=1).stdout.decode()
    rates = re.findall(r"^ +\d +[\d.]+ +([\d.]+) .* throttled$", text, re.MULTILINE)
    (suggested,) = re.findall(r"at least .* use: sapwood (plan .*)$", text, re.MULTILINE)
    assert suggested == f"plan --ingress {max(rates, key=float)} --avg <rate>"
    run([sapwood_binary(), *suggested.replace("<rate>", "2").split()])


@pytest.mark.quick
def test_a_throttle_from_before_the_first_window_is_named(sapwood: Broker) -> None:
    with Proxy(sapwood) as proxy:
        proxy.edits["Produce"].append(lambda response: response.update(ThrottleTimeMs=600_000))
        report = measure(sapwood, "ingress --partitions 1 --window 100ms", proxy.bootstrap)
    assert [it["reason"] for it in report["steps"]] == ["throttled"]
    assert report["lower_bound_bytes_per_second"] is None


def test_output_that_nobody_reads_leaves_no_topic(sapwood: Broker) -> None:
    with under_way(sapwood, "egress --processing-time 10ms,20ms --window 200ms") as process:
        assert process.stdout
        assert process.stderr
        process.stdout.close()
        process.stderr.close()
        assert process.wait(PATIENCE_SECONDS) in (0, 1)


@QUICK_ON_SAPWOOD
@pytest.mark.parametrize("experiment", ["ingress", "egress"])
def test_a_refusal_is_named_and_leaves_no_topic(broker: Broker, experiment: str) -> None:
    with leaving_no_trace(broker):
        arguments = f"{experiment} --record-size 2MB --window 1s --json"
        done = run(command(broker, arguments), exit_code=1)
    assert done.stdout == b""
    assert re.search(rb"(?i)too.large", done.stderr), done.stderr


@QUICK_ON_SAPWOOD
def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_topic(broker: Broker) -> None:
    """`measure` above checks that a pipe gets no bar."""
    arguments = "egress --processing-time 50ms,1s --window 200ms --windows 1000"
    with leaving_no_trace(broker), Terminal(command(broker, arguments)) as terminal:
        counting = re.compile(BAR.pattern + r", window \d+/1000")
        wait_for("the progress bar", lambda: counting.search(terminal._text()))
        terminal.press("\x03")
        assert terminal.await_exit() == 1
        assert terminal.is_as_found()


@pytest.mark.parametrize("suffix", ["html", "svg"])
@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("ingress --partitions 1,2", ["partitions", "MB/s", "p99 latency, ms", "within 100ms"]),
        ("egress --processing-time 5ms,20ms", ["processing time", "MB/s", "5ms", "20ms"]),
        ("scaling --processing-time 5ms --workers 1,2", ["workers", "efficiency", "5ms"]),
    ],
    ids=["ingress", "egress", "scaling"],
)
def test_a_plot_stands_alone_and_says_what_it_shows(
    sapwood: Broker, tmp_path: Path, arguments: str, names: list[str], suffix: str
) -> None:
    path = tmp_path / f"plot.{suffix}"
    report = measure(sapwood, f"{arguments} --window 200ms --plot {path}")
    page = path.read_text()
    root = ElementTree.fromstring(page)
    assert root.tag == {"html": "html", "svg": f"{SVG}svg"}[suffix]

    loaders = {"script", "link", "img", "image", "iframe", "object", "embed", "foreignObject"}
    for element in root.iter():
        assert element.tag.removeprefix(SVG) not in loaders
        assert not [it for it in element.attrib if it.endswith(("href", "src"))]
    assert not re.search(r"url\(|@import|//", page.replace(SVG.strip("{}"), ""))
    assert not re.search(r"\b(NaN|inf)\b", page)

    text = "\n".join(it.text.strip() for it in root.iter(f"{SVG}text") if it.text)
    settings = [sapwood.bootstrap, "5 kB records", "acks=all", "5 windows of 200ms", "non-standard"]
    assert [it for it in names + settings if it not in text] == []
    assert ("chosen" in text) == bool(report["result"])


def test_a_plot_marks_an_unstable_step(sapwood: Broker, tmp_path: Path) -> None:
    # A record ends in two windows of every three.
    path = tmp_path / "plot.svg"
    report = measure(sapwood, f"egress --processing-time 300ms --window 200ms --plot {path}")
    assert report["result"] is None
    assert "unstable" in "".join(ElementTree.parse(path).getroot().itertext())
