"""kcat, on Debian's librdkafka, which is old enough to look for old API versions."""

import io
import subprocess
from collections.abc import Iterator
from itertools import groupby

from harness.records import Headers, Placed, Record
from python.contract import Program, main

_AFTER_KEY, _AFTER_RECORD = "<key>", "<end>"
# Key and value may hold any bytes, so they follow a line that gives their lengths.
_OUTPUT_FORMAT = r"%p %o %T %K %S %h\n%k%s"


class Kcat(Program):
    def produce(self, records: list[Record], codec: str | None) -> None:
        # Headers, and whether an empty value means null, hold for a whole run of kcat.
        for (headers, null), run in groupby(records, lambda r: (r.headers, r.value is None)):
            arguments = ["-P", "-t", self.topic, "-K", _AFTER_KEY, "-D", _AFTER_RECORD]
            arguments += ["-z", codec] if codec else []
            arguments += ["-Z"] if null else []
            for key, value in headers:
                arguments += ["-H", key if value is None else f"{key}={value.decode()}"]
            self._kcat(arguments, b"".join(map(_delimited, run)))

    def consume(self, partitions: int, count: int) -> Iterator[Placed]:
        # Without a group, kcat assigns itself every partition.
        arguments = ["-C", "-t", self.topic, "-o", "beginning", "-c", str(count)]
        output = io.BytesIO(self._kcat([*arguments, "-f", _OUTPUT_FORMAT]))
        while line := output.readline():
            *numbers, headers = line.removesuffix(b"\n").split(b" ", 5)
            partition, offset, timestamp, *lengths = map(int, numbers)
            key, value = (None if length < 0 else output.read(length) for length in lengths)
            yield Placed(partition, offset, timestamp, Record(key, value, _parse_headers(headers)))

    def offset_at(self, millis: int) -> int:
        return int(self._kcat(["-Q", "-t", f"{self.topic}:0:{millis}"]).split()[-1])

    def _kcat(self, arguments: list[str], stdin: bytes = b"") -> bytes:
        # A hung kcat must not outlive this program when the suite kills it.
        command = ["setpriv", "--pdeathsig", "KILL", "kcat", "-b", self.bootstrap, *arguments]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def _delimited(record: Record) -> bytes:
    key = b"" if record.key is None else record.key + _AFTER_KEY.encode()
    return key + (record.value or b"") + _AFTER_RECORD.encode()


def _parse_headers(text: bytes) -> Headers:
    pairs = (pair.split(b"=", 1) for pair in text.split(b",") if pair)
    return tuple((key.decode(), None if value == b"NULL" else value) for key, value in pairs)


if __name__ == "__main__":
    main(Kcat)
