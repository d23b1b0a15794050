"""What a Python caller gets from a job: a `Result`, or `JobFailed`."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from howdah.graph.errors import DataError

if TYPE_CHECKING:
    import pyarrow

    from howdah.graph.stage import Input, OutputFormat
    from howdah.tools.omissions import Omissions

_RECORDS_PER_CHECK, _RECORDS_PER_REQUEST = 32, 20_000


class Result(dict[str, Any]):
    """A job's summary, as `--json` prints it. Its keys are also attributes."""

    job_id: str
    state: str
    """`SUCCEEDED`, `FAILED` or `KILLED`."""
    output: str
    run_dir: str
    seconds: float
    error: str | None
    counters: dict[str, dict[str, int]]
    """By group. `job` counts attempts, `task` the winning attempts' work, and `user` is yours."""
    redone: list[str]
    """Why an incremental run did not reuse some earlier work."""
    steps: list[dict[str, Any]]
    """Each step's `name`, `seconds` and `counters`."""

    def __init__(
        self,
        summary: Mapping[str, Any],
        formats: "Mapping[str, OutputFormat]",
        omissions: "Omissions | None" = None,
        keeps_run_folder: bool = False,
    ) -> None:
        super().__init__(summary)
        vars(self).update(summary)
        self._formats = formats  # By the folder of each step that has an output.
        self._omissions = omissions
        self._keeps_run_folder = keeps_run_folder  # A resume needs it, or it is an earlier job's.

    def records(self, output: str | None = None) -> Iterator[Any]:
        """Reads the whole output lazily: lines of text, parsed JSON, or rows as dicts.

        Where steps wrote several folders, `output` says which.
        Raises DataError if another job has replaced the output, even during the reading.
        """
        from howdah.formats.reading_back import read_output
        from howdah.storage.listing import list_inputs
        from howdah.storage.locations import is_url

        folder = self._folder(output)
        list_inputs(self._as_input(output).paths, os.devnull)  # Refuses one that has lost a part.
        step = _RECORDS_PER_REQUEST if is_url(self.output) else _RECORDS_PER_CHECK

        def checked(version: object) -> Iterator[Any]:
            records = read_output(os.path.join(self.output, folder), self._formats[folder])
            while True:
                try:
                    batch = list(islice(records, step))
                finally:
                    version = self._check_output(version)
                if not batch:
                    return
                yield from batch

        return checked(self._check_output(None))

    def to_arrow(self, output: str | None = None) -> "pyarrow.Table":
        """The whole output as one table. Text is the column `line`. See also `records`."""
        from howdah.formats.reading_back import read_whole

        table = read_whole(self._as_input(output))
        self._check_output(None)
        return table

    def _warn_of_omissions(self, is_kept: bool = True) -> None:
        """Unless `is_kept`, the output and the run's folder are temporary, and are not named."""
        if self._omissions:
            from howdah.tools.terminal import warn_caller

            for text in self._omissions.describe(*((self.output, self.run_dir) if is_kept else ())):
                warn_caller(text)

    def _as_input(self, output: str | None = None) -> "Input":
        """An input that reads the output's parts, and not the other files that tasks wrote."""
        from howdah.graph.stage import Input, ReadOptions
        from howdah.storage.locations import storage_of
        from howdah.storage.manifest import SKIPPED, is_part, read_manifest

        folder = self._folder(output)
        self._check_output(None)
        manifest = read_manifest(storage_of(self.output), self.output)
        assert manifest
        inside = os.path.join(folder, "")
        names = [
            n for n, size in manifest.files if size >= 0 and n.startswith(inside) and n != SKIPPED
        ]
        parts = [
            name
            for name in filter(is_part, names)
            if all("=" in level for level in name[len(inside) :].split("/")[:-1])
        ]
        path = os.path.join(self.output, folder).rstrip("/")
        # A pattern rather than a list, since only folders below an input's path add columns.
        levels = "*=*/" * parts[-1].count("/", len(inside)) if parts else ""
        pattern = path if parts == names else f"{glob.escape(path)}/{levels}part-[0-9]*"
        paths = (pattern,) if parts else ()
        return Input(paths=paths, reading=ReadOptions(format=self._formats[folder]))

    def _folder(self, output: str | None) -> str:
        folder = next(iter(self._formats)) if output is None and len(self._formats) == 1 else output
        if (folder := folder or "") not in self._formats:
            raise ValueError(f"Say which output to read: {', '.join(map(repr, self._formats))}.")
        return folder

    def _check_output(self, known: object) -> object:
        """Returns the manifest's version. It is read only if that is not `known`."""
        from howdah.storage.hidden import MANIFEST
        from howdah.storage.listing import describe_file
        from howdah.storage.locations import storage_of
        from howdah.storage.manifest import read_manifest

        with suppress(FileNotFoundError, NotADirectoryError):
            if (version := describe_file(os.fsencode(f"{self.output}/{MANIFEST}"))) == known:
                return version
            found = read_manifest(storage_of(self.output), self.output)
            if found and found.job_id == self.job_id:
                return version
        raise DataError(
            f"{self.output} does not hold the result of {self.job_id}: it has been replaced or "
            "removed. Read a result's records before its output is used again."
        )


class JobFailed(Exception):
    """The job failed, was stopped or could not start. Its text names the cause."""

    def __init__(self, summary: Result) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.summary.error)


def unfinished(state: str, error: str) -> Result:
    """For a job whose master gave no report."""
    nothing = dict.fromkeys(["job_id", "output", "run_dir", "seconds"])
    known = {"state": state, "error": error, "counters": {}, "redone": [], "steps": []}
    return Result(nothing | known, {})


def lost_master(how: str) -> Result:
    advice = "With resume=True, a job that has an output goes on from there."
    return unfinished("KILLED", f"The master {how} before the job ended. {advice}")
