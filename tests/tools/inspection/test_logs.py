import json
import re
import shutil
import subprocess
from datetime import datetime

import pytest
from workspace import wait_for

from howdah.tools.inspection.log import Log
from howdah.tools.inspection.names import parse_reference


def objects(ran):
    return [json.loads(line) for line in ran.stdout.splitlines()]


def copy_log(eventful, workspace):
    (workspace.path / "copy").mkdir()
    return shutil.copy(eventful.run_dir / "events.jsonl", workspace.path / "copy")


def test_json_gives_every_line_in_causal_order(eventful):
    lines = objects(eventful.run("logs", "--json"))
    assert lines == eventful.events()
    seen = {""}
    for line in lines:
        assert line["cause"] in seen
        seen.add(line["seq"])


def test_each_message_is_one_aligned_row_of_text(eventful):
    rows, lines = eventful.run("logs").stdout.split("\n")[:-1], eventful.events()
    assert len(rows) == len(lines)
    assert {row.index(f" {line['event']}") for row, line in zip(rows, lines, strict=True)} == {29}
    assert "NEW → RUNNING" in rows[0]
    assert all(row.isprintable() for row in rows)
    assert "<img src=x onerror=window.hit=1>[bold red]" in "".join(rows)


def test_colour_is_the_only_escape_that_reaches_a_terminal(eventful):
    text = eventful.run("logs", env=eventful.env | {"FORCE_COLOR": "1", "NO_COLOR": ""}).stdout
    plain, colours = re.subn(r"\x1b\[[\d;]+m", "", text)
    assert colours and plain.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("typed", "short"),
    [
        ("m3", "m3"),
        (" M_000003 ", "m3"),
        ("map 3", "m3"),
        ("2.r0", "2.r0"),
        ("0002_r_000000_1", "2.r0_1"),
        ("m3_1000", "m3_1000"),
        ("task_17_0001_s_000000", "s0"),
        ("attempt_17_0003_m_000012_2", "3.m12_2"),
        ("job_17_0001", "None"),
        ("node0", "None"),
    ],
)
def test_tasks_can_be_named_as_people_type_them(typed, short):
    assert str(parse_reference(typed)) == short


def test_a_task_is_not_taken_for_one_whose_number_it_begins():
    assert not parse_reference("m100000").covers("task_17_0001_m_1000000")
    assert not parse_reference("m1_1").covers("attempt_17_0001_m_000001_10")


def test_filters_choose_by_actor_and_event(eventful):
    def chosen(*options):
        return objects(eventful.run("logs", "--json", *options))

    assert chosen("--actor", "resource-manager") == eventful.events(actor="ResourceManager")
    assert chosen("--actor", "node1") == eventful.events(id="node1")
    (failed,) = eventful.events(attempt_to="FAILED")
    assert chosen("--actor", "m1_0", "--event", "containercompleted,NodeLost") == [failed]
    about = [line for line in eventful.events() if "_m_000001" in str(line)]
    assert chosen("--actor", "m1") == about


def test_a_report_is_private_even_if_it_replaces_a_public_file(eventful):
    (page := eventful.write("public.html", "old")).chmod(0o644)
    eventful.run("report", "-o", "public.html")
    assert page.stat().st_mode & 0o777 == 0o600


def test_filters_choose_by_time(eventful):
    lines = eventful.events()
    moment = eventful.events(event="NodeLost")[0]["time"] - 5e-7
    since = datetime.fromtimestamp(moment).isoformat(" ")
    after = objects(eventful.run("logs", "--json", "--since", since))
    assert after == [line for line in lines if line["time"] >= moment - 5e-7]
    assert objects(eventful.run("logs", "--json", "--until", "0s")) == lines[:1]


def test_the_clock_stands_still_between_a_crash_and_the_resume(workspace):
    events = [(100, "JobInit"), (103, "A"), (5000, "JobInit"), (5002, "B")]
    text = "".join(json.dumps({"time": time, "event": event}) + "\n" for time, event in events)
    log = Log(str(workspace.write("events.jsonl", text)))
    assert [line["time"] - log.origin for line in log.read(dict, {"B"})] == [5]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["logs", "--actor", "alocator"], "nearest are Allocator"),
        (["logs", "--event", "NodeLots"], "nearest are NodeLost"),
        (["logs", "--event", "LeftClustre"], "nearest are LeftCluster"),
        (["logs", "--since", "teatime"], "not a time"),
        (["logs", "m1_7"], "no attempt m1_7"),
        (["logs", "job_1_0001"], "The nearest: job_"),
        (["explain", "m3"], "nearest are m2, m1, m0"),
    ],
)
def test_a_mistyped_name_lists_the_nearest(eventful, arguments, hint):
    assert hint in eventful.run(*arguments, expect=2).stderr


def test_an_attempts_own_output_is_printed_as_text(eventful):
    ran = eventful.run("logs", "m1_0")
    assert ran.stdout.startswith("said 1 <img") and ran.stdout.rstrip().isprintable()
    assert "m1_1" in eventful.run("logs", "m1").stderr


def test_a_cut_off_last_line_is_ignored(eventful, workspace):
    with open(copy_log(eventful, workspace), "ab") as log:
        log.write(b'{"time":1,"eve')
    assert objects(workspace.run("logs", "copy", "--json")) == eventful.events()


@pytest.mark.parametrize("command", ["logs", "explain", "report"])
def test_damage_is_reported_by_line_and_the_rest_is_read(eventful, workspace, command):
    with open(copy_log(eventful, workspace), "r+b") as log:
        lines = log.readlines()
        lines[4], lines[39] = b"\xff\0" + lines[4], b"[1]\n"
        log.seek(0)
        log.writelines(lines)
        log.truncate()
    ran = workspace.run(command, "copy", expect=1)
    assert "damaged at line 5, line 40." in ran.stderr
    assert {"logs": "JobFinished", "explain": "succeeded", "report": "Wrote"}[command] in repr(ran)


def test_a_file_name_that_is_not_text_is_no_damage(workspace):
    log = Log(str(workspace.write("events.jsonl", '{"time":1,"event":"A","input":"\\udcff"}\n')))
    assert [line["input"] for line in log.read(dict)] == ["\udcff"]
    assert not log.describe_damage()


def test_a_closed_pipe_is_quiet(eventful):
    reader = eventful.start("logs", "--json", stdout=subprocess.PIPE)
    reader.stdout.close()
    assert (reader.stderr.read(), reader.wait()) == ("", 0)


def test_following_ends_with_the_job(workspace):
    workspace.job(
        f"""
        import os, time
        def mapper(line):
            while not os.path.exists("{workspace.path}/go"):
                time.sleep(0.01)
            yield line
        """
    )
    job = workspace.start("job.toml")
    wait_for(workspace.events)
    with open(workspace.path / "seen", "w") as seen:
        follower = workspace.start("logs", "--follow", "--json", stdout=seen)
    wait_for(lambda: "StatusUpdate" in (workspace.path / "seen").read_text())
    workspace.write("go", "")
    job.finish(0)
    follower.finish(0)
    assert list(map(json.loads, (workspace.path / "seen").open())) == workspace.events()
