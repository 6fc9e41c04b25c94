"""What each release has written opens whole. The files under tests/data/releases never change."""

import json
import shutil

import pytest

from harness import moves, stored
from harness.paths import REPO, sapwood_binary
from harness.process import run
from harness.sapwood import Sapwood
from harness.security import say_password, stranger

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@pytest.mark.parametrize("release", ["0.1"])
@pytest.mark.parametrize("through_a_backup", [False, True])
def test_a_releases_directory_opens_whole(release, through_a_backup, tmp_path):
    kept, data = REPO / "tests/data/releases" / release, tmp_path / "kept"
    settings = stored.SETTINGS | {"sasl.enabled.mechanisms": "PLAIN"}
    broker = Sapwood(tmp_path, settings, protocols=["SASL_PLAINTEXT"])
    shutil.copytree(kept / "data", data)
    run([sapwood_binary(), "verify", data])
    if through_a_backup:
        moves.sapwood("backup", broker.data_dir, "--data-dir", data)
    else:
        data.rename(broker.data_dir)
    with broker:
        assert stored.describe(broker) == json.loads((kept / "contents.json").read_text())
        with stranger(broker) as connection:
            assert say_password(connection, "alice", "a password")["ErrorCode"] == 0
        broker.stop()
        warnings = [line for line in broker.log().splitlines() if " INFO " not in line]
        assert ["expiry is on hold" in it for it in warnings] == [True] * through_a_backup
    run([sapwood_binary(), "verify", broker.data_dir])
    for partition in broker.data_dir.glob("*-0"):
        run([sapwood_binary(), "inspect", partition])
