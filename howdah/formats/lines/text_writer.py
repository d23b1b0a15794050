"""Text output: `key<TAB>value` lines."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from howdah.formats.base.chunks import read_chunks, whole_file
from howdah.formats.base.compression import Sink
from howdah.formats.base.results import BATCH_BYTES, Lines, PartWriter, to_text
from howdah.graph.protocol import OutputFile
from howdah.graph.stage import WriteOptions
from howdah.schema.frames import is_table
from howdah.schema.kinds import CONVERSION_ERRORS, is_pair
from howdah.schema.shapes import cannot_hold, wrong_shape

_VERBATIM = frozenset({str, int})
_BATCH_LINES = 2048


class TextWriter(PartWriter):
    def __init__(self, stem: bytes, writing: WriteOptions, _types: bytes = b"") -> None:
        self._sink = Sink(stem, writing.compression)
        self._lines: list[str] = []
        self._flushed = 0
        self._format = _format_any if writing.takes_any else format_result

    def write(self, results: Iterable[Any]) -> int:
        results, before = iter(results), self._flushed
        while self._gather(islice(results, _BATCH_LINES)):
            self._flush()
        return self._flushed - before

    def write_lines(self, lines: Lines) -> None:
        self._sink.write(lines.data)

    def _gather(self, results: Iterator[Any]) -> bool:
        """Returns whether there were any results."""
        lines, room = self._lines, BATCH_BYTES
        for line in results:
            if type(line) is not str:
                result: Any = line
                if type(result) is not tuple and is_table(result):
                    self._flush()
                    self.write_frame(result)
                    return True
                try:
                    if type(result) is not tuple or len(result) != 2:
                        line = self._format(result)
                    else:
                        key, value = result
                        if type(key) in _VERBATIM and type(value) in _VERBATIM:
                            line = f"{key}\t{value}"
                        else:
                            line = format_pair(key, value)
                except CONVERSION_ERRORS as error:
                    raise cannot_hold(result, "text", error) from None
            lines.append(line)
            # Only long lines use up room, since `_BATCH_LINES` bounds the short ones.
            if len(line) > 256 and (room := room - len(line)) < 0:
                break
        return bool(lines)

    def close(self) -> tuple[OutputFile, dict[str, int]]:
        return self._sink.close()

    def _flush(self) -> None:
        lines = self._lines
        unbroken = "".join(lines)  # Searching this is quicker than counting the line ends below.
        if "\n" in unbroken or "\r" in unbroken:
            line = next(line for line in lines if "\n" in line or "\r" in line)
            advice = 'Remove it, or set `output_format = "jsonl"`'
            raise cannot_hold(_as_result(line), "text", f"it holds a line end. {advice}")
        self._flushed += len(lines)
        lines.append("")
        text = "\n".join(lines)
        try:
            self._sink.write(text.encode(errors="surrogateescape"))
        except UnicodeEncodeError as error:
            line = lines[text.count("\n", 0, error.start)]
            raise cannot_hold(_as_result(line), "text", "it holds a lone surrogate") from None
        lines.clear()


def format_pair(key: object, value: object) -> str:
    if key is None:
        return "" if value is None else to_text(value)
    return to_text(key) if value is None else f"{to_text(key)}\t{to_text(value)}"


def format_result(result: Any) -> str:
    if isinstance(result, str | dict):
        return to_text(result)
    if is_pair(result):
        return format_pair(*result)
    raise wrong_shape(result)


def _format_any(result: Any) -> str:
    if is_pair(result):
        return format_pair(*result)
    return "\t".join(map(to_text, result)) if isinstance(result, tuple) else to_text(result)


def _as_result(line: str) -> object:
    key, tab, value = line.partition("\t")
    return (key, value) if tab else line


def read_back(path: bytes) -> Iterator[str]:
    for chunk in read_chunks(whole_file(path), BATCH_BYTES):
        for line in chunk.data.splitlines():
            yield line.decode(errors="surrogateescape")
