"""Runs an attempt on a Dask worker, with the master's code and other nodes' shuffle data."""

import os
import pickle
from contextlib import suppress
from functools import partial
from itertools import count

import msgspec
from msgspec.structs import replace

from howdah.attempt import entry as usual
from howdah.attempt.dask.imports import ShippedSources
from howdah.attempt.dask.master_disk import MasterDisk
from howdah.attempt.dask.missing import MissingFiles
from howdah.attempt.dask.questions import AskMaster, WhichExist, ask_master
from howdah.attempt.dask.shipment import TRIAL
from howdah.cluster.dask.address import address_of
from howdah.cluster.dask.reads import MASTER, NodeFolder, RemoteReader
from howdah.graph.errors import HowdahError, UsageError, describe_error
from howdah.graph.plan import InputFile, display_path
from howdah.graph.protocol import Assignment, Done, Failed, Outcome, SetupWork, StageContext, Status
from howdah.graph.stage import Stage, with_step
from howdah.runtime.umbilical import Umbilical
from howdah.storage.listing import describe_file
from howdah.storage.locations import is_url, mount, remote_of, storage_of
from howdah.worker.recording import recorder
from howdah.worker.scripts.importer import Importer

ON_DEMAND = usual.ON_DEMAND
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.decode


class _Umbilical:
    def __init__(
        self, near: Umbilical, payload: bytes, reader: RemoteReader, missing: MissingFiles
    ) -> None:
        self.payload, self.node, self.cores = payload, near.node, near.cores
        self.scratch, self.work, self.gpus = near.scratch, near.work, near.gpus
        self.post, self.mark, self.receive = near.post, near.mark, near.receive
        self.poll, self.send = near.poll, near.send
        self._near, self._reader, self._missing = near, reader, missing

    def ask_master(self, request: bytes) -> bytes:
        """Refuses once the job's code has missed a file, so that no wrong result is cached."""
        if self._missing.complaint():
            raise HowdahError("Calls made after that are not cached, since they may be wrong.")
        return self._reader.ask_master(request)

    def read(self, node: str, path: bytes, offset: int, size: int) -> bytes:
        if node != self.node and address_of(node):
            return self._reader.read(node, path, offset, size)
        # A node without an address is the cache, or is from a run on one machine.
        if remote_of(path):
            return self._reader.read(MASTER, path, offset, size)
        return self._near.read(node, path, offset, size)


def run(umbilical: Umbilical) -> tuple[bytes, bool]:
    folder = NodeFolder(os.path.dirname(umbilical.scratch))
    is_trial = umbilical.payload.startswith(TRIAL)
    assignment = _decode(umbilical.payload.removeprefix(TRIAL), type=Assignment)
    context = _decode(assignment.context, type=StageContext)
    try:
        shipped = _shipped_sources(folder)
        if is_trial:
            shipped.fetch_given_files()
    except OSError as error:
        problem = f"cannot be given the job's files. {describe_error(error)}"
        message = problem if is_trial else f"Its node {problem}"
        return _encode(Failed(message=message, blame="node")), False
    (stage, job), work = pickle.loads(context.stage), assignment.work
    if isinstance(work, SetupWork) and work.later_stages:
        stages = pickle.loads(work.later_stages)
        later = [_with_shipped_paths(each, shipped.prefix) for each in stages]
        work = replace(work, later_stages=pickle.dumps(later, protocol=5))
        assignment = replace(assignment, work=work)
    if is_trial:
        assert isinstance(work, SetupWork)
        if problem := _storage_problem(work.inputs[0], context.staging):
            return _encode(Failed(message=problem, blame="usage")), False
        # The trial is a setup task with no input, staged in the node's own folder.
        assignment = replace(assignment, work=replace(work, inputs=((),) * len(stage.inputs)))
        context = replace(context, staging=os.fsencode(f"{folder.path}/trial"))
    context = replace(
        context, stage=pickle.dumps((_with_shipped_paths(stage, shipped.prefix), job), protocol=5)
    )
    payload = _encode(replace(assignment, context=_encode(context)))
    users = [*map(os.fsdecode, shipped.catalogue.roots), *filter(None, [stage.working_folder])]
    ask = partial(ask_master, folder)
    missing = MissingFiles(ask, folder.path, users, stage.working_folder)
    recorder.on_lookup = missing.look
    with RemoteReader(folder) as reader:
        result, fit = usual.run(_Umbilical(umbilical, payload, reader, missing))
    recorder.on_lookup = None
    outcome = _with_masters_paths(_decode(result, type=Outcome), shipped.prefix)
    if isinstance(outcome, Done | Failed) and (complaint := missing.complaint()):
        failure = f"\n{outcome.message}" if isinstance(outcome, Failed) else ""
        outcome, fit = Failed(message=complaint + failure, blame="node"), False
    if isinstance(outcome, Done) and outcome.kept_folder:
        os.makedirs(folder.kept, exist_ok=True)
        os.rename(outcome.kept_folder, f"{folder.kept}/{assignment.attempt}")
    if isinstance(outcome, Done) and outcome.shuffle_file and shipped.catalogue.shuffle_copies:
        _copy_to_cache(outcome.shuffle_file, shipped.catalogue.shuffle_copies, ask, umbilical)
    if isinstance(outcome, Failed) and is_trial:
        outcome = replace(outcome, message=f"cannot run the job.\n{outcome.message}")
    return _encode(outcome), fit


def _with_masters_paths(outcome: Outcome, prefix: str) -> Outcome:
    """Replaces the paths of shipped copies by the master's own paths."""
    if isinstance(outcome, Failed):
        return replace(outcome, message=outcome.message.replace(display_path(prefix), ""))
    if not isinstance(outcome, Done):
        return outcome
    copies = os.fsencode(prefix)
    code = {path.removeprefix(copies): digest for path, digest in outcome.code.items()}
    return replace(outcome, code=code)


def _read_master(folder: NodeFolder, path: bytes, offset: int, size: int) -> bytes:
    with RemoteReader(folder) as reader:  # Not shared: threads and forks import too.
        return reader.read(MASTER, path, offset, size)


def _with_shipped_paths(stage: Stage, prefix: str) -> Stage:
    script, archives = stage.step.script, stage.step.archives
    # Every node runs an MRJob by this path. Imports come from the master in either case.
    script = script and ("" if os.path.isfile(script) else prefix) + script
    stage = with_step(stage, script=script, archives=tuple(prefix + path for path in archives))
    stage = replace(stage, values_file=stage.values_file and prefix + stage.values_file)
    return replace(stage, files=tuple(prefix + path for path in stage.files))


def _shipped_sources(folder: NodeFolder) -> ShippedSources:
    shipped = Importer.sources  # A reused process has installed its own already.
    if not isinstance(shipped, ShippedSources):
        shipped = ShippedSources(folder.shipped, partial(_read_master, folder))
        shipped.install()
        for served in shipped.catalogue.served:
            if not os.access(served, os.R_OK | os.X_OK):
                mount(os.fsdecode(served), MasterDisk(partial(ask_master, folder)))
    return shipped


def _copy_to_cache(
    shuffle_file: bytes, folder: bytes, ask: AskMaster, umbilical: Umbilical
) -> None:
    """Uploads a map's file, unless the master can see it. If that fails, the next run remaps."""
    moves = count()
    with suppress(OSError, HowdahError):
        if not ask(WhichExist((shuffle_file,))):
            MasterDisk(ask).upload(
                os.fsdecode(shuffle_file),
                os.fsdecode(os.path.join(folder, os.path.basename(shuffle_file))),
                lambda: umbilical.post(_encode(Status(next(moves), fraction=1.0))),
            )


def _bucket_problem(inputs: list[bytes], staging: bytes) -> str:
    """Tries one object in each bucket. Finding `run.json` shows that the store is the master's."""
    try:
        urls = filter(is_url, [*inputs, staging + b"/run.json"])
        for url in {storage_of(url): url for url in urls}.values():
            describe_file(url)
    except (OSError, UsageError) as error:
        return (
            f"cannot use the bucket. {describe_error(error).rstrip('.')}. Each worker needs "
            "howdah[cloud], and the credentials and endpoint in its own environment."
        )
    return ""


def _storage_problem(inputs: tuple[InputFile, ...], staging: bytes) -> str:
    """Why this worker cannot use the job's input or output, or "" if it can."""
    advice = "Input and output must be on a file system that every worker sees at the same path."
    if problem := _bucket_problem([file.path for file in inputs], staging):
        return problem
    for file in (file for file in inputs if not remote_of(file.path)):
        shown = display_path(file.path)
        if not os.access(file.path, os.R_OK):
            return f"cannot read the input {shown}. {advice}"
        if describe_file(file.path) != file:
            return f"sees another file than the master's as the input {shown}. {advice}"
    if not remote_of(staging) and not os.access(staging, os.W_OK | os.X_OK):
        return (
            f"cannot write the output, which is staged in {display_path(staging)}. {advice} "
            "Workers must also run as the master's user."
        )
    return ""
