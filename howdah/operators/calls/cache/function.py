"""In a setup task: what a stage's cached function is, and which stored results it gets."""

import inspect
import os
import sys
from functools import partial
from typing import Any

from msgspec.structs import replace

from howdah.functions.identity import ROOT, Identity, identity_of
from howdah.functions.kinds import WithArguments
from howdah.graph.errors import UsageError
from howdah.graph.operators import Call, Finish, Pipeline
from howdah.graph.plan import CachePlan, display_path
from howdah.graph.stage import Stage
from howdah.graph.trees import nodes_in
from howdah.operators.calls.cache import versions
from howdah.operators.calls.cache.reads import environment_of
from howdah.storage.calls.folder import CacheFolder
from howdah.storage.calls.remote import open_folder
from howdah.worker.context import TaskContext
from howdah.worker.dependencies import declared, observe
from howdah.worker.folder import WorkingFolder
from howdah.worker.recording import recorder

_TASK_ARGUMENTS = ("input_name", "task.input_file")
_VERBS = {"map": "", "with_column": "", "mapper": "", "map_batches": " on batches"}


def plan_cache(
    attempt: TaskContext, stage: Stage, pipeline: Pipeline, files: WorkingFolder
) -> CachePlan:
    """Any stage but the attempt's own is only checked. Raises UsageError."""
    assert stage.cache
    call, is_trial = _cached_call(attempt, stage, pipeline), stage.number != attempt.stage.number
    now, identity = _current(attempt, stage, pipeline, call, files)
    if attempt.caches.setdefault(os.path.realpath(stage.cache), now[:2]) != now[:2]:
        raise UsageError(
            f"Two functions have the cache {display_path(stage.cache)}. Give each its own folder."
        )
    arguments = tuple(name for name in _TASK_ARGUMENTS if name in identity.names)
    folder = open_folder(stage.cache, attempt.ask_master)
    try:
        if stage.borrows_cache:
            return replace(_borrowed(folder, now), task_arguments=arguments)
        version, warning = versions.Notes(folder).choose(now, stage.on_change, is_trial)
        if not is_trial:
            folder.verify(version.results)
            recorder.adopt(versions.counting(version.depends))  # A hit reads none of these.
            if version.has_kept:  # Its results then hold only as long as this cache does.
                recorder.adopt(observe("kept results"))
    finally:
        folder.close()
    return CachePlan(version.id, version.results, len(version.depends), arguments, warning)


def _borrowed(folder: CacheFolder, now: versions.Current) -> CachePlan:
    """A function that the cache does not know gets the latest results, and adds none."""
    noted = (notes := versions.Notes(folder)).read()
    version = notes.choose(now, "redo", is_trial=True).version
    if any(each.id == version.id for each in noted):
        return CachePlan(version.id, version.results, 0)
    print(
        f"{now.name} has changed. Its cached results are used, and none is added.", file=sys.stderr
    )
    return CachePlan("", noted[-1].results if noted else "", 0)


def _cached_call(attempt: TaskContext, stage: Stage, pipeline: Pipeline) -> Call:
    call = next((each for each in nodes_in(pipeline.branches, Call) if each.is_paced), None)
    if call is None:
        raise UsageError("`cache` stores what `mapper` or `map_batch` gives, and there is neither.")
    if any(nodes_in(pipeline.branches, Finish)):
        raise UsageError(
            "A step with `finish_map` cannot have `cache`: its mapper may keep what it has seen, "
            "and a hit would not call it. To work on several records at a time, write `map_batch`."
        )
    cache, output = (os.path.realpath(path or "") for path in (stage.cache, attempt.job.output))
    if f"{cache}/".startswith(f"{output}/"):
        raise UsageError(
            f"The cache {display_path(cache)} is inside the output, which a later run may replace."
        )
    return call


def _current(
    attempt: TaskContext, stage: Stage, pipeline: Pipeline, call: Call, files: WorkingFolder
) -> tuple[versions.Current, Identity]:
    function = call.function.value
    preparing = [each.value for each in (pipeline.setup_worker, pipeline.setup) if each]
    identity = identity_of([function, *preparing] if preparing else function)
    if "task.output_dir" in identity.names:
        raise UsageError(
            "A function with `cache` cannot use `task.output_dir`, since a hit would write "
            "nothing there. Return the content, and write it in a later step."
        )
    # Code counts by its instructions, which differ between versions of Python.
    parts = identity.parts | {"the version of Python": "{}.{}".format(*sys.version_info)}
    if isinstance(function, WithArguments):  # The function within has a part of its own.
        parts["`args` or `kwargs`"] = parts.pop(ROOT)
    for name, value in stage.params.items() if "params" in identity.names else ():
        parts[f"the parameter `{name}`"] = identity_of(value).digest
    for name, digest in files.digests.items():
        parts[f"{display_path(name)}, one of `files`,"] = digest
    depends_on = declared(stage.depends_on or (), attempt.job.output)
    name = f"`{_name_of(function)}`{_use_of(call)}"
    return versions.Current(name, parts, depends_on, environment_of(stage)), identity


def _name_of(function: Any) -> str:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _use_of(call: Call) -> str:
    """Verbs with the same text store the same for the same function."""
    return _VERBS.get(call.kind, f" in {call.kind}" + " on columns" * call.takes_columns)
