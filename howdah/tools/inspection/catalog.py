"""Finds runs, and tells what has become of each."""

import difflib
import os
from contextlib import suppress
from functools import cached_property
from typing import Any

from howdah.commit import runs
from howdah.commit.destination import Destination
from howdah.commit.locks import is_held
from howdah.graph.errors import UsageError
from howdah.graph.ids import JOB_ID
from howdah.graph.spec import JobSpec
from howdah.runtime.terms import Caller
from howdah.storage.locations import checked_url, is_url, storage_of
from howdah.storage.manifest import read_manifest
from howdah.tools.inspection.log import Log


class StoredRun:
    def __init__(self, path: str) -> None:
        self.folder = runs.RunFolder(path)
        self.log = Log(self.folder.events)

    @cached_property
    def record(self) -> runs.RunRecord | None:
        """None if it is missing, damaged or a later release's. The log still tells most of it."""
        with suppress(OSError, ValueError, UsageError):
            return self.folder.read()
        return None

    @property
    def job_id(self) -> str:
        return self.record.job_id if self.record else self.folder.job_id

    @property
    def spec(self) -> JobSpec | None:
        return self.record.stored_spec if self.record else None

    @property
    def caller(self) -> Caller:
        """What started it. Only the command line leaves a command to resume with."""
        if self.record and self.record.resume_command:
            return "command line"
        return "dataset" if self.spec and any(s.pipeline for s in self.spec.stages) else "config"

    @property
    def handle(self) -> str:
        """What names this run in a command."""
        at_home = os.path.dirname(self.folder.path) == runs.home()
        return self.folder.job_id if at_home else self.folder.path

    @property
    def started(self) -> float:
        """When it last started or resumed."""
        return self.record.started if self.record else os.stat(self.folder.path).st_mtime

    @property
    def summary(self) -> dict[str, Any]:
        """Empty until the master has ended in good order."""
        return (self.record and self.record.summary) or {}

    @property
    def is_live(self) -> bool:
        return is_held(self.folder.lock)

    def state(self) -> str:
        # The lock is checked first, since a master writes its summary before it releases the lock.
        if self.is_live:
            return "RUNNING"
        self.__dict__.pop("record", None)  # The cached one may be from before the summary.
        return str(self.summary.get("state", "CRASHED")) if self.record else "UNREADABLE"


def list_runs() -> list[StoredRun]:
    """Oldest first."""
    home = runs.home()
    names = os.listdir(home) if os.path.isdir(home) else []
    paths = [f"{home}/{name}" for name in sorted(names) if JOB_ID.fullmatch(name)]
    return sorted((StoredRun(path) for path in paths if _is_run(path)), key=lambda run: run.started)


def find_run(typed: str | None) -> StoredRun:
    """By id or a unique part of one, by folder, or by the output it wrote. Default: the latest."""
    run = _find(typed)
    if not run.record:
        with suppress(OSError, ValueError):
            run.folder.read()  # Raises UsageError if a later release wrote it.
    return run


def _find(typed: str | None) -> StoredRun:
    if typed:
        path = os.path.abspath(os.path.expanduser(typed)).removesuffix("/events.jsonl")
        for candidate in (path, os.path.join(runs.home(), typed)):
            if _is_run(candidate):
                return StoredRun(os.path.normpath(candidate))
        if writer := _writer_of(checked_url(typed, "The output") or os.path.realpath(path)):
            job_id, folder = writer
            for candidate in (folder, os.path.join(runs.home(), job_id)):
                if os.path.basename(candidate) == job_id and _is_run(candidate):
                    return StoredRun(candidate)
            raise UsageError(
                f"{job_id} wrote {typed}, but that run's folder is gone. `clean` removes runs, and "
                "a dataset's `write` keeps none that succeeded unless it is incremental or "
                "HOWDAH_HOME is set. To keep every run, set HOWDAH_HOME=.howdah."
            )
    known = list_runs()
    if not known:
        missing = f"There is no run {typed}, nor any other" if typed else "There are no runs"
        raise UsageError(
            f"{missing} in {runs.home()}. Runs are kept in $HOWDAH_HOME, or else in .howdah "
            "in the folder that the job was started from."
        )
    if not typed:
        return known[-1]
    names = [run.folder.job_id for run in reversed(known)]
    matches = [name for name in names if typed.strip().lower() in name]
    if len(matches) == 1:
        return StoredRun(f"{runs.home()}/{matches[0]}")
    nearest = matches[:3] or difflib.get_close_matches(typed[:100], names, 3) or names[:3]
    problem = f"{typed} fits {len(matches)} runs" if matches else f"There is no run {typed}"
    raise UsageError(f"{problem}. The nearest: {', '.join(nearest)}.")


def _writer_of(output: str) -> tuple[str, str] | None:
    """The id and folder of the run that wrote this output, or else of the last that began to."""
    disk, is_remote = storage_of(output), is_url(output)
    if (is_remote or os.path.isdir(output)) and (manifest := read_manifest(disk, output)):
        return manifest.job_id, manifest.run
    for is_mount in (False, True):
        destination = Destination(disk, output, is_mount)
        may_exist = is_remote or os.path.isdir(destination.hidden)
        if may_exist and (staged := destination.staged_jobs()):
            return staged[-1], destination.folders_of(staged[-1])[0] or ""
    return None


def _is_run(path: str) -> bool:
    folder = runs.RunFolder(path)
    return os.path.isfile(folder.events) or os.path.isfile(folder.lock)
