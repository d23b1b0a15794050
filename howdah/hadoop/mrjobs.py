"""Asks an MRJob for its steps. Each then runs as `python job.py --step-num=N --mapper`."""

import ast
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from itertools import chain
from typing import Any, NamedTuple

from mrjob.conf import combine_jobconfs
from mrjob.job import MRJob
from mrjob.util import expand_path

from howdah.graph.errors import UsageError
from howdah.graph.spec import JobSettings
from howdah.graph.stage import Stage, source_and_name
from howdah.hadoop import properties as names
from howdah.hadoop.command_step import (
    Command,
    CommandStep,
    code_of,
    properties_of,
    wanted_reducers,
)
from howdah.hadoop.listing import local_path
from howdah.hadoop.properties import Properties
from howdah.runtime import terms
from howdah.worker.failures import ScriptFailed
from howdah.worker.scripts.importer import Importer
from howdah.worker.scripts.script import Script

_SORT_VALUES = {
    "stream.num.map.output.key.fields": "2",
    "mapreduce.partition.keypartitioner.options": "-k1,1",
    names.PARTITIONER: "KeyFieldBasedPartitioner",
}
# mrjob's own options that Howdah honours, and the values that ask for what it does anyway.
_HONOURED = {"jobconf", "cmdenv", "upload_files", "upload_dirs", "upload_archives", "py_files"}
_HARMLESS = [("runner", "local"), ("runner", "inline"), ("conf_paths", []), ("cat_output", False)]


def command_steps_of(script: Script, spec: JobSettings) -> list[CommandStep] | None:
    """None if the script only uses mrjob, say for its protocols, and defines no job."""
    classes = {
        name: value
        for name, value in script.namespace.items()
        if isinstance(value, type) and issubclass(value, MRJob) and value is not MRJob
    }
    if not classes or callable(script.namespace.get("mapper")):
        return None
    try:
        # A job's own methods may read files from where it was started.
        with chdir(spec.folders[0]):
            return _describe(_build(_class_to_run(script, classes), script), script, spec)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise ScriptFailed(f"{script.title} could not describe its steps.") from error


def _class_to_run(script: Script, classes: Mapping[str, Any]) -> Any:
    with open(script.stage.step.script or "", "rb") as file:
        nodes = list(ast.walk(ast.parse(file.read())))
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in ("run", "execute"):
            owner = node.value.func if isinstance(node.value, ast.Call) else node.value
            if isinstance(owner, ast.Name) and owner.id in classes:
                return classes[owner.id]
    raise UsageError(
        f"{script.title} never runs its job. As mrjob requires, end it with:\n\n"
        f'    if __name__ == "__main__":\n        {[*classes][-1]}.run()'
    )


def _build(job_class: Any, script: Script) -> Any:
    try:
        job = job_class(list(script.stage.step.args))
    except ValueError as error:  # What mrjob makes of argparse's complaints.
        advice = terms.on_command_line(" A job's options go after `--`.")
        raise UsageError(f"{script.title}: {error}.{advice}") from None
    if job.options.args:
        where = terms.on_command_line("with --input, before the `--`") or "in `input`, not `args`"
        raise UsageError(f"Give {job.options.args[0]} {where}.")
    passed_on = job._passthru_arg_dests | job._file_arg_dests
    theirs = vars(MRJob([]).options).keys() - passed_on - _HONOURED
    for action in job.arg_parser._actions:
        value = getattr(job.options, action.dest, None)
        given = action.dest in theirs and value != job.arg_parser.get_default(action.dest)
        if given and action.option_strings and (action.dest, value) not in _HARMLESS:
            raise UsageError(
                f"Howdah does not implement mrjob's option {'/'.join(action.option_strings)}."
            )
    return job


def _describe(job: Any, script: Script, spec: JobSettings) -> list[CommandStep]:
    steps = [step.description(number) for number, step in enumerate(job.steps())]
    if not steps:
        raise UsageError(f"{script.title} has no steps: give it a mapper or a reducer.")
    asked, shipment, command_steps = job._job_kwargs(), _ship(job, script.stage, spec), []
    for number, step in enumerate(steps):
        title, last = f"Step {number + 1} of {script.title}", number == len(steps) - 1
        if step["type"] != "streaming":
            raise UsageError(
                f"{title} is a {step['type']} step. Howdah runs no Spark or jar steps."
            )
        properties = names.normalise(
            _implied(job, number == 0, last),
            combine_jobconfs(asked["jobconf"], step.get("jobconf")),
            properties_of(script.stage),
        )
        reducers = wanted_reducers(script.stage, properties)
        if "reducer" in step and reducers == 0:
            raise UsageError(f"{title} has a reducer, so it cannot have 0 reducers.")
        if "reducer" in step and script.namespace.get("combiner", True) is None:
            step.pop("combiner", None)  # As `combiner = None` does in any script.
        words = [sys.executable, *shipment.program, f"--step-num={number}"]
        commands = {
            role: _command(step[role], [*words, f"--{role}", *shipment.options])
            for role in ("mapper", "combiner", "reducer")
            if role in step
        }
        every_command = [
            words,
            *(commands[role].words for role in commands if "command" in step[role]),
        ]
        code = {*map(os.fsdecode, script.code), *chain.from_iterable(map(code_of, every_command))}
        command_step = CommandStep(
            mapper=commands.get("mapper"),
            combiner=commands.get("combiner"),
            reducer=commands.get("reducer"),
            reducers=reducers if commands.keys() - {"mapper"} else 0,
            properties=properties,
            environment=shipment.environment,
            code=sorted(code - {sys.executable}),
            verbatim=True,
            whole_files=bool(step.get("input_manifest")),
            files=shipment.files,
            archives=_found(asked["upload_archives"], spec),
        )
        command_steps.append(command_step)
    return command_steps


class _Shipment(NamedTuple):
    """What every task is given."""

    program: list[str]  # Python's arguments that name the script.
    files: list[str]
    options: list[str]
    environment: dict[str, str]


def _ship(job: Any, stage: Stage, spec: JobSettings) -> _Shipment:
    asked = job._job_kwargs()
    libraries = _found(job.options.py_files or (), spec)
    files = [*_found([*asked["upload_files"], *asked["upload_dirs"]], spec), *libraries]
    taken = {name: source for source, name in map(source_and_name, (*files, *stage.files))}
    options = []
    for option in job._non_option_kwargs()["extra_args"]:
        if isinstance(option, dict):  # A file option. Tasks get its copy's name, which may change.
            [source] = _found([option["path"]], spec)
            option = option["name"] or os.path.basename(source)
            while taken.setdefault(option, source) != source:
                option = f"1-{option}"
            files.append(f"{source}#{option}")
        options.append(option)
    environment = {**(job.options.cmdenv or {}), **stage.env}
    # The script runs where it lies, and must still import what was shipped with it.
    inherited = environment.get("PYTHONPATH") or os.environ.get("PYTHONPATH")
    paths = [os.curdir, *(source_and_name(each)[1] for each in libraries), inherited]
    program = [stage.step.script or ""]
    if (package := Importer.package_of(program[0])) and package.module:
        paths = [package.root, os.path.dirname(program[0]), *paths]
        program = ["-m", package.module]
    elif package:
        paths.append(package.root)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return _Shipment(program, files, options, environment)


def _implied(job: Any, first: bool, last: bool) -> Properties:
    classes = {
        names.PARTITIONER: job.partitioner(),
        names.INPUT_FORMAT: first and job.hadoop_input_format(),
        names.OUTPUT_FORMAT: last and job.hadoop_output_format(),
    }
    chosen = {name: value for name, value in classes.items() if value}
    return (_SORT_VALUES if job.sort_values() else {}) | chosen


def _command(description: Mapping[str, Any], script_words: list[str]) -> Command:
    if description["type"] == "command":
        command = description["command"]
        return Command(shlex.split(command) if isinstance(command, str) else list(command))
    return Command(script_words, description.get("pre_filter", ""))


def _found(uploads: Sequence[str], spec: JobSettings) -> list[str]:
    """Finds each upload in the job's folders. Returns absolute paths, which keep any `#name`."""
    found = []
    for upload in uploads:
        path = expand_path(local_path(upload, "The job's file")).removesuffix("#")
        places = [os.path.normpath(os.path.join(folder, path)) for folder in spec.folders]
        found.append(next((p for p in places if os.path.exists(source_and_name(p)[0])), places[0]))
    return found
