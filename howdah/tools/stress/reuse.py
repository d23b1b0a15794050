"""Checks a job's incremental runs: after each change, they must give what a fresh run does.

The job runs on copies of its input and scripts, so that the user's own files are never changed.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random

from msgspec.structs import replace

from howdah.graph.errors import UsageError
from howdah.graph.spec import JobSpec, with_inputs
from howdah.graph.stage import Input, borrowing_caches, file_inputs
from howdah.master.preparation import list_job_inputs
from howdah.operators.outlining import is_total
from howdah.storage.locations import is_url
from howdah.tools.stress.answers import differing_counters, first_differing_file
from howdah.tools.stress.audit import AuditFailure
from howdah.tools.stress.baseline import Baseline
from howdah.tools.stress.edits import EDITED, ScriptCopies
from howdah.tools.stress.trial import Trial, TrialRunner
from howdah.tools.terminal import say

_ADVICE = (
    "Its code depends on something that Howdah cannot see, such as a file that a native library "
    "reads or the clock, or Howdah is at fault. List such a file in `depends_on`."
)


# Loads the job again, with each script's path passed through a function.
Reload = Callable[[Callable[[str], str]], JobSpec]


def check_reuse(
    runner: TrialRunner, clean: Baseline, varying_counters: set[str], seed: int, reload: Reload
) -> None:
    """Raises AuditFailure."""
    on_copies, copies = _copy_input(clean, runner.folder / "input")
    spec = on_copies(clean.spec)
    kept = runner.run("incremental", spec, incremental=True)
    if problem := kept.violation or kept.error:
        raise AuditFailure(
            f"With --incremental, on a copy of its input, it failed:\n{problem}", kept
        )
    inputs = _changes(Random(seed), copies, kept.folder / ".out.howdah/cache")
    edits = _edits(clean, ScriptCopies(runner.folder / "code"), reload)
    for label, edited in chain(((label, None) for label in inputs), edits):
        if edited:  # The user's call caches must not learn of these edits.
            spec = on_copies(replace(edited, stages=borrowing_caches(edited.stages)))
        kept = runner.run("incremental", spec, incremental=True)
        fresh = runner.run("from-nothing", spec, incremental=True)
        if reason := _compare(fresh, kept, varying_counters):
            raise AuditFailure(f"With --incremental, after {label}: {reason}", fresh, kept)
        job = kept.counters.get("job", {})
        reused = job.get("RECOVERED_MAPS", 0) + job.get("RECOVERED_REDUCES", 0)
        outcome = "fails from nothing too" if fresh.error else f"same answer, {reused} reused"
        say(f"incremental, after {label}: {outcome}")
        fresh.remove()


def _edits(clean: Baseline, scripts: ScriptCopies, reload: Reload) -> Iterator[tuple[str, JobSpec]]:
    """Makes each edit in turn. An MRJob is not edited, since any change to its bytes reruns it."""
    if any(stage.step.script and clean.runs_commands(stage) for stage in clean.spec.stages):
        return
    try:
        moved = reload(scripts.copy_of)
        if scripts.copies:
            yield "moving the code", moved
            scripts.reformat()
            yield "reformatting the code", reload(scripts.copy_of)
            scripts.add_counters()
            yield "editing its functions", reload(scripts.copy_of)
    except UsageError as error:
        say(f"incremental: the code is not edited, since a copy of it cannot be loaded. {error}")


def _changes(random: Random, files: list[Path], cache: Path) -> Iterator[str]:
    """Makes each change in turn. A file that is not made of lines is only removed and added."""
    yield "no change"
    if files:
        file = random.choice(files)
        original = file.read_bytes()
        if len(files) > 1:
            file.unlink()
            yield f"removing {file.name}"
        lines = original.splitlines(keepends=True)
        if file.suffix in ("", ".txt", ".log", ".csv", ".tsv", ".jsonl") and len(lines) > 2:
            file.write_bytes(b"".join(lines[: 1 + len(lines) // 2]))
            yield f"cutting {file.name} short"
            file.write_bytes(original)
            yield f"appending to {file.name}"
            times = file.stat()  # Those that the last run saw.
            file.write_bytes(b"".join([lines[0], *lines[-2:0:-1], lines[-1]]))
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
            yield f"rewriting {file.name} with the same size and mtime"
        elif len(files) > 1:
            file.write_bytes(original)
            yield f"adding {file.name}"
    if entries := [each for each in sorted(cache.glob("attempt_*")) if each.stat().st_size]:
        with open(random.choice(entries), "r+b") as entry:
            flipped = bytes([entry.read(1)[0] ^ 1])
            entry.seek(0)
            entry.write(flipped)
        yield "damaging the cache"


def _copy_input(clean: Baseline, folder: Path) -> tuple[Callable[[JobSpec], JobSpec], list[Path]]:
    """Returns a function that points a job at the copies, and the copies themselves."""
    spec, copies = clean.spec, []
    listed, paths = list_job_inputs(spec), {}
    for number, (name, source) in enumerate(file_inputs(spec.stages).items()):
        files = [Path(os.fsdecode(file.path)) for file in listed[name]]
        if not files or any(map(is_url, source.paths)) or source.reading.format == "path":
            continue  # With the format "path", the mapper may read the files beside each one.
        root = Path(os.path.commonpath([*map(_top_folder, source.paths)]))
        for file in files:
            copies.append(copy := folder / str(number) / file.relative_to(root))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        paths[name] = (str(folder / str(number)),)

    return partial(_on_copies, clean, paths), copies


def _on_copies(clean: Baseline, paths: dict[str, tuple[str]], spec: JobSpec) -> JobSpec:
    """Also pins `split_size` and `reducers`, so that a run from nothing picks the same ones."""

    def moved(source: Input) -> Input:
        is_copied = source.stage is None and source.name in paths
        return replace(source, paths=paths[source.name]) if is_copied else source

    stages = []
    for stage in with_inputs(spec, moved).stages:
        shape = clean.shapes_of(stage)[0]
        size = stage.split_size or max(1 << 10, shape.bytes // max(4, shape.maps))
        is_own_choice = stage.reducers is None and not clean.runs_commands(stage) and shape.reduces
        reducers = shape.reduces if is_own_choice else stage.reducers
        stages.append(replace(stage, split_size=size, reducers=reducers))
    return replace(spec, stages=tuple(stages))


def _top_folder(pattern: str) -> str:
    while not os.path.isdir(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def _compare(fresh: Trial, kept: Trial, varying_counters: set[str]) -> str:
    if violation := fresh.violation or kept.violation:
        return violation
    if fresh.error or kept.error:
        both_failed = fresh.error and kept.error
        return "" if both_failed else f"only one run failed:\n{fresh.error or kept.error}"
    if name := first_differing_file(fresh.files, kept.files):
        # The cuts of a total sort, and so its parts, may be an earlier run's.
        difference = Baseline(fresh).compare_records(kept)
        if difference and not difference.is_rounding:
            evidence = difference.describe("from nothing", "reused")
            return f"the answer is stale. {_ADVICE}\n{evidence}"
        if not (difference or _may_differ_in_parts(fresh, kept)):
            return f"the records are the same, but the file {name} is not."
    for name, (ours, theirs) in differing_counters(fresh.counters, kept.counters).items():
        # How often an edited function is called may vary, but not whether it is.
        if not (name in varying_counters or (name.startswith(f"{EDITED}.") and ours and theirs)):
            return f"the counter {name} is {theirs:,}, not {ours:,}. {_ADVICE}"
    return ""


def _may_differ_in_parts(fresh: Trial, kept: Trial) -> bool:
    is_sorted = any(
        is_total(stage.pipeline) if stage.pipeline else stage.step.sort == "total"
        for stage in fresh.spec.stages
    )
    return is_sorted or fresh.files.keys() != kept.files.keys()
