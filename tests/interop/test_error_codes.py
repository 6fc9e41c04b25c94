"""The table of error codes is Java's."""

import re

import pytest

from harness.paths import SUITE
from harness.process import run
from harness.tools import java

TABLE = SUITE.parents[1] / "src/kafka/protocol/error_code.rs"


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_each_code_has_javas_name_and_is_retried_as_java_retries_it():
    rows = re.findall(r"(?m)^    ([A-Z_]+) = (-?\d+) ?(\w*),$", TABLE.read_text())
    ours = [
        f"{name} {code} {str(bool(kind)).lower()} {str(kind == 'StaleMetadata').lower()}"
        for name, code, kind in rows
    ]
    assert ours == run(java("ErrorCodes")).stdout.decode().splitlines()
