"""Reads Prometheus's text format."""

import json
import re
from typing import NamedTuple

_SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Metrics:
    def __init__(self, page: str) -> None:
        self._samples = [_parse(line) for line in page.split("\n") if line and line[0] != "#"]

    def series(self, name: str) -> list[Sample]:
        return [sample for sample in self._samples if sample.name == name]

    def total(self, name: str) -> float:
        series = self.series(name)
        assert series, f"there is no {name}"
        return sum(sample.value for sample in series)

    def value(self, name: str, **labels: object) -> float:
        """The value of the one series that has at least these labels."""
        wanted = {key: str(value) for key, value in labels.items()}
        series = self.series(name)
        found = [sample for sample in series if wanted.items() <= sample.labels.items()]
        assert len(found) == 1, f"expected one {name} with {wanted} among {series}"
        return found[0].value


def _parse(line: str) -> Sample:
    match = _SAMPLE.fullmatch(line)
    assert match, f"not a sample: {line!r}"
    # The format's three escapes are all JSON's too.
    labels = {key: json.loads(text, strict=False) for key, text in _LABEL.findall(match[2] or "")}
    return Sample(match[1], labels, float(match[3]))
