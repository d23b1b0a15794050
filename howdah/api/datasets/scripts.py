"""A script with a top-level dataset named `pipeline`, as a job for the command line.

The script runs in a child process, which answers with the stages. So no master runs its code.
"""

import hashlib
import os
import pickle
import shutil
import subprocess
import symtable
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from howdah.config.loading import Config, compile_tables, load_job
from howdah.functions.libraries import PIPELINE_MODULE
from howdah.graph.errors import HowdahError, UsageError
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Input, Stage, with_values_file
from howdah.runtime.process_tree import on_parent_death, python_command
from howdah.runtime.temporary import existing_program_folder


def load_any_job(
    source: str,
    settings: Sequence[str],
    overrides: Mapping[str, Any],
    adjust: Callable[[Config], None] | None = None,
) -> JobSpec:
    """As `load_job`, which knows nothing of datasets."""
    return load_job(source, settings, overrides, adjust, _compile)


def _compile(config: Config, output: str) -> tuple[Stage, ...]:
    job = config["job"]
    if (
        job.get("input")
        or config["input"]
        or config["step"]
        or not names_pipeline(job.get("script"))
    ):
        return compile_tables(config, output)
    if not job.get("output"):
        raise UsageError("The job has no output. Give --output, or `output` under [job].")
    child = subprocess.run(
        python_command(__name__), input=pickle.dumps(config), stdout=subprocess.PIPE, check=False
    )
    if not child.stdout:
        raise UsageError(
            f"{job['script']} ended its process (status {child.returncode}) as it was loaded."
        )
    answer: str | tuple[Stage, ...] = pickle.loads(child.stdout)
    if isinstance(answer, str):
        raise UsageError(answer)
    return answer


def names_pipeline(script: str | None) -> bool:
    with suppress(OSError, ValueError), open(script or "", "rb") as file:
        source = file.read()
        try:
            return "pipeline" in symtable.symtable(source, "script", "exec").get_identifiers()  # type: ignore[arg-type]
        except SyntaxError:
            return b"pipeline" in source  # Loading it will report the mistake.
    return False


def main() -> None:
    import signal

    on_parent_death(signal.SIGKILL)
    signal.signal(signal.SIGINT, lambda *_: sys.exit(1))  # The parent reports an interrupt.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the script prints must not mix with the answer, or with `--json`.
    config = pickle.load(sys.stdin.buffer)
    script = config["job"].pop("script")
    answer: object
    try:
        answer = _stages_of(script, config)
    except HowdahError as error:
        answer = str(error)
    except (Exception, SystemExit) as error:
        from howdah.worker.failures import users_traceback

        answer = f"{script} could not be loaded.\n{users_traceback(error)}"
    with answers:
        answers.write(pickle.dumps(answer))


def load_pipeline(script: str, params: Mapping[str, Any]) -> object:
    """Runs the script, and returns what it has named `pipeline`."""
    import cloudpickle

    from howdah.worker.task import task

    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    task.params = dict(params)
    module = sys.modules[PIPELINE_MODULE] = ModuleType(PIPELINE_MODULE)
    module.__file__ = script
    cloudpickle.register_pickle_by_value(module)  # For an action that it runs, such as `persist`.
    try:
        with open(script, "rb") as file:
            exec(compile(file.read(), script, "exec", dont_inherit=True), vars(module))
    finally:
        cloudpickle.unregister_pickle_by_value(module)
        del sys.modules[PIPELINE_MODULE]  # Attempts cannot import it, so its functions go whole.
    return getattr(module, "pipeline", None)


def _stages_of(script: str, config: Config) -> tuple[Stage, ...]:
    from howdah.api.datasets.compiling import compile_dataset
    from howdah.api.datasets.outputs import Destined, node_to_write
    from howdah.functions import large_values

    sys.argv[:], sys.dont_write_bytecode = [script], True
    found = load_pipeline(script, config["job"].get("params") or {})
    if isinstance(found, Destined):
        raise UsageError(
            f"`pipeline` in {script} ends in `to`, which is for a dataset in a dict. "
            "Put it in one, or give its settings under [job] or with --set."
        )
    pipeline = node_to_write(found)
    if not pipeline:
        raise UsageError(
            f"The job has no input, and `pipeline` in {script} is not a dataset. Give --input, "
            "or write `pipeline = howdah.read(path).map(f)`, with no action at its end."
        )
    with large_values.in_one_file():
        stages = compile_dataset(pipeline, config, is_stored=False).stages
        if values := large_values.file_so_far():
            stages = with_values_file(stages, _keep({"values": values}) + "/values")
    return tuple(map(_with_lasting_inputs, stages))


def _with_lasting_inputs(stage: Stage) -> Stage:
    from msgspec.structs import replace

    def keep_parts(folder: str) -> str:
        return _keep({n: f"{folder}/{n}" for n in os.listdir(folder) if n.startswith("part-")})

    def is_temporary(source: Input) -> bool:
        folder = existing_program_folder()
        return source.is_stored and bool(folder) and source.paths[0].startswith(f"{folder}/")

    inputs = (
        replace(i, paths=(keep_parts(*i.paths),)) if is_temporary(i) else i for i in stage.inputs
    )
    return replace(stage, inputs=tuple(inputs))


def _keep(files: Mapping[str, str]) -> str:
    """Copies files that would go with this process, by name, to a folder beside the runs.

    The folder is named by its contents, so that a resume finds its input unchanged.
    """
    from tempfile import TemporaryDirectory

    from howdah.commit import runs

    digest = hashlib.sha256()
    for name in sorted(files):
        with open(files[name], "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    kept = f"{runs.make_home(runs.home())}/items/{digest.hexdigest()[:32]}"
    if not os.path.isdir(kept):
        os.makedirs(os.path.dirname(kept), mode=0o700, exist_ok=True)
        with TemporaryDirectory(dir=os.path.dirname(kept), prefix=".") as draft:
            os.mkdir(f"{draft}/copy")
            for name, path in files.items():
                shutil.copyfile(path, f"{draft}/copy/{name}")
            with suppress(OSError):  # Another run has just made the same.
                os.rename(f"{draft}/copy", kept)
    return kept
