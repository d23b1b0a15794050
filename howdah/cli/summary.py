"""What is printed when a job has ended."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from howdah.commit.runs import RunFolder
from howdah.formats.reading_back import preview
from howdah.graph.errors import HowdahError, describe_error
from howdah.graph.ids import name_of
from howdah.master.report import Report
from howdah.runtime.display import list_changes
from howdah.runtime.units import counted, format_duration
from howdah.tools.inspection.figures import counter_rows
from howdah.tools.omissions import omissions_of
from howdah.tools.progress import ProgressDisplay
from howdah.tools.terminal import command, complain, near, say

_RECORDS_SHOWN = 5


def print_report(
    report: Report, progress: ProgressDisplay, resume_command: str, as_json: bool
) -> None:
    summary = report.summary
    if summary.state == "SUCCEEDED":
        assert report.spec
        lines = [] if progress.quiet else [*_success(report, progress)]
        # Shown even with --quiet, since the user must know what the output lacks.
        lines += omissions_of(report).describe(report.spec.output, report.run_dir)
    else:
        (say if summary.state == "KILLED" else complain)(summary.error)
        lines = [*_next_moves(report, resume_command)]
    if lines:
        say("\n".join(lines))
    if as_json:
        try:
            print(json.dumps(report.as_json()), flush=True)
        except OSError as error:  # The exit status must still be the job's.
            complain(f"Cannot print the summary. {describe_error(error)}")
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _success(report: Report, progress: ProgressDisplay) -> Iterator[str]:
    assert report.spec
    output, counters = report.spec.output, report.summary.counters
    if report.already_done:
        whole = "" if counters.get("job", {}).get("TASKS_GIVEN_UP") else " whole"
        if report.spec.replaces:
            yield f"Nothing to do: this job has been applied to {near(output)} already."
        else:
            yield f"Nothing to do: {near(output)} already holds this job's{whole} result."
        return
    yield f"{report.job_id} succeeded in {format_duration(report.seconds)}."
    plans = {line["name"]: line for line in progress.steps if line["role"] == "step"}
    for step in report.summary.steps:
        plan, indent = plans[step.name], "  "
        if len(report.summary.steps) > 1:
            yield f"  step {plan['step']:<3} {step.name}, {format_duration(step.seconds)}"
            indent = "    "
            if beside := progress.beside[step.name]:
                yield f"{indent}beside   {list_changes(beside)}"
        yield (
            f"{indent}tasks    {counted(plan['maps'], 'map')}, "
            f"split_size = {plan['split_size']}, reducers = {plan['reduces']}"
        )
        yield from (f"{indent}{heading:<8} {text}" for heading, text in counter_rows(step.counters))
    if report.changes:
        yield f"  redone   because {list_changes(report.changes)}"
    if report.waived:
        yield f"  kept     as --keep-finished asks, although {list_changes(report.waived)}"
    job = counters.get("job", {})
    ends = {
        end: job.get(f"NUM_{end}_MAPS", 0) + job.get(f"NUM_{end}_REDUCES", 0)
        for end in ("FAILED", "KILLED")
    }
    if any(ends.values()):
        why = command("explain", str(report.job_id))
        yield f"  attempts {ends['FAILED']} failed and {ends['KILLED']} killed. Why: {why}"
    if logs := _logs_with_text(report):
        yield f"  printed  {logs}"
    for written in (stage.output for stage in report.spec.stages if stage.output):
        folder = os.path.join(output, written.folder) if written.folder else output
        yield f"  output   {near(folder)}"
        try:
            records = preview(folder, written.writing.output_format, _RECORDS_SHOWN)
            yield from (f"    {record}" for record in records)
        except (OSError, HowdahError) as error:
            yield f"    (no preview: {error})"


def _logs_with_text(report: Report) -> str | None:
    """Where to find what the job's code printed, if it did."""
    if report.run_dir:
        with suppress(OSError), os.scandir(logs := RunFolder(report.run_dir).logs) as entries:
            return near(logs) if any(entry.stat().st_size for entry in entries) else None
    return None


def _next_moves(report: Report, resume_command: str) -> Iterator[str]:
    summary, job = report.summary, report.job_id
    if not job or summary.usage_error:
        return
    yield ""
    if logs := _logs_with_text(report):
        yield f"It printed:   {logs}"
    if summary.failed_task:
        yield f"To debug it:  {command('debug', job, str(name_of(summary.failed_task)))}"
    if report.resumable_tasks:
        tasks = counted(report.resumable_tasks, "task")
        yield f"{tasks} finished, and will be kept if nothing changes."
    if report.resumable_tasks or summary.state == "KILLED":
        yield f"To resume:    {resume_command}"
    if report.resumable_tasks and summary.failed_task:
        yield "An edit to the code that they ran redoes them too, unless you add --keep-finished."
