"""`group_by`: takes the rows that a map gives, as dicts or tables, to the shuffle."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

from howdah.graph.errors import DataError
from howdah.graph.stage import WriteOptions
from howdah.operators.column_keys import grouped
from howdah.operators.columns import no_column
from howdah.runtime.display import brief
from howdah.schema.frames import contents_of, is_table, is_table_type
from howdah.schema.shapes import Shaper
from howdah.schema.tables import rows_of
from howdah.shuffle.budget import Budget

_FIRST_DICTS, _MOST_DICTS = 16, 1 << 14  # Held at once. Fewer are if they are large.


class RowKeys:
    """The columns that a stage's rows are shuffled by."""

    def __init__(
        self, names: tuple[str, ...], setting: str = "group_by", writing: WriteOptions | None = None
    ) -> None:
        """By `partition_by`, any result counts as the row that `writing` would make of it."""
        self.names, self.setting = names, setting
        is_shaped = setting == "partition_by"
        self._shaper = Shaper(writing or WriteOptions(takes_any=True)) if is_shaped else None
        self._values = cells_getter(self.names)

    def pair(self, result: Any) -> tuple[Any, Any]:
        """The row's key, and the row."""
        row = self._shaper.shape(result) if self._shaper else checked_row(result)
        try:
            key = tuple(map(grouped, self._values(row)))
        except KeyError as missing:
            raise no_column(missing.args[0], self.setting, list(row)) from None
        return key[0] if len(key) == 1 else key, result

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        for result in results:
            if type(result) is not dict and is_table(result):
                yield from map(self.pair, rows_of(result))
            else:
                yield self.pair(result)


def cells_getter(names: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    if len(names) > 1:
        return itemgetter(*names)
    return (lambda row: (row[names[0]],)) if names else (lambda row: ())


def checked_row(result: Any) -> dict[Any, Any]:
    if isinstance(result, dict):
        return result
    raise DataError(
        f"`group_by` takes rows, but the map gave {brief(result)} ({type(result).__name__}). "
        'Write `yield {"column": value}`, or give the input a `format` that has rows.'
    )


def stretches(
    results: Iterator[Any], capture: Callable[[Any], Any], budget: Budget
) -> Iterator[Any]:
    """Each table, and lists of what `capture` takes from the dicts between them."""
    count = min(_FIRST_DICTS, budget.batch_rows)
    for kind, stretch in groupby(results, type):
        rows = stretch
        if is_table_type(kind):
            for table, dicts in map(contents_of, rows):
                yield from (
                    stretches(iter(dicts), capture, budget) if dicts else filter(len, [table])
                )
        elif not issubclass(kind, dict):
            checked_row(next(rows))
        while captured := list(map(capture, islice(rows, count))):
            yield captured
            size = max(map(_text_size, captured[:: 1 + len(captured) // _FIRST_DICTS]))
            count = max(1, min(4 * count, _MOST_DICTS, budget.spill_bytes // size))


def _text_size(cells: Any) -> int:
    values = cells.values() if isinstance(cells, dict) else cells
    sizes = (len(each) for each in values if isinstance(each, str | bytes | list | dict))
    return 64 * (1 + len(cells)) + sum(sizes)
