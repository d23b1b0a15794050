"""The simulator's own parts: if they were kinder than the real world, it would prove nothing."""

from itertools import count
from random import Random

import pykka
import pytest
from msgspec.structs import replace

from howdah.config.loading import load_job
from howdah.graph.protocol import NO_ROWS
from howdah.graph.stage import WriteOptions
from howdah.runtime.actor import Actor
from howdah.runtime.messages import Message
from howdah.storage.memory import MemoryStorage
from howdah.tools.simulation import world
from howdah.tools.simulation.checks import Checks
from howdah.tools.simulation.configured import shape_of
from howdah.tools.simulation.faults import ENDING, KINDS, STARTING, Fault
from howdah.tools.simulation.injector import DISK_CALLS
from howdah.tools.simulation.program import NARROW, WIDE
from howdah.tools.simulation.runtime import VirtualRuntime
from howdah.tools.simulation.world import Scenario, simulate

BUCKET = {"can_rename": False, "can_exchange": False, "is_hierarchical": True}


def shape(maps, steps=({"mapper": "cat", "reducers": 2},), **cluster):
    job = {"input": "in", "output": "out", "split_size": "1MB"}
    spec = load_job({"job": job, "step": list(steps), "cluster": {"cores": 2} | cluster})
    return shape_of(spec, maps * 10**6, 2e7)


def after_power_cuts(prepare):
    """Every state that the folder /a is found in."""
    states = set()
    for seed in range(60):
        disk = MemoryStorage()
        disk.make_folder("/a")
        prepare(disk)
        disk.cut_power(Random(seed), loss=0.5)
        states.add(tuple((name, disk.read(f"/a/{name}")) for name in disk.names("/a")))
    return states


def test_a_power_cut_may_take_whatever_was_not_synced():
    states = after_power_cuts(lambda disk: disk.write("/a/f", b"xy"))
    assert states == {(), *((("f", data),) for data in [b"xy", b"x", b"x\0", b"\0\0", b""])}


def test_a_power_cut_spares_what_was_synced_and_never_splits_a_rename():
    def prepare(disk):
        disk.write("/a/f", b"xy")
        disk.sync(["/a/f", "/a"])
        disk.rename("/a/f", "/a/g")

    assert after_power_cuts(prepare) == {(("f", b"xy"),), (("g", b"xy"),)}


class Go(Message, frozen=True):
    recipient = "Talker"
    name: str

    @property
    def address(self):
        return self.recipient, self.name


class Word(Message, frozen=True):
    recipient = "Talker"
    text: str


class Talker(Actor):
    kind = "Talker"


class Talk:
    state = "RUNNING"

    def step(self, message):
        return [Word(f"{message.name}{n}") for n in "12"] if type(message) is Go else []


def test_messages_keep_their_order_only_between_the_same_two_actors():
    orders = set()
    for seed in range(200):
        lines = []
        runtime = VirtualRuntime("0", 0.0, Random(seed), 1.0, lines.append)
        for name in ["", "a", "b"]:
            Talker.start(runtime, Talk(), name)
        runtime.send(Go("a"))
        runtime.send(Go("b"))
        runtime.run()
        runtime.stop_actors()
        orders.add("".join(line.get("text", "") for line in lines))
    assert orders == {"a1a2b1b2", "a1b1a2b2", "a1b1b2a2", "b1a1a2b2", "b1a1b2a2", "b1b2a1a2"}


each_kind = pytest.mark.parametrize("kind", ["power_cut", "master_dies", "disk_fails"])
each_place = pytest.mark.parametrize(
    "place",
    [{}, {"can_exchange": False}, {"is_mount": True}, {"can_rename": False}, BUCKET],
    ids=["swap", "renames", "mount", "overlay", "bucket"],
)


@each_kind
@each_place
def test_a_table_survives_a_fault_at_every_call_of_the_commit(kind, place):
    writing = WriteOptions(partition_by=("k",), replace={"k": ("8",)})
    loading = shape(2, [{"mapper": "cat", "reducers": 0}]).with_writing(writing)
    loading = replace(loading, earlier_result=True, **place)
    for call in count():
        fault = Fault(kind, "CommitJob", 1, 1, draw=(call + 0.5) / 2 / DISK_CALLS["CommitJob"])
        result = simulate(Scenario(call, loading, (fault,)))
        assert (result.reason, result.summary.state) == ("", "SUCCEEDED"), call
        if not result.faults or call > 90:  # A power cut comes even after the last call.
            break
    assert call > 20


@each_kind
@each_place
def test_an_overwrite_survives_a_fault_at_every_call_of_the_commit(kind, place):
    # Two outputs, each with a part to replace and one to leave out.
    steps = [{"name": "top"}, *({"input": "top", "output": name} for name in ("left", "right"))]
    overwriting = replace(
        shape(3, [step | {"mapper": "cat", "reducers": 0} for step in steps]),
        part_schemas=(NARROW, NO_ROWS, WIDE),
        earlier_result=True,
        **place,
    )
    for call in range(2 * DISK_CALLS["CommitJob"]):
        draw = (call + 0.5) / DISK_CALLS["CommitJob"]
        fault = Fault(kind, "CommitJob", nth=1, times=1, draw=draw)
        result = simulate(Scenario(call, overwriting, (fault,)))
        assert (result.reason, result.summary.state) == ("", "SUCCEEDED"), call


def test_every_event_that_a_check_reads_or_a_fault_awaits_is_logged(monkeypatch):
    """Both know events by name, so a renamed event would silently switch them off."""
    unseen = {moment for kind in KINDS.values() for moment in kind.moments} - {STARTING, ENDING}
    logged, made = set(), []
    monkeypatch.setattr(world, "Checks", lambda *given: made.append(Checks(*given)) or made[-1])
    for seed in range(1000):
        simulate(Scenario.of(seed, None, list(KINDS)), lambda line: logged.add(line.get("event")))
        unseen = {*unseen, *made.pop().readers} - logged if made else unseen
        if not unseen:
            break
    assert not unseen


def test_events_grow_in_step_with_the_tasks_and_no_actor_is_left():
    before = len(pykka.ActorRegistry.get_all())
    small, large = (simulate(Scenario(0, shape(maps, nodes=20), ())) for maps in (200, 800))
    assert not small.broken and not large.broken
    assert large.events < 4.2 * small.events
    assert len(pykka.ActorRegistry.get_all()) == before


@pytest.mark.parametrize(
    ("step", "script", "reducers"),
    [
        ({"aggregate": "sum"}, "def mapper(line): ...", 2),
        ({"group_by": ["a"]}, "def mapper(row): ...\ndef reduce_batch(key, table): ...", 2),
        ({"group_by": [], "aggregate": {"n": "count"}}, "def mapper(row): ...", 1),
        ({}, "def map_batch(batch): ...", 0),
        ({"mapper": "cat", "reducer": "NONE"}, "", 0),
        ({"mapper": "cat", "reducer": "cat", "hadoop": {"mapred.reduce.tasks": 7}}, "", 7),
    ],
)
def test_a_simulated_step_has_the_reduces_that_a_real_one_would(tmp_path, step, script, reducers):
    (tmp_path / "job.py").write_text(script)
    code = {"script": str(tmp_path / "job.py")} if script else {}
    assert shape(60, [step | code]).reducers(0) == reducers


def test_map_locations_cost_the_master_maps_plus_reduces_and_not_their_product():
    def sent(maps, reduces):
        job = shape(maps, [{"mapper": "cat", "reducers": reduces}], nodes=20)
        result = simulate(Scenario(0, replace(job, direct_bytes=0), ()))
        assert result.summary.state == "SUCCEEDED", result.reason
        return result.location_bytes

    assert sent(400, 160) < 4.5 * sent(100, 40)


@pytest.mark.parametrize("kind", ["disk_full", "link_cut"])
def test_a_job_outlives_one_bad_node_or_link_of_three_without_a_resume(kind):
    lines, fault = [], Fault(kind, "StartContainer", 2, 1, 0.0)
    job = shape(12, [{"mapper": "cat", "reducers": 6}], nodes=3)
    result = simulate(Scenario(0, job, (fault,)), lines.append)
    events = [line.get("event") for line in lines]
    assert (result.broken, result.summary.state, events.count("JobInit")) == ("", "SUCCEEDED", 1)
    assert events.count("NodeLost") == (kind == "link_cut") and result.makespan_s < 60
    assert any(line.get("attempt_to") == "FAILED" for line in lines) == (kind == "disk_full")
