"""Run folders, in `$HOWDAH_HOME` or `./.howdah`. Only their owner can read them.

JOB_ID/run.json        the job, and its summary once it has ended
JOB_ID/events.jsonl    the actor log
JOB_ID/journal.jsonl   what a resume reads
JOB_ID/master.log      notes, warnings and crashes, and what pykka and Dask logged
JOB_ID/cluster.log     under `[cluster] slurm`, what `srun` and Dask's processes printed
JOB_ID/values          the large values that the job's functions captured, for `debug`
JOB_ID/lock            held while the master lives
JOB_ID/logs/           ATTEMPT_ID.log for each attempt that printed something
JOB_ID/work/           working folders that attempts left files in
JOB_ID/debug/          temporary files of `debug`, while it runs
JOB_ID/shuffle/        map output, unless `[cluster] scratch` says where
"""

import json
import os
import pickle
import shutil
import time
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from howdah.commit.migrations import migrate_run_record
from howdah.graph import ids
from howdah.graph.spec import JobSpec
from howdah.storage.manifest import require_version

VERSION = 3  # Of the folder as a whole, `events.jsonl` included.
_MOST_TRIES = 10_000


class RunRecord(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    job_id: str
    started: float
    stored_spec: JobSpec  # Without `params`, whose values JSON would not keep.
    params: bytes  # Pickled, by stage.
    resume_command: str = ""
    summary: dict[str, Any] | None = None  # What `--json` prints.

    @classmethod
    def of(cls, job_id: str, spec: JobSpec, resume_command: str = "") -> "RunRecord":
        return cls(
            job_id=job_id,
            started=time.time(),
            stored_spec=replace(
                spec, stages=tuple(replace(each, params={}) for each in spec.stages)
            ),
            params=pickle.dumps([stage.params for stage in spec.stages], protocol=5),
            resume_command=resume_command,
        )

    def load_spec(self) -> JobSpec:
        """Unpickles `params`, so call it only when about to run the job's code anyway."""
        stages = zip(self.stored_spec.stages, pickle.loads(self.params), strict=True)
        return replace(self.stored_spec, stages=tuple(replace(s, params=p) for s, p in stages))


def home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("HOWDAH_HOME") or ".howdah"))


def make_home(path: str) -> str:
    if not os.path.isdir(path):
        os.makedirs(path, mode=0o700, exist_ok=True)
        _hide_from_git(path)
    return path


def remove_empty_home(path: str) -> None:
    """Raises FileNotFoundError if another program removes it first."""
    if os.listdir(path) == [".gitignore"]:
        os.remove(f"{path}/.gitignore")
        try:
            os.rmdir(path)
        except OSError:  # Another run has just started in it.
            _hide_from_git(path)


def _hide_from_git(home: str) -> None:
    with open(f"{home}/.gitignore", "w") as file:
        file.write("*\n")  # Logs quote the user's records.


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self.job_id = os.path.basename(path)
        # Every path that a run may make in the folder. `clean` removes them in this order, which
        # has the log and the record last so that an interrupted `clean` can be run again.
        self.contents: list[str] = []
        self.lock, self.shuffle, self.debug = self._add("lock", "shuffle", "debug")
        self.work, self.logs, self.values = self._add("work", "logs", "values")
        self.notes, self.cluster_log = self._add("master.log", "cluster.log")
        self.journal, *_ = self._add("journal.jsonl", "journal.jsonl.new", "run.json.new")
        self.events, self.record = self._add("events.jsonl", "run.json")

    def _add(self, *names: str) -> list[str]:
        paths = [f"{self.path}/{name}" for name in names]
        self.contents += paths
        return paths

    @classmethod
    def create(cls, parent: str) -> "RunFolder":
        started_ms, tries = time.time_ns() // 1_000_000, count(1)
        while True:
            try:
                os.mkdir(path := f"{make_home(parent)}/{ids.job_id(started_ms)}", mode=0o700)
                return cls(path)
            except (FileExistsError, FileNotFoundError):
                # Another run has that id, or has just removed the home that it left empty.
                if next(tries) == _MOST_TRIES:
                    raise
                started_ms += 1

    def read(self) -> RunRecord:
        """Raises OSError, ValueError if it is damaged, or UsageError if it is a later release's."""
        with open(self.record, "rb") as file:
            fields = json.load(file)
        try:
            require_version(fields["version"], VERSION, self.record)
            return msgspec.convert(migrate_run_record(fields), RunRecord)
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise ValueError(f"{self.record} is damaged: {error}") from None

    def keep_values(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.values)  # It is from the run that this one resumes.
        try:
            os.link(path, self.values)
        except OSError:  # The folder is on another disk.
            shutil.copyfile(path, self.values)

    def write(self, record: RunRecord) -> None:
        with open(draft := f"{self.record}.new", "w") as file:
            # `json`, unlike msgspec, can write a path that is not valid text.
            file.write(json.dumps(msgspec.to_builtins(record)))
        os.rename(draft, self.record)
