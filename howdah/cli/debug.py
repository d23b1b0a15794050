"""`howdah debug`: reruns one task in the foreground, under pdb."""

import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from howdah.cli import inspecting
from howdah.cli.environment import adopt_attempt_environment
from howdah.cli.options import Parser
from howdah.graph.errors import UsageError
from howdah.graph.ids import TaskName, name_of, number_of
from howdah.runtime.units import counted
from howdah.tools.inspection.catalog import StoredRun
from howdah.tools.inspection.names import Reference
from howdah.tools.inspection.replay import read_history
from howdah.tools.terminal import say


def main(arguments: list[str]) -> int:
    parser = Parser(
        "debug",
        "Reruns one task here, with the run's input and settings and the code as it is now.\n"
        "Stops in pdb where it fails, or where it is when you press Ctrl-C. Commits nothing.",
        "m3",
        "job_1700000000000_0001 2.r0",
    )
    inspecting.add_run(parser)
    inspecting.add_task(parser, "such as m3, or an attempt, m3_1; default: the one that failed")
    parsed = parser.parse_args(arguments)
    adopt_attempt_environment()
    with inspecting.reading():
        run, reference = inspecting.run_and_task(parsed.run, parsed.task)
        name, attempt = _choose(run, reference)
        with _debug_folder(run) as folder:
            return _rerun(run, name, attempt, folder)


def _choose(run: StoredRun, reference: Reference | None) -> tuple[TaskName, int]:
    """The task and attempt number. The default is the last failure, as code may read the number."""
    if reference and reference.attempt is not None:
        return reference.task, reference.attempt
    history = read_history(run)
    if not reference and not history.failed_task:
        raise UsageError(f"No task made {run.job_id} fail. Name the one to rerun, such as m0.")
    name = reference.task if reference else name_of(history.failed_task)
    attempts = [a for task in history.tasks.values() if task.name == name for a in task.attempts]
    chosen = [a for a in attempts if a.outcome == "FAILED"][-1:] or attempts[:1]
    return name, number_of(chosen[0].id) if chosen else 0


@contextmanager
def _debug_folder(run: StoredRun) -> Iterator[str]:
    from howdah.tools.debugging.fork import folder_for_forks

    os.makedirs(run.folder.debug, exist_ok=True)
    try:
        with folder_for_forks(run.folder.debug) as folder:
            yield folder
    finally:
        with suppress(OSError):
            os.rmdir(run.folder.debug)


def _rerun(run: StoredRun, name: TaskName, attempt: int, folder: str) -> int:
    # Imported late, since NumPy and Arrow read the environment as they load.
    from msgspec.structs import replace

    from howdah.graph.protocol import Done, Failed, FetchFailed
    from howdah.graph.stage import borrowing_caches, with_values_file
    from howdah.tools.debugging.fork import Fork
    from howdah.tools.debugging.post_mortem import stop_in_pdb
    from howdah.tools.debugging.rebuild_task import TaskRebuilder

    if run.record is None:
        raise UsageError(f"{run.folder.record} is missing or damaged.")
    spec = run.record.load_spec()
    spec = replace(spec, stages=borrowing_caches(with_values_file(spec.stages, run.folder.values)))
    rebuilder = TaskRebuilder(run.folder, spec, folder)
    reported = mmap.mmap(-1, 1)  # Shared with the fork.
    observer = partial(stop_in_pdb, on_reported=lambda: reported.write(b"!"))
    while True:
        order = rebuilder.order(name, attempt)
        say(f"Running {name} of {run.job_id} as attempt {attempt}. Nothing will be committed.")
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the attempt.
        outcome = Fork(order, folder, observer).outcome()
        signal.signal(signal.SIGINT, handler)
        if not isinstance(outcome, FetchFailed) or not rebuilder.distrust_shuffle(name.step):
            break
        say(f"The output of m{outcome.output.number} is of no use: {outcome.reason}")
    if not isinstance(outcome, Done):
        if not reported[0]:
            say(outcome.message if isinstance(outcome, Failed) else outcome.reason)
        return 1
    counters, side = outcome.counters.get("task", {}), "MAP" if name.kind == "m" else "REDUCE"
    read, wrote = (counters.get(f"{side}_{way}_RECORDS", 0) for way in ("INPUT", "OUTPUT"))
    flow = f": it read {counted(read, 'record')} and wrote {wrote:,}" if name.kind != "s" else ""
    say(f"{name} succeeded{flow}.")
    for bad in outcome.skipped:
        say(f"It skipped {bad.position.describe()} ({bad.error})")
    return 0
