import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from workspace import ROOT

from howdah.commit.locks import Lock

FAILING_REDUCE = "def mapper(line): yield line, 1\ndef reducer(key, ones): yield 1 / 0\n"


@pytest.fixture
def resumable(workspace):
    workspace.job(FAILING_REDUCE, config='[cluster]\nscratch = "scratch"\n')
    return Path(workspace.run("job.toml", "--json", expect=1).json["run_dir"])


def test_runs_tells_a_live_run_from_a_crashed_one_and_clean_keeps_both(eventful):
    assert " RUNNING " in eventful.while_live["runs"].stdout
    assert "it is running" in eventful.while_live["clean --all"].stdout
    assert " CRASHED, resumable " in eventful.after_crash["runs"].stdout
    assert "can be resumed" in eventful.after_crash["clean"].stdout
    run = json.loads(eventful.run("runs", "--json").stdout)
    size = sum(path.stat().st_size for path in eventful.run_dir.rglob("*") if path.is_file())
    assert (run["state"], run["resumable"], run["bytes"]) == ("SUCCEEDED", False, size)


def test_clean_touches_nothing_that_no_run_made(workspace):
    workspace.job()
    run = Path(workspace.run("job.toml", "--json").json["run_dir"])
    elsewhere = shutil.copytree(run, workspace.path / "elsewhere")
    shutil.copytree(run, run.parent / "job_1_0001")
    (run.parent / "job_2_0001").symlink_to(elsewhere)
    for name in ["notes.txt", "job_3_0001/events.jsonl", f"{run.name}/mine.html"]:
        workspace.write(f".howdah/{name}", "mine")
    before = set(workspace.path.rglob("*"))
    workspace.run("clean", "--all", "--dry-run")
    workspace.run("clean", "--older-than", "1d")
    assert set(workspace.path.rglob("*")) == before
    workspace.run("clean", "--all")
    ours = {path for path in before if run in path.parents} - {run / "mine.html"}
    assert ours and set(workspace.path.rglob("*")) == before - ours


def test_resumable_work_goes_only_when_asked_and_under_the_outputs_lock(workspace, resumable):
    assert "can be resumed" in workspace.run("clean", resumable.name).stdout
    lock = Lock(str(workspace.path / ".out.howdah/lock"))
    assert "another run is writing" in workspace.run("clean", "--all").stdout
    lock.release()
    assert list(workspace.path.rglob("*.shuffle"))
    workspace.run("clean", "--all")
    assert not list(workspace.path.rglob(f"*{resumable.name}*"))
    assert not (workspace.path / ".out.howdah").exists()


def test_cleaning_a_copy_leaves_the_originals_work(workspace, resumable):
    copy = shutil.copytree(resumable, workspace.path / "copies" / resumable.name)
    workspace.run("clean", "--all", copy)
    assert not copy.exists() and "resumable" in workspace.run("runs").stdout


def test_an_output_that_is_half_replaced_is_never_cleaned(workspace, resumable):
    old = workspace.write(f".out.howdah/{resumable.name}/replaced/part-00000", "the old result")
    assert "replacing its output" in workspace.run("clean", "--all").stdout
    assert old.exists()


def test_files_left_in_working_folders_go_only_when_asked(workspace):
    workspace.job("def mapper(line):\n    open('plot.png', 'w').close()")
    workspace.run("job.toml")
    assert "left files" in workspace.run("clean").stdout
    assert "Removed" in workspace.run("clean", "--all").stdout


def test_a_later_releases_run_is_listed_but_neither_read_nor_removed(workspace):
    run = workspace.write(".howdah/job_1_0001/run.json", '{"version": 99}').parent
    (run / "events.jsonl").touch()
    lock = Lock(str(run / "lock"))
    assert " RUNNING " in workspace.run("runs").stdout
    lock.release()
    assert " UNREADABLE " in workspace.run("runs").stdout
    assert "newer Howdah" in workspace.run("explain", expect=2).stderr
    assert "Kept job_1_0001" in workspace.run("clean", "--all").stdout


def test_having_no_runs_is_said_plainly(workspace):
    assert "no runs" in workspace.run("runs").stderr
    assert "Nothing to remove" in workspace.run("clean").stdout
    assert "no runs" in workspace.run("explain", expect=2).stderr


def test_a_run_that_kept_notes_and_a_cluster_log_is_removed_whole(workspace, resumable):
    for name in ("master.log", "cluster.log"):
        (resumable / name).write_text("WARNING a note")
    workspace.run("clean", "--all")
    assert not resumable.exists()


_COME_AND_GO = """
import contextlib, os, sys
from howdah.commit.runs import RunFolder, remove_empty_home

print(flush=True)
sys.stdin.read()
for _ in range(1000):
    os.rmdir(RunFolder.create(sys.argv[1]).path)
    with contextlib.suppress(FileNotFoundError):
        remove_empty_home(sys.argv[1])
"""


def test_programs_that_make_and_remove_the_home_at_once_do_not_fail(workspace):
    options = {"command": [sys.executable], "cwd": ROOT, "stdin": subprocess.PIPE}
    home = workspace.path / ".howdah"
    programs = [workspace.start("-c", _COME_AND_GO, home, **options) for _ in range(3)]
    for program in programs:
        program.stdout.readline()
    for program in programs:  # All are ready, and start together.
        program.stdin.close()
    assert [(each.stderr.read(), each.wait()) for each in programs] == [("", 0)] * 3
