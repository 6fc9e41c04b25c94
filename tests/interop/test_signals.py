"""SIGHUP reloads the certificates, and no signal ends the daemon without a word."""

import os
import signal
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.process import wait_for
from harness.sapwood import Sapwood

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

# These stop the daemon, pause it, or tell of a crash.
MEANT = "INT TERM KILL STOP TSTP TTIN TTOU ABRT BUS FPE ILL SEGV SYS TRAP"
# These end no Rust program.
HARMLESS = "CHLD CONT PIPE URG WINCH"


def await_lines(broker: Sapwood, text: str, count: int = 1) -> None:
    wait_for(f"{count} of {text!r}", lambda: broker.log().count(text) == count)


def test_a_hangup_reloads_each_listener_though_no_file_has_changed(tmp_path: Path) -> None:
    store = Authority(tmp_path / "authority").issue("CN=broker").store
    settings = {"ssl.keystore.location": store, "sapwood.metrics.tls": "true"}
    with Sapwood(tmp_path / "broker", settings, protocols=["SSL"]) as broker:
        os.kill(broker.pid, signal.SIGHUP)
        await_lines(broker, "listener SSL has reloaded its certificates")
        await_lines(broker, "listener METRICS has reloaded its certificates")

        store.unlink()
        await_lines(broker, "listener SSL keeps its old certificates")
        os.kill(broker.pid, signal.SIGHUP)
        await_lines(broker, "listener SSL keeps its old certificates", 2)
        broker.create_topic()
        broker.stop()


def test_a_hangup_during_start_up_is_acted_on_when_that_is_over(tmp_path: Path) -> None:
    # The daemon waits at this pipe before it has read any setting.
    file = tmp_path / "server.properties"
    os.mkfifo(file)
    broker = Sapwood(tmp_path / "broker", launcher=["sh", "-c", f'exec "$@" {file}', "-"])
    broker.spawn()
    try:
        with file.open("w"):
            os.kill(broker.pid, signal.SIGHUP)
        await_lines(broker, "no listener has TLS")
        broker.create_topic()
        broker.stop()
    finally:
        broker.__exit__(None)


def test_every_stray_signal_is_survived_and_logged(tmp_path: Path) -> None:
    others = {signal.Signals[f"SIG{name}"] for name in f"HUP {MEANT} {HARMLESS}".split()}
    strays = signal.valid_signals() - others
    with Sapwood(tmp_path) as broker:
        for number in strays:
            os.kill(broker.pid, number)
        await_lines(broker, "ignoring SIGQUIT")
        broker.create_topic()
        broker.stop()
    # The log counts what it leaves out of a flood.
    left_out = int(broker.log().partition("left_out=")[2].split()[0])
    assert broker.log().count("WARN ignoring") + left_out == len(strays)
