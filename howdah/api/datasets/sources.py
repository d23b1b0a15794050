"""Where datasets start: `howdah.read` and `howdah.items`."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar, Unpack

from howdah.api.datasets.dataset import Dataset
from howdah.api.datasets.settings import ActionSettings, Path, ReadSettings
from howdah.api.datasets.stored import Stored
from howdah.api.result import Result
from howdah.commit.input_listing import files_and_format
from howdah.config.loading import with_paths
from howdah.config.tables import check_keys, read_table
from howdah.formats.base.compression import codec_of
from howdah.formats.extensions import with_format_of
from howdah.graph.errors import UsageError
from howdah.graph.stage import Input, ReadOptions
from howdah.plan.nodes import Source, Types
from howdah.schema.frames import contents_of, is_pandas_frame
from howdah.storage.manifest import PERSISTED

T = TypeVar("T")

_LABEL = "howdah.read:"
_COMPRESSION_RATIO = 4
_STORED_PART = re.compile(rb"/part-\d+\.pairs$")
# While `howdah.test` loads a script: gives the records that stand for a `read`'s path, if any.
substitute: ContextVar[Callable[[Any], Any] | None] = ContextVar("substitute", default=None)


def read(path: Path | Sequence[Path] | Result, **settings: Unpack[ReadSettings]) -> Dataset[Any]:
    """The records of files, folders and globs, or of an earlier job's output.

    The format comes from the files' extension unless it is given. Rows are dicts.
    """
    table: dict[str, Any] = {"path": path, **settings}
    if (records_for := substitute.get()) and (records := records_for(path)) is not None:
        return items(records)
    if isinstance(path, Result):
        if not (written := path._as_input()).paths:
            return items([])
        table = {"format": written.reading.format} | table | {"path": written.paths}
    for name in sorted(settings.keys() & ActionSettings.__annotations__):
        raise UsageError(f"{_LABEL} has no setting `{name}`. Give it to the action.")
    table = with_paths(check_keys(table, "input", _LABEL), os.getcwd(), _LABEL)
    if not (paths := table.pop("path")):
        raise ValueError("howdah.read needs at least one path.")
    if table.get("format") == PERSISTED:
        if len(paths) > 1 or len(table) > 1:
            raise TypeError(f'With format="{PERSISTED}", howdah.read takes only one folder.')
        return Dataset(Stored.open(paths[0]).as_source())
    reading = read_table(ReadOptions, table, _LABEL)
    source = Input(name=os.path.basename(paths[0]), paths=paths, reading=reading)
    files, known = files_and_format(source)
    if not table.get("format") and any(_STORED_PART.search(file.path) for file in files):
        raise UsageError(
            f"{paths[0]} holds what `persist` stored. Those are pickles, which can run any code as "
            f'they are read. If you trust them, give format="{PERSISTED}".'
        )
    if not table.get("format"):
        source = with_format_of(files, source, "The input", known)
    reading = source.reading
    is_compressed = any(codec_of(file.path) for file in files)
    is_dense = is_compressed or reading.format == "parquet"
    size = sum(file.size for file in files) * (_COMPRESSION_RATIO if is_dense else 1)
    check = partial(path._check_output, None) if isinstance(path, Result) else lambda: None
    is_regular = reading.format in ("csv", "parquet")
    return Dataset(Source((), source, size, is_compressed, _columns_of, is_regular, check=check))


def _columns_of(source: Input) -> Types:
    from howdah.formats.input_types import column_types

    return column_types(source, files_and_format(source)[0])


def items(iterable: Iterable[T]) -> Dataset[T]:
    """The items, or the rows of a table, a data frame or anything with `__arrow_c_stream__`.

    They are stored at once, and so need not fit in memory.
    """
    kind = type(iterable)
    if isinstance(iterable, str | bytes | Dataset):
        raise TypeError(f"howdah.items takes a list or another iterable, not {iterable!r:.60}.")
    records: Iterable[Any] = iterable
    stored = Stored("items")
    if is_pandas_frame(iterable):
        table, rows = contents_of(iterable)
        records = [table] if rows is None else rows
        stored.take_schema(table.schema, is_whole=rows is None)
    elif hasattr(kind, "__arrow_c_stream__"):
        records = _streamed(iterable, stored)
    elif hasattr(kind, "columns"):  # Iterating over a frame would give its columns, or their names.
        action = next(
            (f"`.{a}()`" for a in ("toArrow", "compute", "collect") if hasattr(kind, a)), ""
        )
        raise TypeError(
            f"howdah.items takes a frame that holds its rows, not a {kind.__name__}. "
            + (f"Call {action} on it first." if action else "Make a `pyarrow.Table` of it.")
        )
    stored.write(records)
    return Dataset(stored.as_source())


def _streamed(source: Any, stored: Stored) -> Iterable[Any]:
    """Tables, one at a time. A series or an array streams single values, and gives those."""
    import pyarrow as pa

    try:
        reader = pa.RecordBatchReader.from_stream(source)
    except (pa.ArrowException, TypeError):
        return source  # type: ignore[no-any-return]
    stored.take_schema(reader.schema, is_whole=True)
    return (pa.Table.from_batches([batch]) for batch in reader)
