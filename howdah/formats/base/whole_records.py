"""A record in full, as `_skipped.jsonl` lists it so that it can be replayed.

Skipped records pass through messages, the journal and the master's memory, so they are bounded.
"""

import base64
import datetime
from typing import Any

from howdah.formats.base.results import json_encoder, simplify

_MOST_RECORD_BYTES = 1_000_000
_MOST_STEP_BYTES = 32_000_000
_SHORT_RECORD_BYTES = 500  # Such a record is no larger than its excerpt, so it is not counted.


def encode_whole(record: object) -> bytes | None:
    """Text as UTF-8, bytes as they are, and the rest as JSON. None if too large, or not JSON."""
    if not isinstance(record, (str, bytes)):
        try:
            record = _to_json(record)
        except Exception:  # The user's own classes may raise anything.
            return None
    if isinstance(record, str) and len(record) <= _MOST_RECORD_BYTES:
        record = record.encode("utf-8", "surrogatepass")
    return record if isinstance(record, bytes) and len(record) <= _MOST_RECORD_BYTES else None


def _simplify(value: Any) -> object:
    if isinstance(value, bytes) and len(value) <= _MOST_RECORD_BYTES:
        return base64.b64encode(value).decode()
    return value.total_seconds() if isinstance(value, datetime.timedelta) else simplify(value)


_to_json = json_encoder(allow_nan=True, separators=(", ", ": "), default=_simplify)


class WholeRecordBudget:
    """One map's share of a step's bytes. It is fixed, so a rerun lists the same records."""

    def __init__(self, maps: int, bad_records: int) -> None:
        # In a job that succeeds, at most `bad_records` maps skip a record.
        self._left = _MOST_STEP_BYTES // max(1, min(maps, bad_records))

    def take(self, whole: bytes | None) -> bytes | None:
        """The record, or None if there is no room for it."""
        if whole is None or len(whole) <= _SHORT_RECORD_BYTES:
            return whole
        if len(whole) > self._left:
            return None
        self._left -= len(whole)
        return whole
