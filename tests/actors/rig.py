"""Scripts for cores: each event beside the effects that it must have."""

from collections import deque
from types import SimpleNamespace

import msgspec

from howdah.actors import messages as m
from howdah.actors.allocator import Allocator
from howdah.actors.job import JOB
from howdah.actors.job_state import Job, RunSettings
from howdah.actors.task import Task, TaskCore
from howdah.actors.workflow import WORKFLOW, Workflow
from howdah.cluster.messages import Ending, NodeSpec, Resource
from howdah.cluster.resource_manager import ResourceManager
from howdah.graph.ids import attempt_id, name_of, stage_job_id, task_id
from howdah.graph.plan import StagePlan
from howdah.graph.protocol import (
    Done,
    Failed,
    MapOutput,
    MapWork,
    OutputFile,
    ReduceWork,
    SetupWork,
)
from howdah.graph.records import Finished
from howdah.graph.spec import JobSettings
from howdah.graph.stage import Output, Stage
from howdah.runtime.machine import MachineCore
from howdah.runtime.messages import Message, Remark
from howdah.tools.simulation.shape import GIB, whole_file

JOB_ID = "job_1_0001"
STAGE = Stage(output=Output())
PART = Done(files=(OutputFile(b"part-00000", 1),))
# Sent at every ending, and left out of scripts unless a script names them.
_BOOKKEEPING = {m.ReleaseContainer, m.AbortTask, m.ReduceListening, m.MapsProgressed, m.StageEnded}


def task(name):
    """From `m3`, or from `2.m3` in the second stage."""
    step, _, short = name.rpartition(".")
    return task_id(JOB_ID, int(step or 1) - 1, short[0], int(short[1:]))


def attempt(name):
    """From `m3_1`."""
    short, _, number = name.partition("_")
    return attempt_id(task(short), int(number or 0))


def like(kind, **fields):
    """Stands for any effect of that kind with these fields."""
    return SimpleNamespace(kind=kind, fields=fields)


def play(core, *script):
    for event, expected in script:
        wanted = [like(each) if isinstance(each, type) else each for each in expected]
        named = {getattr(each, "kind", type(each)) for each in wanted}
        effects = [e for e in core.step(event) if type(e) not in {Remark, *_BOOKKEEPING} - named]
        assert len(effects) == len(wanted), (event, effects)
        for effect, each in zip(effects, wanted, strict=True):
            if isinstance(each, SimpleNamespace):
                assert type(effect) is each.kind, (event, effects)
                assert {name: getattr(effect, name) for name in each.fields} == each.fields, event
            else:
                assert effect == each, event


def exited(name, outcome):
    return m.ContainerCompleted(
        attempt(name), "exited", Ending(result=msgspec.msgpack.encode(outcome))
    )


def raised(name):
    return exited(name, Failed(message="ValueError"))


def ended(name, why):
    return m.ContainerCompleted(attempt(name), why, Ending(status=-9))


def asks_for(name, urgency="retry"):
    return like(m.RequestContainer, attempt=attempt(name), urgency=urgency)


def answers(verdict, **fields):
    return like(m.TaskCompleted, verdict=verdict, **fields)


def launch(core, name, node="node0"):
    core.step(m.ContainerAssigned(attempt(name), node))
    core.step(m.ContainerLaunched(attempt(name), pid=1))


def running_task(name, **policy):
    work = MapWork(whole_file(b"/input", 1)) if name[0] == "m" else ReduceWork()
    spec = m.TaskSpec(work, b"", m.TaskPolicy(**policy))
    core = TaskCore(Task(task(name), spec))
    core.step(m.ScheduleTask(task(name), spec))
    launch(core, name)
    return core


def speculate(name):
    return m.AddSpeculativeAttempt(task(name), attempt(name), "node0")


def twins(name, **policy):
    """A task whose attempts 0 and 1 both run."""
    core = running_task(name, **policy)
    core.step(speculate(name))
    launch(core, f"{name}_1", "node1")
    return core


def succeeded(name, done=PART, **fields):
    finished = Finished(attempt(name), "node0", done)
    return m.TaskCompleted(task(name.partition("_")[0]), "SUCCEEDED", {}, finished, **fields)


def failed(name):
    return m.TaskCompleted(task(name), "FAILED", {}, failure=m.Failure("ValueError"))


def killed(name):
    return m.TaskCompleted(task(name), "KILLED", {})


def plan_of(maps, reducers):
    splits = tuple(whole_file(b"/input/%d" % n, 1) for n in range(maps))
    return StagePlan(splits=splits, split_size=1, reducers=reducers)


def running_job(
    maps, reducers, finished=(), recovered=None, slow_start=1.0, bad_records=0, **tables
):
    """`tables` are the config's: `limits` and `scheduler`."""
    job = JobSettings(name="job", output="/data/out", **tables)
    policy = m.TaskPolicy(bad_records=bad_records)
    settings = RunSettings(job_id=JOB_ID, job=job, slow_start=slow_start, policy=policy)
    core = MachineCore(JOB, Job(settings, STAGE))
    core.step(m.StartStage(JOB_ID, STAGE, recovered))
    core.step(m.StepSetupCompleted(JOB_ID, SetupWork(())))
    core.started = core.step(succeeded("s0", Done(plan=plan_of(maps, reducers))))
    for name in finished:
        core.step(succeeded(name))
    return core


def verdict_of(effects):
    (finished,) = [effect for effect in effects if type(effect) is m.StageFinished]
    return finished.result.summary


def running_workflow(*stages, bad_records=0):
    """Its first stage has been planned, so every stage that reads only files is running."""
    settings = RunSettings(job_id=JOB_ID, policy=m.TaskPolicy(bad_records=bad_records))
    core = MachineCore(WORKFLOW, Workflow(settings, stages or (STAGE,)))
    core.step(m.JobInit(JOB_ID))
    core.step(planned(0))
    return core


def planned(number):
    return m.StepStarted(number + 1, maps=1, reduces=0, split_size=1, bytes=1)


def completed(stage=STAGE, state="SUCCEEDED", error="", **fields):
    summary = m.Summary(state=state, error=error)
    return m.StageCompleted(m.StageResult(stage=stage, summary=summary, **fields))


def starts(number):
    return like(m.StartStage, job=stage_job_id(JOB_ID, number))


def kills(number):
    return like(m.KillStage, job=stage_job_id(JOB_ID, number))


def map_output(name, node="node0"):
    return MapOutput(name_of(attempt(name)).number, attempt(name), node, b"/shuffle", 1)


def node(number, cores=1, racks=1, memory=GIB):
    return NodeSpec(f"node{number}", f"rack{number % racks}", Resource(cores, memory))


class Nodes:
    def __init__(self, specs):
        self.specs, self.dropped, self.barred, self.replaced = specs, [], [], 0

    def drop(self, name):
        self.dropped.append(name)

    def bar(self, name):
        self.barred.append(name)

    def replace(self):
        self.replaced += 1


def request(name, urgency="first", cores=1, memory=0, **fields):
    return m.RequestContainer(attempt(name), urgency, Resource(cores, memory), **fields)


def release(name, failed=False):
    return m.ReleaseContainer(attempt(name), failed)


def assigned(name, node="node0", **fields):
    return like(m.ContainerAssigned, attempt=attempt(name), node=node, **fields)


def preempted(name):
    return like(m.KillAttempt, attempt=attempt(name))


class Market:
    """The allocator and the resource manager as one core: they trade until both are content."""

    def __init__(self, *specs):
        self.nodes = Nodes(specs)
        self.allocator, self.manager = Allocator(specs), ResourceManager(self.nodes, 10.0)

    def step(self, events):
        """Several events in a list reach the allocator before the first heartbeat is answered."""
        cores = {"Allocator": self.allocator, "ResourceManager": self.manager}
        queue, outgoing = deque(events if isinstance(events, list) else [events]), []
        while queue:
            effect = queue.popleft()
            if isinstance(effect, Message) and effect.recipient in cores:
                queue += cores[effect.recipient].step(effect)
            else:
                outgoing.append(effect)
        return outgoing

    def asked(self):
        return sum(asks["any"].get("*", 0) for asks in self.manager.asks.values())
