"""Describes what a successful job left out or altered, for the command line and the API."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import TYPE_CHECKING, Any, NamedTuple

from howdah.commit.runs import RunFolder
from howdah.graph.errors import HowdahError
from howdah.graph.protocol import BadRecord, Counters, Position
from howdah.runtime.units import counted
from howdah.storage.locations import storage_of
from howdah.storage.manifest import SKIPPED
from howdah.tools.terminal import near

if TYPE_CHECKING:
    from howdah.master.report import Report

_RECORD_SHOWN = 200  # Characters.


class Omissions(NamedTuple):
    counters: Counters
    first_skipped: str = ""  # Where it was, and its error.
    first_given_up: str = ""
    passed_over: str = ""  # The note about hidden input files that were not read.
    kept_folders: int = 0

    def describe(self, output: str | None = None, run_dir: str | None = None) -> Iterator[str]:
        """`output` and `run_dir` are None if the caller cannot look into them afterwards."""
        job, task = self.counters.get("job", {}), self.counters.get("task", {})
        listed = f", listed in {near(os.path.join(output, SKIPPED))}" if output else ""
        if self.passed_over:
            yield self.passed_over
        if skipped := task.get("MAP_SKIPPED_RECORDS"):
            yield f"Skipped {counted(skipped, 'bad record')}{listed}.{self.first_skipped}"
        if unread := task.get("UNREAD_REJECTS"):
            yield f"Set aside {counted(unread, 'record')} that nothing read. Call `rejects()`."
        if lost := task.get("CACHE_UNREADABLE"):
            yield (
                f"Called again for {counted(lost, 'cached result')} that could not be read: "
                "damaged, or of a class that the job no longer has."
            )
        if given_up := job.get("TASKS_GIVEN_UP"):
            yield f"Gave up {counted(given_up, 'task')}{listed}.{self.first_given_up}"
        if repeats := task.get("REPEATED_HEADERS"):
            yield f"Passed over {counted(repeats, 'row')} that repeated a CSV file's header."
        if escaped := task.get("ESCAPED_FORMULAS"):
            yield (
                f"Put a ' before {counted(escaped, 'cell')} that a spreadsheet would run as a "
                "formula. To turn that off, set `escape_formulas` to false."
            )
        if self.kept_folders:
            left = f"{counted(self.kept_folders, 'task')} left files in the working folder"
            yield (
                f"{left}, kept in {near(RunFolder(run_dir).work)}. "
                "Files written in task.output_dir join the output."
                if run_dir
                else f"{left}, which is not kept. Write files by their absolute paths."
            )


def omissions_of(report: "Report") -> Omissions:
    """The first errors are read from the output, since a resume may have had nothing to run."""
    assert report.spec
    counters, record, task = report.summary.counters, "", ""
    job_counts, task_counts = counters.get("job", {}), counters.get("task", {})
    if task_counts.get("MAP_SKIPPED_RECORDS") or job_counts.get("TASKS_GIVEN_UP"):
        with suppress(OSError, HowdahError, ValueError, KeyError):  # The counts are told anyway.
            for row in _listed_in(report.spec.output):
                if "task" in row:
                    task = task or f" The first is {row['task']}, of {row['input']}\n{row['error']}"
                elif not record:
                    at = Position(row["file"], row["line"], row["record"][:_RECORD_SHOWN])
                    record = first_bad_record(BadRecord(at, row["error"]))
    return Omissions(counters, record, task, report.passed_over, report.summary.kept_folders)


def _listed_in(output: str) -> Iterator[Any]:
    return map(json.loads, BytesIO(storage_of(output).read(f"{output}/{SKIPPED}") or b""))


def first_bad_record(bad: BadRecord) -> str:
    return f" The first is at {bad.position.describe()}\n{bad.error}"
