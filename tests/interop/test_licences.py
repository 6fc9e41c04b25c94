"""Every crate in the binary may be shipped under the project's own licence."""

import re

import pytest

from harness.paths import REPO
from harness.process import run

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

PERMISSIVE = {
    "0BSD",
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
}


def is_allowed(expression):
    """An SPDX expression. AND binds tighter than OR, which old crates write as a slash."""
    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if is_allowed(inner[1]) else "refused")
    choices = (it.split(" AND ") for it in re.split(" OR |/", expression))
    return any(all(it.strip() in PERMISSIVE for it in choice) for choice in choices)


def test_an_expression_passes_only_if_some_choice_is_wholly_permissive():
    assert all(map(is_allowed, ["GPL-2.0 OR MIT", "(MIT/GPL-2.0) AND ISC"]))
    assert not any(map(is_allowed, ["", "MIT AND GPL-3.0", "(MIT OR ISC) AND MPL-2.0"]))


def test_every_dependency_is_permissive():
    tree = (
        "cargo",
        "tree",
        "--locked",
        "--edges",
        "normal",
        "--prefix",
        "none",
        "--no-dedupe",
        "--format",
        "{p}|{l}",
    )
    crates = dict(it.split("|") for it in run(tree, cwd=REPO).stdout.decode().splitlines())
    assert any(it.startswith("rustls ") for it in crates)
    assert {name: it for name, it in crates.items() if not is_allowed(it)} == {}
