"""Times the call cache's hits and misses, and counts the calls that each kind of event repeats.

Exits 1 if an answer is wrong.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median, median_low
from typing import Any

from benchmarks.engines import HERE, variables
from benchmarks.measure import Sample, digest, measure, tree_megabytes
from benchmarks.repeats import COCOINDEX, HOWDAH, Engine, Project, events

JOB = """
import sys, howdah
settings = {"cache": "cache"} if sys.argv[1] == "cache" else {}
howdah.read("in.txt").map(str.upper, **settings).write("out", overwrite=True)
"""
JOBLIB = """
import sys, time, joblib

@joblib.Memory("joblib", verbose=0).cache
def upper(text):
    return text.upper()

prompts = [f"What is said of item {n}?" for n in range(int(sys.argv[1]))]
for _ in ("miss", "hit"):
    start = time.process_time()
    answers = list(map(upper, prompts))
    print("NOTE", (time.process_time() - start) / len(prompts))
"""
JOBLIB_ENTRIES = 20_000  # It makes a folder and two files for each.


def costs(folder: Path, entries: int, runs: int, peer_python: str) -> Iterator[str]:
    def run(how: str, is_empty: bool = False, watches: bool = False) -> Sample:
        if is_empty:
            shutil.rmtree(folder / "cache", ignore_errors=True)
        gauges = {"memory": tree_megabytes} if watches else {}
        sample = measure(
            [sys.executable, "-c", JOB, how], folder, variables(sys.executable), gauges
        )
        answers.add(digest(folder / "out", True))
        return sample

    with open(folder / "in.txt", "w") as file:
        file.writelines(f"What is said of item {n}?\n" for n in range(entries))
    answers: set[str] = set()
    yield f"| {entries:,} entries | Wall | CPU | CPU a record, over no cache | Peak memory |"
    yield "|---|---|---|---|---|"
    plain_s = 0.0
    for label, *how in [("No cache", "plain"), ("Misses", "cache", True), ("Hits", "cache")]:
        memory = run(*how, watches=True).peaks["memory"]
        samples = [run(*how) for _ in range(runs)]
        wall_s, cpu_s = (
            median(getattr(s, f"{n}_seconds") for s in samples) for n in ("wall", "cpu")
        )
        plain_s = plain_s or cpu_s
        each_us = (cpu_s - plain_s) / entries * 1e6
        yield f"| {label} | {wall_s:.1f} s | {cpu_s:.1f} s | {each_us:.1f} µs | {memory:.0f} MB |"
    if peer_python:
        count = min(entries, JOBLIB_ENTRIES)
        rounds = [_joblib_seconds(folder, count, peer_python) for _ in range(runs)]
        for label, *seconds in zip(("misses", "hits"), *rounds, strict=True):
            each_us = median(seconds) * 1e6
            yield f"| joblib.Memory's {label}, of {count:,} | | | {each_us:.0f} µs | |"
    size = sum(file.stat().st_size for file in (folder / "cache").rglob("*"))
    yield f"\nThe cache takes {size / 1e6:,.0f} MB."
    if len(answers) > 1:
        sys.exit("The answers differ.")


def _joblib_seconds(folder: Path, count: int, python: str) -> list[float]:
    shutil.rmtree(folder / "joblib", ignore_errors=True)
    return list(map(float, measure([python, "-c", JOBLIB, str(count)], folder, {}, {}).notes))


def _events(folder: Path, engine: Engine, python: str, prompts: int) -> dict[str, Any]:
    with Project(folder, engine, python, variables(python), prompts) as project:
        return dict(events(project))


def repeats(folder: Path, prompts: int, runs: int, peer_python: str) -> Iterator[str]:
    engines = [(HOWDAH, sys.executable), *([(COCOINDEX, peer_python)] if peer_python else [])]
    columns = []
    for engine, python in engines:
        rounds = [
            _events(folder / f"{engine.name}{n}", engine, python, prompts) for n in range(runs)
        ]
        columns.append({event: median_low(each[event] for each in rounds) for event in rounds[0]})
    yield f"| Calls repeated, of {prompts:,} | {' | '.join(each.name for each, _ in engines)} |"
    yield "|---" * (1 + len(engines)) + "|"
    for event in columns[0]:
        yield f"| {event} | {' | '.join(str(column[event]) for column in columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--entries", type=int, default=5_000_000, help="0 skips the timings")
    parser.add_argument("--prompts", type=int, default=5000, help="0 skips the events")
    parser.add_argument("--runs", type=int, default=3, help="of each figure (default: 3)")
    parser.add_argument("--peer-python", default="", help="a Python with joblib and cocoindex")
    parser.add_argument("--work", type=Path, default=HERE / ".work")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=given.work.resolve()) as folder:
        if given.entries:
            for line in costs(Path(folder), given.entries, given.runs, given.peer_python):
                print(line, flush=True)
        if given.prompts:
            lines = repeats(Path(folder), given.prompts, given.runs, given.peer_python)
            print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
