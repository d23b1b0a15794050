"""Times incremental runs after each kind of change, beside a full run of the same job.

Exits 1 if an incremental answer differs from the full run's.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.data import dataset
from benchmarks.engines import HERE, HOWDAH, variables
from benchmarks.measure import Sample, digest, measure

DAYS = 100
TOTALS = """
def mapper(line):
    fields = line.split()
    yield fields[-1][:2], len(fields)

def reducer(key, counts):
    yield key, sum(counts)

combiner = reducer
"""
SCRIPTS = {
    "totals": TOTALS,
    "shorten": "def mapper(line):\n    yield ' '.join(line.split()[:3]).upper()\n",
    "lengths": "def mapper(key, n):\n    yield key, len(str(n))\n",
    "show": "MORE = 0\n\ndef mapper(key, n):\n    yield n + MORE, key\n",
}


class Case:
    """One job in a folder of its own."""

    def __init__(self, folder: Path, *steps: str) -> None:
        self.folder, self.input = folder, folder / "in"
        shutil.rmtree(folder, ignore_errors=True)
        self.input.mkdir(parents=True)
        config = '[job]\ninput = "in"\noutput = "out"\n'
        for step in steps:
            (folder / f"{step}.py").write_text(SCRIPTS[step])
            config += f"[[step]]\nscript = {json.dumps(f'{step}.py')}\n"
        (folder / "job.toml").write_text(config)

    def run(self, *options: str) -> Sample:
        command = [*map(str, HOWDAH), "job.toml", "--quiet", *options]
        return measure(command, self.folder, variables(sys.executable), {})

    def full(self) -> Sample:
        shutil.rmtree(self.folder / "full", ignore_errors=True)
        return self.run("--output=full")

    def first(self) -> Sample:
        for name in ("out", ".out.howdah"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return self.run("--incremental")

    def after(self, change: Callable[[], object]) -> Sample:
        change()
        return self.run("--incremental")

    def is_right(self) -> bool:
        self.full()
        return digest(self.folder / "out", False) == digest(self.folder / "full", False)


def append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.incremental", description=__doc__)
    parser.add_argument("--mb", type=float, default=2000, help="input size (default: 2000)")
    parser.add_argument("--runs", type=int, default=3, help="of each case (default: 3)")
    parser.add_argument("--work", type=Path, default=HERE / ".work")
    options = parser.parse_args()
    work = options.work.resolve()
    days = sorted(dataset(work, "text", options.mb, DAYS).glob("part-*"))
    day, folder = days[0].read_bytes(), work / "incremental"

    def timed(job: str, title: str, run: Callable[[], Sample], full_s: float | None) -> float:
        samples = [run() for _ in range(options.runs)]
        wall_s = median(sample.wall_seconds for sample in samples)
        cpu_s = median(sample.cpu_seconds for sample in samples)
        ratio = f"{full_s / wall_s:.2f}" if full_s else ""
        print(f"| {job} | {title} | {wall_s:.2f} | {cpu_s:.2f} | {ratio} |", flush=True)
        return wall_s

    def add_day(case: Case) -> None:
        append(case.input / f"added-{len(list(case.input.iterdir()))}", day)

    # Each job's steps, whether its input is one file, and the change that it is timed after.
    cases: dict[str, tuple[list[str], bool, str, Callable[[Case], object]]] = {
        "aggregation": (["totals"], False, "one file added", add_day),
        "map-only": (["shorten"], False, "one file added", add_day),
        "one large file": (["totals"], True, "1% appended", lambda c: append(c.input / "all", day)),
        "three steps": (
            ["totals", "lengths", "show"],
            False,
            "last step edited",
            lambda case: append(case.folder / "show.py", b"MORE += 1\n"),
        ),
    }
    print(
        "| Job | Run | Seconds | CPU seconds | Times as fast as the full run |\n" + "|---" * 5 + "|"
    )
    floor = Case(folder, "totals")
    append(floor.input / "line", b"one line\n")
    timed("one line", "full", floor.full, None)
    is_right = True
    for job, (steps, is_one_file, title, change) in cases.items():
        case = Case(folder, *steps)
        for path in days:
            append(case.input / ("all" if is_one_file else path.name), path.read_bytes())
        full_s = timed(job, "full", case.full, None)
        timed(job, "first incremental", case.first, full_s)
        timed(job, "nothing changed", partial(case.after, lambda: None), full_s)
        timed(job, title, partial(case.after, partial(change, case)), full_s)
        is_right &= case.is_right()
    shutil.rmtree(folder)
    if not is_right:
        print("The answers differ.")
    return not is_right


if __name__ == "__main__":
    sys.exit(main())
