"""Lays attempts out on lanes, and adds up their use of CPU and memory over time."""

import re
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from howdah.tools.inspection.history import AttemptHistory, RunHistory, Sample

USAGE_BINS = 1000


class Lanes(NamedTuple):
    nodes: list[tuple[str, int]]  # Each with its number of lanes, from the top.
    bars: list[tuple[int, AttemptHistory]]  # By lane, and then by time.


def assign_lanes(history: RunHistory) -> Lanes:
    """A lane is a slot: each attempt takes its node's first that is free."""
    by_node: defaultdict[str, list[AttemptHistory]] = defaultdict(
        list, {n: [] for n in history.cores}
    )
    for attempt in history.attempts.values():
        if attempt.placed is not None:
            by_node[attempt.node].append(attempt)
    lanes, first = Lanes([], []), 0
    for node in sorted(by_node, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(9), name)):
        slots: list[list[AttemptHistory]] = []
        free: list[int] = []
        busy: list[tuple[float, int]] = []
        for attempt in sorted(by_node[node], key=lambda each: each.placed or 0.0):
            while busy and busy[0][0] <= (attempt.placed or 0.0):
                heappush(free, heappop(busy)[1])
            if not free:
                free.append(len(slots))
                slots.append([])
            slot = heappop(free)
            slots[slot].append(attempt)
            heappush(busy, (attempt.left, slot))
        lanes.bars.extend((first + n, attempt) for n, slot in enumerate(slots) for attempt in slot)
        lanes.nodes.append((node, max(1, len(slots), history.cores.get(node, 0))))
        first += lanes.nodes[-1][1]
    return lanes


def usage(history: RunHistory) -> tuple[list[float], list[int]]:
    """The mean cores and bytes in use in each of `USAGE_BINS` equal stretches of the job."""
    rows = [row for attempt in history.attempts.values() for row in _stretches(attempt)]
    if not rows:
        return [], []
    start, end, cores, memory = np.array(rows).T
    edges = np.linspace(0, history.end, USAGE_BINS + 1)
    times = np.concatenate([start, end])
    order = np.argsort(times)

    def means(level: np.ndarray) -> np.ndarray:
        running = np.cumsum(np.concatenate([level, -level])[order])
        area = np.concatenate([[0], np.cumsum(running[:-1] * np.diff(times[order]))])
        per_bin: np.ndarray = np.diff(np.interp(edges, times[order], area)) / edges[1]
        return per_bin.clip(0)

    return means(cores).round(3).tolist(), means(memory).round().astype(int).tolist()


def _stretches(attempt: AttemptHistory) -> Iterator[tuple[float, float, float, int]]:
    """(start, end, cores, memory) between the node's reports. With none, memory is the peak."""
    if attempt.launched is None:
        return
    samples = attempt.samples or []
    final = Sample(attempt.left, attempt.cpu_s, samples[-1].memory if samples else attempt.memory)
    # The last report can come an instant before the end, too close to take a rate from.
    if samples and final.time - samples[-1].time < 0.1:
        samples = samples[:-1]
    before = Sample(attempt.launched, 0.0, 0)
    for sample in [*samples, final]:
        if (seconds := sample.time - before.time) > 0:
            cores = max(0.0, sample.cpu_s - before.cpu_s) / seconds
            yield before.time, sample.time, cores, sample.memory
            before = sample
