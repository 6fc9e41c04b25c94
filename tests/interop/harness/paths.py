"""Where the suite, its installed peers and the binary under test are."""

import os
from pathlib import Path

SUITE = Path(__file__).resolve().parents[1]
REPO = SUITE.parents[1]
PEERS = REPO / "target" / "interop"


def sapwood_binary() -> Path:
    path = os.environ.get("INTEROP_BINARY")
    if not path:
        raise RuntimeError("INTEROP_BINARY is not set: start the suite with tests/interop/run")
    return Path(path)
