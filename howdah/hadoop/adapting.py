"""Completes a job that has commands, before the master takes its fingerprint."""

import os
from collections.abc import Container, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage, source_and_name, with_step
from howdah.hadoop.command_line import named_scripts, neighbours, split_words, with_path
from howdah.hadoop.command_step import reducers_of
from howdah.hadoop.limits import classify
from howdah.hadoop.properties import normalise, note_on_tuning

T = TypeVar("T", bound=Struct)


def adapt(spec: JobSpec, fixed: Container[str]) -> JobSpec:
    """Ships the scripts that commands name, and removes properties that change no result.

    `fixed` holds the keys that `[limits]` and `[scheduler]` set, which properties never override.
    """
    stages, notes = [], list(spec.notes)
    for stage in spec.stages:
        if stage.step.has_commands:
            properties = classify(normalise(stage.step.hadoop))
            notes += note_on_tuning(properties.tuning) + properties.notes
            spec = replace(
                spec,
                limits=_filled(spec.limits, properties.limits, fixed),
                scheduler=_filled(spec.scheduler, properties.scheduler, fixed),
            )
            stage = with_step(stage, hadoop=dict(sorted(properties.shaping.items())))
            notes += _note_on_unused(stage)
            for role in ("mapper", "combiner", "reducer"):
                stage = _ship(stage, role, spec.folders)
        stages.append(stage)
    return replace(spec, stages=tuple(stages), notes=tuple(dict.fromkeys(notes)))


def _filled(table: T, values: dict[str, Any], fixed: Container[str]) -> T:
    return replace(table, **{key: value for key, value in values.items() if key not in fixed})


def _note_on_unused(stage: Stage) -> list[str]:
    idle = [
        role for role in ("combiner", "reducer") if getattr(stage.step, role) not in (None, "NONE")
    ]
    if idle and reducers_of(stage) == 0:
        return [f"With 0 reducers the job is map-only, and runs no {' or '.join(idle)}."]
    return []


def _ship(stage: Stage, role: str, folders: Sequence[str]) -> Stage:
    """Adds a command's scripts to the stage's `files`, from the first of `folders` with each."""
    if not (command := getattr(stage.step, role)):
        return stage
    given = {
        name: source for source, name in map(source_and_name, (*stage.files, *stage.step.archives))
    }
    added: dict[str, str] = {}
    for folder in folders:
        words = split_words(command)
        for word in dict.fromkeys(named_scripts(words, folder)):
            name, path = os.path.normpath(word), os.path.normpath(os.path.join(folder, word))
            if name.split("/")[0] in given or name in given or name in added:
                continue
            copies = [copy for copy, source in given.items() if source == path]
            if copies and word == words[0]:
                command = with_path(command, word, copies[0])
            elif name.startswith("../"):  # A copy would be outside the working folder.
                command = with_path(command, word, path)
            elif not os.path.isabs(name):
                added |= {os.path.relpath(file, folder): file for file in (path, *neighbours(path))}
    files = [
        f"{path}#{name}"
        for name, path in added.items()
        if not {name, name.split("/")[0]} & given.keys()
    ]
    return replace(with_step(stage, **{role: command}), files=(*stage.files, *files))
