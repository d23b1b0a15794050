"""Every format, by name. A new one is a module and a row here."""

import importlib
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from howdah.formats import intermediate
from howdah.formats.base.blocks import Located, Records, TableRequest
from howdah.formats.base.compression import CODECS
from howdah.formats.base.results import PartWriter
from howdah.formats.files import paths
from howdah.formats.lines import jsonl, jsonl_writer, text_writer
from howdah.formats.lines import reader as lines
from howdah.graph.plan import InputFile, Piece
from howdah.graph.stage import (
    COLUMN_SETTINGS,
    CSV_SETTINGS,
    TEXT_SETTINGS,
    Compression,
    Input,
    InputFormat,
    OutputFormat,
    ReadOptions,
    WriteOptions,
)

if TYPE_CHECKING:
    from howdah.formats.partitioned.assembling import Assembler

_EVERY_SETTING = TEXT_SETTINGS + COLUMN_SETTINGS


class InputCodec(NamedTuple):
    # Cuts a file near the ascending offsets, unless it cannot be entered in the middle.
    cut: Callable[[InputFile, ReadOptions, Sequence[int]], list[Piece]]
    read: Callable[[Piece, ReadOptions, int], Iterator[Records]]
    ignores: tuple[str, ...] = ()  # Settings that it would be a mistake to give.
    # May yield records too, which then become tables. Without it, all tables are made that way.
    read_tables: Callable[[Piece, ReadOptions, int, TableRequest], Iterator[Located]] | None = None
    # Unless records are rows: the column and type name for a record, or for each half of a pair.
    fields: dict[str, str] | None = None
    # If files state their columns: each one's names and Arrow types. Passes over a damaged file.
    stored_columns: Callable[[Sequence[InputFile], ReadOptions], Iterator[Any]] | None = None


class Reconciler(NamedTuple):
    """Makes parts one dataset, by their `OutputFile.schema`."""

    target_schema: Callable[[Iterable[bytes]], bytes]  # Raises DataError if they conflict.
    needs_rewriting: Callable[[bytes, bytes], bool]  # Given a part's schema and the target.
    rewrite_part: Callable[[bytes, bytes, bytes, WriteOptions], None]  # From a path, to a path.
    # Puts the columns of a table's parts before a target's own. Raises DataError if a type differs.
    fit_to_table: Callable[[bytes, Sequence[InputFile]], bytes]


class OutputCodec(NamedTuple):
    extension: bytes
    # Takes the path, less any codec's extension, and the types that columns should keep to.
    open: Callable[[bytes, WriteOptions, bytes], PartWriter]
    read_back: Callable[[bytes], Iterator[Any]]
    # Takes the schema that `reconciler` chose.
    assembler: "Callable[[WriteOptions, bytes], Assembler]"
    reconciler: Reconciler | None = None
    has_columns: bool = True
    compressions: tuple[Compression, ...] = tuple(CODECS)


def _lazy(module: str, name: str) -> Callable[..., Any]:
    """For a format that is slow to import."""
    return lambda *args: getattr(importlib.import_module(f"howdah.formats.{module}"), name)(*args)


INPUTS: dict[InputFormat, InputCodec] = {
    "text": InputCodec(
        lines.cut_text,
        lines.read_text,
        ("delimiter", *CSV_SETTINGS, *COLUMN_SETTINGS),
        read_tables=_lazy("lines.tables", "read_text"),
        fields={"line": "string"},
    ),
    "bytes": InputCodec(
        lines.cut_bytes,
        lines.read_bytes,
        ("delimiter", "encoding", *CSV_SETTINGS, *COLUMN_SETTINGS),
        fields={"line": "bytes"},
    ),
    "key-value": InputCodec(
        lines.cut_text,
        _lazy("lines.records", "read_key_value"),
        CSV_SETTINGS + COLUMN_SETTINGS,
        fields={"key": "string", "value": "string"},
    ),
    "csv": InputCodec(
        _lazy("csv.reader", "cut"),
        _lazy("csv.reader", "read"),
        read_tables=_lazy("csv.tables", "read"),
        stored_columns=_lazy("csv.header", "stored_columns"),
    ),
    "jsonl": InputCodec(
        lines.cut_text,
        _lazy("lines.records", "read_jsonl"),
        ("delimiter", *CSV_SETTINGS),
        read_tables=_lazy("lines.tables", "read_jsonl"),
    ),
    "parquet": InputCodec(
        _lazy("parquet.reader", "cut"),
        _lazy("parquet.reader", "read"),
        TEXT_SETTINGS,
        read_tables=_lazy("parquet.reader", "read_tables"),
        stored_columns=_lazy("parquet.reader", "stored_columns"),
    ),
    "path": InputCodec(paths.cut, paths.read, _EVERY_SETTING, fields={"path": "string"}),
    "binary": InputCodec(
        paths.cut, paths.read_binary, _EVERY_SETTING, fields={"path": "string", "data": "bytes"}
    ),
    "tar": InputCodec(
        paths.cut,
        _lazy("files.tar", "read"),
        _EVERY_SETTING,
        fields={"name": "string", "data": "bytes"},
    ),
}
_LINES = _lazy("partitioned.assembling", "LineAssembler")
OUTPUTS: dict[OutputFormat, OutputCodec] = {
    "text": OutputCodec(
        b"", text_writer.TextWriter, text_writer.read_back, _LINES, has_columns=False
    ),
    "jsonl": OutputCodec(b".jsonl", jsonl_writer.JsonlWriter, jsonl.read_back, _LINES),
    "csv": OutputCodec(
        b".csv",
        _lazy("csv.writer", "CsvWriter"),
        _lazy("csv.writer", "read_back"),
        _lazy("partitioned.assembling", "CsvAssembler"),
        Reconciler(
            _lazy("csv.writer", "target_schema"),
            operator.ne,
            _lazy("csv.writer", "rewrite_part"),
            _lazy("csv.writer", "fit_to_table"),
        ),
    ),
    "parquet": OutputCodec(
        b".parquet",
        _lazy("parquet.writer", "ParquetWriter"),
        _lazy("parquet.reader", "read_back"),
        _lazy("partitioned.parquet", "ParquetAssembler"),
        Reconciler(
            _lazy("parquet.schema", "target_schema"),
            _lazy("parquet.schema", "needs_rewriting"),
            _lazy("parquet.writer", "rewrite_part"),
            _lazy("parquet.evolution", "fit_to_table"),
        ),
        compressions=("gzip", "zstd"),
    ),
}
INTERMEDIATE_EXTENSION = b".pairs"
_INTERMEDIATE = InputCodec(intermediate.cut, intermediate.read)


def codec_for(source: Input) -> InputCodec:
    return INPUTS[source.reading.format] if source.stage is None else _INTERMEDIATE
