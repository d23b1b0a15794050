"""Groups whole records by their contents, and keeps the first of each group."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from howdah.formats.base.blocks import Records, TableBlock
from howdah.graph.operators import Distinct, Group
from howdah.operators.backoff import Backoff
from howdah.operators.blocks import Block, by_form, records_in
from howdah.operators.carrying import block_in, origin_named, payload_of
from howdah.operators.contents import PLAIN, contents_key, row_keys
from howdah.operators.group.grouping import Grouping
from howdah.operators.partitioning import Partitioner
from howdah.operators.row_exchange import send_batch
from howdah.schema.arrays import KEY, Batch, batch_of, take
from howdah.shuffle.collect import Pairs
from howdah.shuffle.dictionary import Dictionary
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk
from howdah.shuffle.pairs import decode_keys, key_columns
from howdah.worker.context import TaskContext

_TRIAL_ROWS, _NEARLY_ALL = 1 << 16, 0.9


class Deduplicating(Grouping):
    """A table's row has the same key as its dict would, so the two forms meet."""

    def __init__(self, op: Distinct, attempt: TaskContext, producer: str) -> None:
        super().__init__(Group(), attempt, producer)
        self._seen, self._rows_seen, self._backoff = Dictionary(), 0, Backoff()

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        """A record that is its own key is not sent twice."""
        for record in records_in(results):
            for item in record if type(record) is tuple else (record,):
                if type(item) not in PLAIN:
                    yield contents_key(record), record
                    break
            else:
                yield record, None

    def _accept(self, pairs: Pairs) -> None:
        """Sends only the records that this map has not sent, for as long as that pays."""
        self._attempt.counters["MAP_OUTPUT_BYTES"] += self._write(
            self._file, self._partitioner, pairs, thin=self._unseen
        )

    def _unseen(self, batch: Batch) -> Batch:
        if self._backoff.skips(len(batch)):
            return batch
        _, new = self._seen.number(batch[KEY], plain=False)
        self._rows_seen += len(batch)
        if self._rows_seen >= _TRIAL_ROWS and self._seen.size > _NEARLY_ALL * self._rows_seen:
            self._backoff.pause(self._rows_seen)
        if self._backoff.is_paused or self._seen.weight > self._attempt.budget.combine_bytes:
            self._seen, self._rows_seen = Dictionary(), 0
        return take(batch, new)

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        runs = groupby(by_form(blocks, self._attempt.progress), _is_table)
        senders = {True: self._send_tables, False: super().send}
        return sum(senders[are_tables](some, file) for are_tables, some in runs)

    def _send_tables(self, blocks: Iterable[Any], file: MapFileWriter) -> int:
        attempt, count = self._attempt, 0
        for block in (each for each in blocks if each.count):
            count += block.count
            batch = batch_of({KEY: row_keys(block.table), **payload_of(block)})
            send_batch(attempt, file, Partitioner(attempt), self._unseen(batch))
            attempt.progress.moved()
        return count

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        origin = origin_named("the distinct records")
        for chunk in chunks:
            rows = chunk.rows[chunk.starts[int(chunk.continues) :]]
            self._attempt.counters.update(
                REDUCE_INPUT_GROUPS=len(rows), REDUCE_INPUT_RECORDS=len(chunk.rows)
            )
            if not len(rows):
                continue
            block = block_in(chunk.source, origin, rows)
            records = block.records if isinstance(block, Records) else []
            if bare := [number for number, record in enumerate(records) if record is None]:
                keys = decode_keys(take(key_columns(chunk.source), rows[bare]))
                for number, key in zip(bare, keys, strict=True):
                    records[number] = key
            yield block


def _is_table(block: Block) -> bool:
    return isinstance(block, TableBlock)
