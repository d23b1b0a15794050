"""Reads `events.jsonl`, which may be huge, still growing, cut off or damaged."""

import json
import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from howdah.tools.events import Event

T = TypeVar("T")

_BLOCK_BYTES = 256 << 10
_DAMAGE_SHOWN = 10


class _LineHead(Struct, gc=False):
    """Decoding only this checks a line's syntax at a third of the cost of reading it."""

    time: float
    event: str


class LogLine(Struct, gc=False, kw_only=True):
    """The fields that a run's history is built from. Each kind of event has only a few of them."""

    time: float
    event: str
    id: str = ""
    to: str = ""
    attempt: str = ""
    attempt_to: str = ""
    container: str = ""
    queued: bool = False
    damaged: bool = False
    straggler: str = ""
    node: str = ""
    cores: int = 0
    urgency: str = ""
    locality: str = ""
    input: str = ""
    bytes: int = 0
    why: str = ""
    reason: str = ""
    cpu_s: float = 0.0
    memory: int = 0
    fraction: float = 0.0
    waiting: bool = False
    quiet_s: float = 0.0
    at: str = ""
    status: str = ""
    records_in: int = 0
    records_out: int = 0
    heavy_key_1: str = ""
    heavy_key_2: str = ""
    heavy_key_3: str = ""
    heavy_values_1: int = 0
    heavy_values_2: int = 0
    heavy_values_3: int = 0
    step: int = 0
    name: str = ""
    role: str = "step"
    reads_steps: str = ""
    reads_inputs: str = ""
    maps: int = 0
    reduces: int = 0
    split_size: int = 0
    blacklisted: bool = False
    error: str = ""
    failed_task: str = ""


class Log:
    """The job's clock starts at its first line, and stands still from a crash to the resume."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.origin = 0.0  # A line's time less this is its time on the job's clock.
        self.latest = 0.0  # Once all is read, the time of the last line.
        self.paused_s = 0.0  # Before the last resume.
        self.raw = b""
        self._number = 0
        self._damaged: set[int] = set()

    def read(
        self,
        shape: type[T],
        events: Container[str] | None = None,
        needle: bytes = b"",
        wait: Callable[[], bool] = lambda: False,
    ) -> Iterator[T]:
        """The lines of these events that hold `needle`. At the end, `wait` may ask for more."""
        decode = msgspec.json.Decoder(shape).decode
        self.origin = self.latest = 0.0
        before, begun, has_joined = 0, False, False
        for block in self._blocks(wait):
            lines = block.split(b"\n")[:-1]
            heads = self._heads(block, lines, before)
            self.origin = self.origin or next((head.time for head in heads if head.event), 0.0)
            for index, head in enumerate(heads):
                event = head.event
                # A master's first line is one of these two.
                if event == Event.JOINING_CLUSTER or (event == Event.JOB_INIT and not has_joined):
                    if begun:
                        self.paused_s = head.time - (
                            heads[index - 1].time if index else self.latest
                        )
                        self.origin += self.paused_s
                    begun = True
                if event in (Event.JOINING_CLUSTER, Event.JOB_INIT, Event.LEFT_CLUSTER):
                    has_joined = event == Event.JOINING_CLUSTER
                if (event if events is None else event in events) and (
                    not needle or needle in lines[index]
                ):
                    self._number, self.raw = before + index + 1, lines[index]
                    try:
                        yield decode(self.raw)
                    except ValueError:
                        if (line := self._salvage(self.raw, shape, self._number)) is not None:
                            yield line
            before, self.latest = before + len(lines), heads[-1].time

    def facts(self) -> dict[str, Any]:
        """Everything in the line just read."""
        return self._salvage(self.raw, dict, self._number) or {}

    def reject(self) -> None:
        """Counts the line just read as damaged."""
        self._damaged.add(self._number)

    def describe_damage(self) -> str:
        if not self._damaged:
            return ""
        numbers = sorted(self._damaged)
        shown = ", ".join(f"line {number}" for number in numbers[:_DAMAGE_SHOWN])
        if more := len(numbers[_DAMAGE_SHOWN:]):
            shown += f" and {more:,} more"
        return f"{self.path} is damaged at {shown}. The rest was read."

    def _blocks(self, wait: Callable[[], bool]) -> Iterator[bytes]:
        """Whole lines only. A resume removes a cut-off one, so it is read afresh each time."""
        offset = 0
        while True:
            if os.path.exists(self.path):
                with open(self.path, "rb") as file:
                    file.seek(offset)
                    while True:
                        block = file.read(_BLOCK_BYTES) + file.readline()
                        if whole := block[: block.rfind(b"\n") + 1]:
                            offset += len(whole)
                            yield whole
                        if not block.endswith(b"\n"):
                            break
            if not wait():
                return

    def _heads(self, block: bytes, lines: list[bytes], before: int) -> list[_LineHead]:
        """A line that is blank or damaged gets no event, and the time of the one before."""
        with suppress(ValueError, RecursionError):
            if len(heads := _decode_heads(block)) == len(lines):
                return heads
        heads = []
        for number, raw in enumerate(lines, before + 1):
            head = self._salvage(raw, _LineHead, number) if raw.strip() else None
            heads.append(head or _LineHead(heads[-1].time if heads else self.latest, ""))
        return heads

    def _salvage(self, raw: bytes, shape: type[T], number: int) -> T | None:
        try:
            # `json`, unlike msgspec, reads the lone surrogates of a file name that is not text.
            return msgspec.convert(json.loads(raw), shape)
        except (ValueError, RecursionError):
            self._damaged.add(number)
            return None


_decode_heads = msgspec.json.Decoder(_LineHead).decode_lines
