"""The annotated server.properties, with its own addresses."""

import re
from pathlib import Path

import pytest

from harness.namespace import private_namespace
from harness.paths import sapwood_binary
from harness.shipped import DEPLOY, Shipped

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@pytest.mark.parametrize(
    ("examples", "advertised"), [(False, "localhost:9092"), (True, "broker.example.com:9092")]
)
def test_it_starts_with_no_warning(tmp_path: Path, examples: bool, advertised: str) -> None:
    text = (DEPLOY / "server.properties").read_text()
    if examples:
        text = re.sub(r"^#(?=\w)", "", text, flags=re.MULTILINE)
    file = tmp_path / "server.properties"
    file.write_text(text)

    with private_namespace() as enter:
        command = [*enter, sapwood_binary(), "serve", file, "--data-dir", tmp_path / "data"]
        with Shipped(tmp_path, enter, command) as sapwood:
            assert sapwood.advertised("127.0.0.1:9092") == advertised
            sapwood.stop_quietly(is_open=examples)
