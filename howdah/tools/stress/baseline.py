"""A run without faults that others are compared with, and the sizes of its stages."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from howdah.formats.reading_back import read_output
from howdah.graph.errors import HowdahError
from howdah.graph.ids import Kind, name_of
from howdah.graph.stage import Stage
from howdah.storage.local import LocalStorage
from howdah.storage.manifest import Manifest, read_manifest
from howdah.tools.events import Event
from howdah.tools.stress import records
from howdah.tools.stress.answers import first_differing_file
from howdah.tools.stress.records import Difference
from howdah.tools.stress.trial import Trial


class StageSize(NamedTuple):
    role: str
    maps: int
    reduces: int
    bytes: int


class PhaseTimes(NamedTuple):
    """A stage's maps, its reduces or its setup."""

    step: int
    kind: Kind
    seconds: list[float]  # Of each attempt that succeeded.


class Baseline:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.spec = trial, trial.spec
        self.shapes: dict[int, StageSize] = {}  # By stage number.
        self._combining: set[int] = set()
        seconds: defaultdict[tuple[int, Kind], list[float]] = defaultdict(list)
        for line in _log(trial):
            if line["event"] == Event.STEP_STARTED:
                self.shapes[line["step"] - 1] = StageSize(
                    *(line[name] for name in StageSize._fields)
                )
            elif line["event"] == Event.STAGE_COMPLETED and line.get("task.COMBINE_INPUT_RECORDS"):
                self._combining.add(line["step"] - 1)
            elif line["event"] == Event.CONTAINER_COMPLETED and "records_in" in line:
                seconds[name_of(line["attempt"])[:2]].append(line["seconds"])
        self.phases = [PhaseTimes(*key, each) for key, each in sorted(seconds.items())]

    def counter(self, name: str) -> int:
        return sum(self.trial.counters.get(group, {}).get(name, 0) for group in ("job", "task"))

    def _numbers_of(self, stage: Stage) -> list[int]:
        """The stages that ran for this one. An MRJob adds a stage for each of its later steps."""
        if stage.step.script and self.runs_commands(stage):
            return sorted(number for number, shape in self.shapes.items() if shape.role == "step")
        return [stage.number]

    def shapes_of(self, stage: Stage) -> list[StageSize]:
        return [self.shapes[number] for number in self._numbers_of(stage)]

    def combines(self, stage: Stage) -> bool:
        return not self._combining.isdisjoint(self._numbers_of(stage))

    def runs_commands(self, stage: Stage) -> bool:
        return stage.step.has_commands or self.mentions("from mrjob", "import mrjob", stage=stage)

    def mentions(self, *names: str, stage: Stage | None = None) -> bool:
        """Whether the Python code that the job, or one stage, ran holds one of these names."""
        pattern = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b".encode())
        code = _manifest(self.trial).code
        paths = {path for each in ([code[stage.number]] if stage else code) for path in each}
        sources = (Path(os.fsdecode(path)) for path in paths if path.endswith(b".py"))
        return any(pattern.search(source.read_bytes()) for source in sources)

    def compare_records(self, other: Trial) -> Difference | None:
        """Folder by folder, so that a record in the wrong output or partition is a difference."""
        changed = self.trial.files.items() ^ other.files.items()
        rounding = None
        for folder in sorted({os.path.dirname(name) for name, _ in changed}):
            if records.are_same(_read(self.trial, folder), _read(other, folder)):
                continue
            self._require_same_job(other)
            sides = _read(self.trial, folder), _read(other, folder)
            if difference := records.compare(*sides, other.folder / "sorting"):
                difference = difference._replace(folder=folder)
                if not difference.is_rounding:
                    return difference
                rounding = rounding or difference
        return rounding

    def compare_bytes(self, other: Trial, label: str) -> str:
        """Says how the other output differs, if it does."""
        name = first_differing_file(self.trial.files, other.files)
        if name is None:
            return ""
        if difference := self.compare_records(other):
            return difference.describe("clean run", label)
        return f"The records are the same, but the file {name} is not."

    def _require_same_job(self, other: Trial) -> None:
        (inputs, code), (other_inputs, other_code) = _sources(self.trial), _sources(other)
        if inputs != other_inputs or any(other_code.get(p, sha) != sha for p, sha in code.items()):
            raise HowdahError(
                "The job's input or code changed meanwhile, so its answers cannot be compared."
            )


def _log(trial: Trial) -> Iterator[dict[str, Any]]:
    for path in trial.folder.glob("job_*/events.jsonl"):
        with open(path, "rb") as file:
            yield from map(json.loads, file)


def _read(trial: Trial, folder: str) -> Iterator[Any]:
    path = trial.output / folder
    for stage in trial.spec.stages if path.is_dir() else ():
        if stage.output and path.is_relative_to(trial.output / stage.output.folder):
            yield from read_output(str(path), stage.output.writing.output_format)


def _manifest(trial: Trial) -> Manifest:
    manifest = read_manifest(LocalStorage(), str(trial.output))
    assert manifest, "only a job that succeeded is compared"
    return manifest


def _sources(trial: Trial) -> tuple[str, dict[bytes, str]]:
    manifest = _manifest(trial)
    # Each run has its own copy of a table, which the job may read.
    inputs = "" if trial.spec.replaces else manifest.inputs
    return inputs, {path: sha for code in manifest.code for path, sha in code.items()}
