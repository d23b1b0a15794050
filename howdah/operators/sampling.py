"""Samples the keys of a total sort, by mapping a few records from all over the input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from howdah.formats.base.blocks import TableBlock
from howdah.formats.reading import sample_blocks
from howdah.graph.errors import DataError
from howdah.graph.operators import Call, Finish, Op, Pipeline, Scan
from howdah.graph.plan import StagePlan
from howdah.graph.trees import nodes_in
from howdah.operators.blocks import Block, Settled
from howdah.operators.exchange import Exchanger
from howdah.plan.pruning import NOTHING, before_exchange, pruned
from howdah.worker.context import TaskContext
from howdah.worker.reading import request_of

_BLOCK_BYTES = 4 << 10
_TABLE_BYTES = 1 << 20  # Where no function is called, rows are cheap.
_BLOCKS_PER_REDUCE = 8
_FEWEST_BLOCKS, _MOST_BLOCKS = 32, 2000
_RECORDS_PER_BLOCK = 200
_SLOW_RECORDS_PER_BLOCK = 4  # Each call may cost the user time or money.
_RECORDS_PER_PIECE = 8
_KEYS_PER_BLOCK = 800
_LONGEST_CUT = 256  # A key's prefix cuts the order just as well.

Run = Callable[[Sequence[Op], Iterable[Block]], Iterator[Block]]


def sample_keys(
    attempt: TaskContext, pipeline: Pipeline, run: Run, exchanger: Exchanger, plan: StagePlan
) -> Iterator[bytes]:
    """Any cuts give a right answer. So errors are left to the maps, which report or skip them."""
    inputs, calls = attempt.stage.inputs, list(nodes_in(pipeline, Call))
    most = _SLOW_RECORDS_PER_BLOCK if any(c.is_paced for c in calls) else _RECORDS_PER_BLOCK
    count = max(_FEWEST_BLOCKS, min(plan.reducers * _BLOCKS_PER_REDUCE, _MOST_BLOCKS))
    requests = [request_of(_for_keys(pipeline, each.scan, each.ops)) for each in pipeline.branches]
    is_cheap = not calls and all(requests)
    size = _TABLE_BYTES if is_cheap else _BLOCK_BYTES
    with suppress(DataError):
        for number, block in sample_blocks(plan.splits, inputs, count, size, plan.inputs, requests):
            attempt.reading_from(inputs[number], block.path, 0, block.size)
            ops = [op for op in pipeline.branches[number].ops if not isinstance(op, Finish)]
            pieces = [block] if is_cheap else _pieces(_thinned(block, most))
            for piece in pieces:
                attempt.progress.moved()
                with suppress(Exception, SystemExit):
                    for key in exchanger.sample(run(ops, [piece]), _KEYS_PER_BLOCK // len(pieces)):
                        yield key[:_LONGEST_CUT]
    attempt.progress.cursor = None


def _for_keys(pipeline: Pipeline, scan: Scan, ops: Sequence[Op]) -> Scan:
    """Reads only the columns that the keys are made from."""
    need = pruned(ops, before_exchange(pipeline.exchange, NOTHING), {})[1]
    return scan if need.is_all_but else replace(scan, columns=tuple(sorted(need.names)))


def _thinned(block: Settled, most: int) -> Settled:
    step = 1 + block.count // most
    if isinstance(block, TableBlock):
        return replace(block, table=block.table[::step])
    return replace(block, records=block.records[::step])


def _pieces(block: Settled) -> list[Settled]:
    """An error loses the rest of its piece."""
    if isinstance(block, TableBlock):
        return [block]
    starts = range(0, block.count, _RECORDS_PER_PIECE)
    return [replace(block, records=block.records[n : n + _RECORDS_PER_PIECE]) for n in starts]
