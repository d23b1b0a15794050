"""Simulates many seeds on all cores, and adds up their results."""

import gc
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from msgspec import Struct, field

from howdah.runtime import process_tree
from howdah.tools.simulation.coverage import covering
from howdah.tools.simulation.shape import JobShape
from howdah.tools.simulation.world import Listener, Scenario, SeedResult, simulate

_TASKS_PER_BATCH = 500


class FailingSeed(NamedTuple):
    seed: int
    promise: str
    reason: str


class Totals(Struct):
    runs: int = 0
    events: int = 0
    digest: int = 0  # A sum, so that it does not matter how the seeds were shared out.
    cpu_s: float = 0.0
    makespan_s: float = 0.0
    busy_s: float = 0.0
    location_bytes: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    localities: Counter[str] = field(default_factory=Counter)
    rows: set[str] = set()
    failures: list[FailingSeed] = []

    def add(self, other: "Totals") -> None:
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, mine | theirs if isinstance(mine, set) else mine + theirs)
        self.digest %= 1 << 256

    def count(self, seed: int, result: SeedResult) -> None:
        self.runs += 1
        self.events += result.events
        self.digest = (self.digest + int.from_bytes(result.digest)) % (1 << 256)
        self.makespan_s += result.makespan_s
        self.busy_s += result.busy_s
        self.location_bytes += result.location_bytes
        self.faults.update(result.faults)
        self.localities.update(result.localities)
        if result.broken:
            self.failures.append(FailingSeed(seed, result.broken, result.reason))


class SeedCampaign(NamedTuple):
    shape: JobShape | None  # Without one, each seed generates a random job.
    kinds: Sequence[str]

    def scenario(self, seed: int) -> Scenario:
        return Scenario.of(seed, self.shape, self.kinds)

    def run_one(self, seed: int, listener: Listener | None) -> tuple[Totals, SeedResult]:
        totals, began = Totals(), time.process_time()
        with covering() as totals.rows:
            result = simulate(self.scenario(seed), listener)
        totals.count(seed, result)
        totals.cpu_s = time.process_time() - began
        return totals, result

    def run_batch(self, seeds: range) -> Totals:
        totals, began = Totals(), time.process_time()
        with covering() as totals.rows:
            for seed in seeds:
                totals.count(seed, simulate(self.scenario(seed)))
        totals.cpu_s = time.process_time() - began
        return totals

    def run(self, seeds: range, workers: int) -> Iterator[Totals]:
        """Yields the totals of one batch after another, in the order of their seeds."""
        size = max(1, _TASKS_PER_BATCH // (self.shape.tasks if self.shape else 5))
        batches = [seeds[start : start + size] for start in range(0, len(seeds), size)]
        if workers == 1 or len(batches) <= 1:
            yield from map(self.run_batch, batches)
            return
        pool = ProcessPoolExecutor(
            min(workers, len(batches)), get_context("fork"), _init_worker, (os.getpid(),)
        )
        try:
            yield from pool.map(self.run_batch, batches)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def tune_gc() -> None:
    """Actors live as long as their job, so frequent collections would walk them in vain."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _init_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, a worker dies with its parent.
    process_tree.on_parent_death(signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)
