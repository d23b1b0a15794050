"""Reads a committed output back. For text, nothing here imports a heavy library."""

import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from howdah.formats.base.blocks import Origin, Records, TableRequest
from howdah.formats.base.chunks import whole_file
from howdah.formats.base.compression import CODECS
from howdah.formats.base.results import BATCH_BYTES, to_json
from howdah.formats.columns.hive import partition_types
from howdah.formats.columns.shaping import FileColumns
from howdah.formats.input_types import plan_input
from howdah.formats.reading import read_split, read_split_tables
from howdah.formats.registry import OUTPUTS
from howdah.formats.splits import cut_splits
from howdah.graph.errors import DataError
from howdah.graph.plan import InputPlan
from howdah.graph.stage import Input, OutputFormat
from howdah.runtime.display import excerpt
from howdah.storage.listing import files_of
from howdah.storage.locations import storage_of
from howdah.storage.manifest import is_part

_TABLE_BYTES = 16 << 20


def read_output(folder: str, output_format: OutputFormat) -> Iterator[Any]:
    """Every record of a committed output: lines of text, parsed JSON, or rows as dicts."""
    output = OUTPUTS[output_format]
    extensions = [output.extension]
    extensions += (output.extension + codec.extensions[0] for codec in CODECS.values())
    place = os.fspath(folder).rstrip("/")
    root = os.fsencode(place if "://" in place else os.path.abspath(place))
    paths = (os.fsencode(name).split(b"/") for name, _ in storage_of(place).tree(place))
    for *levels, name in sorted(paths, key=lambda names: list(map(_order, names))):
        if not is_part(os.fsdecode(name)) or b"".join(name.partition(b".")[1:]) not in extensions:
            continue
        path = b"/".join([root, *levels, name])
        if not levels:
            yield from output.read_back(path)
        elif output.has_columns and all(b"=" in level for level in levels):
            columns = _partition_columns(root, path)
            yield from (record | columns for record in output.read_back(path))


def read_whole(source: Input) -> Any:
    """An output as one `pyarrow.Table`."""
    import pyarrow as pa

    from howdah.schema.tables import concat_tables
    from howdah.schema.types import load_types

    tables = [block.to_table() for block in read_blocks(source, as_tables=True)]
    if not tables and (files := files_of(source)):
        return pa.Table.from_batches(
            [], pa.schema(load_types(plan_input(source, files, True).schema))
        )
    return concat_tables(tables)


def read_blocks(source: Input, as_tables: bool, one_schema: bool = False) -> Iterator[Any]:
    """All of an input, in this process."""
    files = files_of(source)
    plan, request = plan_input(source, files, as_tables, True), TableRequest(one_schema=one_schema)
    read = partial(read_split_tables, request=request) if as_tables else read_split
    for split in cut_splits(files, source, sys.maxsize):
        for block in read(split, source, _TABLE_BYTES if as_tables else BATCH_BYTES, plan=plan):
            for bad in block.unparsed:
                raise DataError(f"Cannot read {bad.position.describe()}\n{bad.error}")
            yield block


def _partition_columns(root: bytes, path: bytes) -> dict[str, Any]:
    """What a job that read the part would add to an empty row of it."""
    source, file = Input(paths=(os.fsdecode(root),)), whole_file(path).file
    columns = FileColumns(file, source, InputPlan(partitions=partition_types(source, [file])))
    row: dict[str, Any] = {}
    columns.records(Records(origin=Origin(file, lines_before=0), records=[row], size=0, consumed=0))
    return row


def preview(folder: str, output_format: OutputFormat, count: int) -> list[str]:
    """The first records, each as one short line that is safe to print."""
    lines: list[str] = []
    with contextlib.suppress(DataError):  # A record too large to read back is still good output.
        lines.extend(
            excerpt(_show(record)) for record in islice(read_output(folder, output_format), count)
        )
    return lines


def _show(record: object) -> object:
    try:
        return record if isinstance(record, str) else to_json(record)
    except (TypeError, ValueError):  # Parquet holds bytes, durations and NaN, which JSON does not.
        return record


def _order(name: bytes) -> tuple[int, bytes]:
    return len(name), name  # part-100000 follows part-99999.
