"""The input formats with a record on each line: text and bytes, and the lines of the others."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from msgspec.structs import replace

from howdah.formats.base.blocks import FirstLines, Located, Origin, Records, as_table
from howdah.formats.base.chunks import cut_at, cut_chunks, skip_lines
from howdah.formats.base.compressed_splits import Passed, extent_to_read, find_share
from howdah.formats.base.source import Source, is_seekable, needs_transcoding, open_source
from howdah.formats.lines.signatures import HEAD_BYTES, check_head
from howdah.graph.plan import InputFile, Piece
from howdah.graph.protocol import BadRecord
from howdah.graph.stage import ReadOptions

# From a chunk and its encoding: a table or a list of records, each one's line if some lines hold
# none, and the number of lines. Raises ValueError for a chunk that must be read line by line.
ChunkParser = Callable[[bytes, str], tuple[Any, Sequence[int] | None, int]]


def cut_text(file: InputFile, reading: ReadOptions, places: Sequence[int]) -> list[Piece]:
    return cut_at(file, places if is_seekable(file, reading.encoding) else ())


def cut_bytes(file: InputFile, reading: ReadOptions, places: Sequence[int]) -> list[Piece]:
    return cut_at(file, places if is_seekable(file) else ())


def read_text(piece: Piece, reading: ReadOptions, block_bytes: int) -> Iterator[Records]:
    blocks = read_lines(piece, reading.encoding, reading.skip_rows or 0, block_bytes)
    return cast(Iterator[Records], blocks)


def read_bytes(piece: Piece, reading: ReadOptions, block_bytes: int) -> Iterator[Records]:
    return cast(Iterator[Records], read_lines(piece, None, reading.skip_rows or 0, block_bytes))


def find_first_record(source: Source, encoding: str | None, skip_rows: int) -> int:
    """The offset after a BOM and the rows to skip. Refuses a file that is not made of lines."""
    head = source.read(0, HEAD_BYTES)
    check_head(source, head, encoding is not None)
    start = 0
    if encoding and head.startswith(codecs.BOM_UTF8):
        start = len(codecs.BOM_UTF8)
        if codecs.lookup(encoding_of_chunks(encoding)).name not in ("utf-8", "ascii"):
            raise source.unexpected_bom(encoding)
    return skip_lines(source, skip_rows) if skip_rows else start


def encoding_of_chunks(encoding: str) -> str:
    # With "utf-8-sig", a line that starts with U+FEFF would lose it at the start of a chunk only.
    if needs_transcoding(encoding) or codecs.lookup(encoding).name == "utf-8-sig":
        return "utf-8"
    return encoding


def explain_undecodable(error: UnicodeDecodeError, encoding: str) -> str:
    return (
        f"The byte 0x{error.object[error.start]:02x} is not valid {encoding}. "
        'Set `encoding` to the file\'s own, such as "latin-1" or "cp1252".'
    )


def read_lines(
    piece: Piece,
    encoding: str | None,
    skip_rows: int,
    block_bytes: int,
    parse_chunk: ChunkParser | None = None,
) -> Iterator[Located]:
    """A block for each chunk: what `parse_chunk` returns or, if it declines, a list of lines."""
    with open_source(piece.file, encoding) as source:
        first_record = find_first_record(source, encoding, skip_rows)
        encoding = encoding and encoding_of_chunks(encoding)
        origin, line = Origin(piece.file, skip_rows) if piece.expanded else None, 0
        chunks = cut_chunks(source, extent_to_read(piece), block_bytes, None, first_record)
        for chunk in find_share(chunks, piece):
            if chunk is None:
                return
            if isinstance(chunk, Passed):
                assert origin
                line += chunk.lines
                yield Records(origin=origin, records=[], size=0, consumed=0)
                continue
            offset, data, consumed = chunk
            origin = origin or Origin(
                piece.file, skip_rows if offset == first_record else None, offset
            )
            block = Records(
                origin=origin, records=[], size=len(data), consumed=consumed, first_line=line
            )
            if parse_chunk and encoding:
                try:
                    parsed, block.lines, count = parse_chunk(data, encoding)
                except ValueError:
                    pass
                else:
                    block.texts, line = FirstLines(data, block.lines, encoding), line + count
                    is_list = isinstance(parsed, list)
                    yield replace(block, records=parsed) if is_list else as_table(block, parsed)
                    del parsed
                    continue
            try:
                block.records = _split(data.decode(encoding)) if encoding else data.splitlines()
            except UnicodeDecodeError:
                assert encoding
                _decode_each(block, data.splitlines(), encoding)
            del chunk, data
            line += len(block.records) + len(block.unparsed)
            yield block


def _split(text: str) -> list[Any]:
    # Not str.splitlines, which also ends lines at form feeds, U+2028 and others.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _decode_each(block: Records, lines: list[bytes], encoding: str) -> None:
    numbers, unparsed = [], []
    for number, line in enumerate(lines):
        try:
            block.records.append(line.decode(encoding))
            numbers.append(number)
        except UnicodeDecodeError as error:
            position = block.origin.position(block.first_line + number, line)
            unparsed.append(BadRecord(position, explain_undecodable(error, encoding)))
    block.lines, block.unparsed = numbers, unparsed
