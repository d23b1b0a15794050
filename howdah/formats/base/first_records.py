"""Keeps or drops the first records of a stream of blocks. Bad records count too."""

from collections.abc import Iterable, Iterator
from typing import Any

from howdah.formats.base.blocks import TableBlock


def records_in(block: Any) -> int:
    return int(block.count) + len(block.unparsed)


def first_records(blocks: Iterable[Any], limit: int) -> Iterator[Any]:
    for block in blocks:
        if records_in(block) > limit:
            keep_range(block, 0, limit)
        limit -= records_in(block)
        yield block
        if not limit:
            return


def later_records(blocks: Iterable[Any], skip: int) -> Iterator[Any]:
    for block in blocks:
        count = records_in(block)
        if 0 < skip < count:
            keep_range(block, skip, count)
        if not skip or skip < count:
            yield block
        skip = max(0, skip - count)


def keep_range(block: Any, start: int, stop: int) -> None:
    """`start` and `stop` count the block's bad records too."""
    total, first_bad, last_bad = records_in(block), _bad_in(block, start), _bad_in(block, stop)
    block.size = block.size * (stop - start) // total
    block.consumed = block.consumed * (stop - start) // total
    block.unparsed = block.unparsed[first_bad:last_bad]
    rows = range(start - first_bad, stop - last_bad)
    block.narrow(rows)
    if isinstance(block, TableBlock):
        block.table = block.table.slice(rows.start, len(rows))
        return
    block.records, block.lines_printed = block.records[rows.start : rows.stop], None
    if block.non_pair is not None:
        block.non_pair = rows.index(block.non_pair) if block.non_pair in rows else None


def _bad_in(block: Any, count: int) -> int:
    """How many of the block's first `count` records do not parse."""
    if not block.unparsed:
        return 0
    good = [(block.locate(index).line, False) for index in range(min(count, block.count))]
    bad = [(each.position.line, True) for each in block.unparsed]
    return sum(is_bad for _, is_bad in sorted(good + bad)[:count])
