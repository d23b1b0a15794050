"""Opens a task's part file."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from howdah.formats.base.results import PartWriter
from howdah.formats.input_types import inheritable_types
from howdah.formats.intermediate import IntermediateWriter
from howdah.formats.registry import INTERMEDIATE_EXTENSION, OUTPUTS
from howdah.graph.plan import InputFile
from howdah.graph.stage import Output, WriteOptions
from howdah.storage.manifest import part_name

if TYPE_CHECKING:
    from howdah.formats.partitioned.writer import PartitionedWriter


def inherited_types(output: Output | None, files: Sequence[Sequence[InputFile]]) -> bytes:
    """The column types that a Parquet output takes from the `files` of each of its sources."""
    sources = list(zip(output.sources, files, strict=False)) if output else []
    types = inheritable_types(sources)
    parquet = [file for each, own in sources if each.reading.format == "parquet" for file in own]
    if not (types and parquet):
        return types
    from howdah.formats.parquet.categories import with_categories

    return with_categories(types, parquet)


def open_part(
    folder: bytes,
    number: int,
    writing: WriteOptions | None,
    column_types: bytes = b"",
    compresses: bool = False,
) -> PartWriter:
    """Without `writing`, the part is for a later stage to read."""
    path = part_path(folder, number, writing)
    if writing is None:
        return IntermediateWriter(path, compresses=compresses)
    return OUTPUTS[writing.output_format].open(path, writing, column_types)


def open_partitions(
    folder: bytes,
    number: int,
    writing: WriteOptions,
    column_types: bytes = b"",
    compresses: bool = False,
) -> "PartitionedWriter":
    """For the task's part in each partition that it has rows for, or its spool."""
    from howdah.formats.partitioned.writer import (
        PartitionedCsv,
        PartitionedJsonl,
        UnpartitionedLines,
    )

    path = part_path(folder, number, writing)
    if writing.output_format in ("text", "jsonl") and not writing.partition_by:
        part = open_part(folder, number, replace(writing, compression=None))
        return UnpartitionedLines(path, writing, part)
    if writing.output_format == "jsonl":
        return PartitionedJsonl(path, writing)
    if writing.output_format == "csv":
        return PartitionedCsv(path, writing)
    from howdah.formats.partitioned.parquet import PartitionedParquet

    return PartitionedParquet(path, writing, column_types, compresses)


def part_path(folder: bytes, number: int, writing: WriteOptions | None) -> bytes:
    """Without any extension that compression adds."""
    extension = OUTPUTS[writing.output_format].extension if writing else INTERMEDIATE_EXTENSION
    return os.path.join(folder, part_name(number, extension))
