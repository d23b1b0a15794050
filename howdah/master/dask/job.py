"""Starts a job's nodes on a Dask cluster, checks each with a trial, and keeps their logs."""

import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial

import msgspec
from loguru import logger
from msgspec.structs import replace

from howdah.actors.diagnosis import diagnose
from howdah.actors.job_state import RunSettings
from howdah.actors.messages import ContainerCompleted, Failure, NodeUnusable, TaskSpec
from howdah.attempt.dask.questions import QUESTION
from howdah.attempt.dask.shipment import TRIAL, Shipment
from howdah.cluster.dask.address import address_of, safe_address
from howdah.cluster.dask.host import NodeRequest
from howdah.cluster.dask.nodes import ClusterUnusable, DaskNodes
from howdah.cluster.dask.reads import NodeFolder
from howdah.cluster.dask.slurm_launch import cluster_in_allocation
from howdah.cluster.dask.worker import WorkerFaulty, WorkerUnfit
from howdah.cluster.dask.worker_resources import own_machine
from howdah.cluster.link import NodeSettings
from howdah.cluster.messages import ContainerExited, NodeSpec, Resource, StartContainer
from howdah.cluster.remote_nodes import NodeLinks
from howdah.commit.lifecycle import Run
from howdah.commit.runs import RunFolder
from howdah.graph import ids
from howdah.graph.errors import UsageError, describe_error
from howdah.graph.plan import display_path
from howdah.graph.protocol import Assignment, Done, SetupWork, encode_context
from howdah.graph.spec import JobSpec
from howdah.graph.stage import file_inputs
from howdah.master.dask.answers import Answers, write_at
from howdah.master.preparation import Options, digest_file
from howdah.master.settings import SettingsFor, heartbeat_s
from howdah.runtime import terms
from howdah.runtime.files import read_range
from howdah.storage.calls.remote import REQUEST, CacheServer
from howdah.storage.locations import is_url

_ENTRY = "howdah.attempt.dask.entry"
_INPUTS_CHECKED_MAX = 2000  # A trial checks a sample. Maps check each file that they read.


@contextmanager
def on_dask(
    spec: JobSpec, run: Run, options: Options, links: NodeLinks, settings_for: SettingsFor
) -> Iterator[tuple[DaskNodes, RunSettings]]:
    """Raises UsageError."""
    runtime = links.runtime
    staging = os.fsencode(run.destination.staging(run.job.job_id))  # Workers must write in it.
    job = _Job(spec, run, replace(settings_for(()), staging=staging), options)
    with ExitStack() as stack:
        try:
            if spec.cluster.dask:
                address = safe_address(spec.cluster.dask, spec.cluster.insecure)
                security = pickle.loads(options.security) if options.security else None
            else:
                log = RunFolder(run.place.folder).cluster_log
                address, security = stack.enter_context(cluster_in_allocation(log))
            nodes = stack.enter_context(closing(DaskNodes(links, job, run.job.resumes)))
            nodes.start(address, security)
        except ClusterUnusable as error:
            raise UsageError(str(error)) from None
        settings = replace(settings_for(nodes.specs), hosts=())  # No worker is nearer to the input.
        racks = {node.rack for node in nodes.specs}
        if spec.scheduler.slow_start is None and len(racks) == 1:
            # Fetching early pays only across a network. Here it idles a core that maps could use.
            settings = replace(settings, slow_start=1.0)
        for node in _earlier_nodes(run):
            if address_of(node) or racks != {own_machine()}:
                runtime.loop.call(partial(runtime.send, NodeUnusable(node)))
        yield nodes, settings


def _earlier_nodes(run: Run) -> list[str]:
    """The nodes used before a resume. The master may see their files where workers cannot."""
    stages = run.recovered.values()
    return sorted({finished.node for stage in stages for finished in stage.tasks.values()})


def _own_folders(spec: JobSpec, run: Run) -> list[bytes]:
    """The folders on this disk that hold stored inputs, a program's results and the cache."""
    folders = [
        p for each in file_inputs(spec.stages).values() if each.is_stored for p in each.paths
    ]
    folders += [run.destination.hidden] if spec.stages[0].is_temporary else []
    folders += [run.cache.files.folder] if run.cache else []
    return [os.fsencode(folder) for folder in folders if not is_url(folder)]


class _Job:
    def __init__(self, spec: JobSpec, run: Run, settings: RunSettings, options: Options) -> None:
        self._spec, self._run = spec, run
        self.gpus = spec.cluster.gpus if spec.most_gpus else 0
        self.insecure = spec.cluster.insecure
        served = _own_folders(spec, run)
        copies = os.fsencode(run.place.scratch if run.cache else "")
        self._shipment = Shipment(spec, options.callers_path, served, copies)
        attempts = os.fsencode(run.staging.attempts if spec.stages[0].is_temporary else "")
        self._answers = Answers(served, list(filter(None, [attempts, copies])))
        self._caches = CacheServer(stage.cache for stage in spec.stages if stage.cache)
        inputs = tuple(file for files in run.job.inputs.values() for file in files)
        # The trial leaves call caches alone: each stage's own setup task checks them.
        first, *later = (replace(stage, cache=None) for stage in spec.stages)
        sample = inputs[:: 1 + len(inputs) // _INPUTS_CHECKED_MAX]
        work = SetupWork((sample,), later_stages=pickle.dumps(later, protocol=5))
        context = encode_context(settings.job_id, first, settings.job, settings.staging, None)
        self._trial_task = TaskSpec(work, context, settings.policy)
        attempt = ids.attempt_id(ids.task_id(settings.job_id, 0, "s", 0), 0)
        assignment = Assignment(attempt=attempt, number=0, context=context, work=work)
        self._trial = TRIAL + msgspec.msgpack.encode(assignment)
        self._digest = cache(digest_file)
        self._can_keep = True

    def read(self, path: bytes, offset: int, size: int) -> bytes:
        if path.startswith(REQUEST):
            return self._caches.answer(path)
        if path.startswith(QUESTION):
            return self._answers.answer(path.removeprefix(QUESTION))
        read = read_range if self._answers.may_read(path) else self._shipment.read
        return read(path, offset, size)

    def request(self, run: str, node: str) -> NodeRequest:
        return NodeRequest(
            run=run,
            node=node,
            entry=_ENTRY,
            # Dask gives workers a seed of its own, and sets must iterate as they do here.
            env={"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")} | terms.passed_on(),
            parent_folder=os.fsencode(self._spec.cluster.scratch or ""),
            timeout_s=self._spec.cluster.node_timeout,
            gpus=self.gpus,
        )

    def size(self, share: Resource) -> Resource:
        cluster = self._spec.cluster
        return Resource(cluster.cores or share.cores, cluster.memory or share.memory)

    def settings(self, node: NodeSpec, folder: NodeFolder, nodes: int) -> NodeSettings:
        return NodeSettings(
            spec=node,
            origin=f"{self._run.job.resumes}.{node.id}",
            heartbeat_s=heartbeat_s(self._spec, nodes),
            scratch=os.fsencode(folder.scratch),
            work=os.fsencode(folder.work),
            logs=os.fsencode(folder.logs),
            orphaned_s=2 * self._spec.cluster.node_timeout,
        )

    def trial(self, node: str) -> StartContainer:
        return StartContainer(node, "trial", self._trial, 1, self._trial_task.policy.limits)

    def judge(self, trial: ContainerExited) -> None:
        completed = ContainerCompleted(trial.container, trial.why, trial.ending, trial.detail)
        outcome = diagnose(completed, self._trial_task, "Its node")
        if isinstance(outcome, Done):
            # What is run by its path, and not imported, comes from the worker's own disk.
            for path, digest in outcome.code.items():
                if self._shipment.offers(path) and self._digest(path) != digest:
                    raise WorkerUnfit(f"has another version of {display_path(path)}.")
        elif isinstance(outcome, Failure) and outcome.scope == "node":
            raise WorkerFaulty(outcome.reason)
        else:
            raise WorkerUnfit("cannot run the job.\n" * (not trial.ending.result) + outcome.reason)

    def keep(self, path: bytes, offset: int, data: bytes) -> None:
        folder = RunFolder(self._run.place.folder)
        target = os.path.normpath(os.path.join(folder.path, os.fsdecode(path)))
        if not target.startswith((f"{folder.logs}/", f"{folder.work}/")):
            raise PermissionError("only logs and working folders are kept")
        try:
            write_at(os.fsencode(target), offset, data)
        except OSError as error:
            if self._can_keep:
                self._can_keep = False
                logger.warning("Cannot keep what attempts log or leave: {}", describe_error(error))
            raise
