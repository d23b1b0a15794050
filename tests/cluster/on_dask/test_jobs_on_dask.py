"""Jobs on two workers that see neither each other's disks nor the folder `private`."""

import json
import os
import sys

import msgspec
import pytest
from distributed.core import rpc
from workspace import ROOT, WORDCOUNT, wait_for

from howdah.cluster.dask.host import NodeRequest, start_node
from tests.cluster.on_dask.rig import (
    COUNTS,
    can_hide_folders,
    gated_job,
    needs_hiding,
    wait_at_gate,
)
from tests.end_to_end import test_batches as batches
from tests.end_to_end import test_many_maps as many_maps


@pytest.mark.parametrize("example", ["wordcount", "join", "sort", "streaming", "top-words"])
def test_an_example_gives_the_bytes_of_a_local_run(workspace, cluster, example):
    job = [ROOT / "configs" / f"{example}.toml", "--json"]
    job += ["--set", "job.split_size=100kB", "--set", "job.reducers=3"]
    local = workspace.start(*job, "--output", "local")
    hosted = workspace.run(*job, "--output", "hosted", *cluster.setting)
    local = local.finish(0)
    assert workspace.parts("hosted") == workspace.parts("local") != {}
    for counter in ("MAP_INPUT_RECORDS", "REDUCE_INPUT_RECORDS", "REDUCE_OUTPUT_RECORDS"):
        assert hosted.counter(counter) == local.counter(counter)
    assert hosted.counter("FAILED_SHUFFLE") == 0


def test_tiny_maps_from_both_workers_are_merged_in_input_order(workspace, cluster):
    workspace.job(many_maps.IN_ORDER, many_maps.FILES, many_maps.CONFIG)
    workspace.run("job.toml", *cluster.setting)
    many_maps.assert_in_input_order(workspace)


def test_batch_functions_and_aggregates_give_the_rows_of_a_local_run(workspace, cluster):
    batches.write_job(workspace)
    local = workspace.start("job.toml", "--output", "local")
    workspace.run("job.toml", *cluster.setting)
    local.finish(0)
    for name in ("totals", "medians"):
        assert sorted(workspace.lines(f"out/{name}")) == sorted(workspace.lines(f"local/{name}"))
        assert len(workspace.lines(f"out/{name}")) == 3


def test_values_larger_than_a_chunk_cross_between_workers(workspace, cluster):
    script = """
    def mapper(line):
        yield 0, line * 9_000_000

    def reducer(key, values):
        yield key, [(len(value), "".join(set(value))) for value in values]
    """
    workspace.job(script, "abcd", "reducers = 1")
    workspace.run("job.toml", *cluster.setting)
    sizes = json.loads(workspace.lines()[0].split("\t")[1])
    assert sizes == [[9_000_000, letter] for letter in "abcd"]


def test_code_and_files_are_shipped_and_keep_the_masters_paths(workspace, cluster):
    code = cluster.private / "code"
    sources = {
        "job.py": """
            import importlib, pkgutil, subprocess
            import early, plugins

            def mapper(line):
                import space.late
                names = [each.name for each in pkgutil.iter_modules(plugins.__path__)]
                found = [importlib.import_module(f"plugins.{name}").WORD for name in names]
                tool = subprocess.check_output("tools/say", text=True).strip()
                words = [early.WORD, space.late.WORD, *found, open("word.txt").read(), tool]
                yield " ".join([*words, __file__])
            """,
        "early.py": "WORD = 'early'",
        "space/late.py": "WORD = 'late'",
        "plugins/__init__.py": "",
        "plugins/one.py": "from .two import WORD",
        "plugins/two.py": "WORD = 'plugin'",
        "word.txt": "file",
        "tools/say": "#!/bin/sh\necho tool",
    }
    for name, text in sources.items():
        workspace.write(code / name, text)
    (code / "tools/say").chmod(0o755)
    workspace.write(code / "unused.py", "")
    workspace.job(config=f'files = ["{code}/word.txt", "{code}/tools"]', files=["x\n", "y\n"])
    job = ["job.toml", "--set", f"job.script={code}/job.py", *cluster.setting]

    workspace.run(*job)
    assert workspace.lines() == [f"early late plugin plugin file tool {code}/job.py"] * 2
    assert "Nothing to do" in workspace.run(*job, "--resume").stderr
    for name in sources:
        with open(code / name, "a") as file:
            file.write("\nprint(end='')\n")
    stale = workspace.run(*job, "--resume", expect=2).stderr
    assert f"and {len(sources) - 3} more" in stale and str(code) in stale


def test_a_commands_script_and_renamed_files_are_shipped(workspace, cluster):
    workspace.job()
    workspace.write(cluster.private / "tag.sh", '#!/bin/sh\nsed "s/^/$(cat label) /"\n')
    workspace.write(cluster.private / "tag.txt", "seen")
    config = f"""
    [job]
    mapper = "tag.sh"
    files = ["tag.txt#label"]
    input = "{workspace.path}/in"
    output = "{workspace.path}/out"
    """
    workspace.run(workspace.write(cluster.private / "tag.toml", config), *cluster.setting)
    assert [line.strip() for line in workspace.lines()] == ["seen a b", "seen b c"]


@needs_hiding
def test_an_mrjob_runs_from_where_workers_see_it_and_is_refused_elsewhere(workspace, cluster):
    pytest.importorskip("mrjob.job")
    script = """
    from mrjob.job import MRJob

    class Lines(MRJob):
        def mapper(self, _, line):
            yield "lines", 1

        def reducer(self, key, counts):
            yield key, sum(counts)

    if __name__ == "__main__":
        Lines.run()
    """
    workspace.job(script)
    hidden = ["--set", f"job.script={workspace.write(cluster.private / 'lines.py', script)}"]
    refused = workspace.run("job.toml", *hidden, *cluster.setting, expect=2)
    assert f"{cluster.private}/lines.py cannot be read" in refused.stderr
    workspace.run("job.toml", *cluster.setting)
    assert workspace.lines() == ['"lines"\t2']


def test_a_failure_names_the_masters_script_and_its_log_reaches_the_run_folder(workspace, cluster):
    script = workspace.write(
        cluster.private / "broken.py",
        "def mapper(line):\n    print('saw', line)\n    yield 1 / 0\n",
    )
    workspace.job(files=["x\n"], config="[limits]\nmax_attempts = 1")
    ran = workspace.run("job.toml", "--set", f"job.script={script}", *cluster.setting, expect=1)
    assert f'File "{script}", line 3, in mapper\n    yield 1 / 0' in ran.stderr
    assert [log.read_text() for log in workspace.path.glob(".howdah/*/logs/*")] == ["saw x\n"]


def test_files_left_in_the_working_folder_reach_the_run_folder(workspace, cluster):
    script = """
    import os

    def mapper(line):
        os.mkdir("notes")
        open("notes/empty", "w").close()
        with open("notes/long", "w") as file:
            file.write(line * 1_000_000)
    """
    workspace.job(script, ["x\n"])
    assert "1 task left files" in workspace.run("job.toml", *cluster.setting).stderr
    kept = {path.name: path.read_text() for path in workspace.path.glob(".howdah/*/work/*/notes/*")}
    assert kept == {"empty": "", "long": "x" * 1_000_000}


def test_sets_iterate_as_on_one_machine_whatever_seed_dask_chose(workspace, cluster):
    workspace.job("def mapper(line):\n    yield str(hash('a'))", "abcd")
    local = workspace.start("job.toml", "--output", "local")
    workspace.run("job.toml", *cluster.setting)
    local.finish(0)
    assert workspace.lines() == workspace.lines("local")


@needs_hiding
@pytest.mark.parametrize("option", ["--input", "--output"])
def test_a_path_that_a_worker_cannot_see_is_named_before_any_task(workspace, cluster, option):
    workspace.job()
    hidden = cluster.private / "data"
    if option == "--input":
        workspace.write(hidden, "a\n")
    ran = workspace.run("job.toml", option, hidden, *cluster.setting, expect=2)
    assert any(worker.address in ran.stderr for worker in cluster.workers)
    assert f"{cluster.private}/{'data' if option == '--input' else '.data.howdah'}" in ran.stderr
    assert not workspace.events(actor="Task")


def test_an_import_that_one_worker_lacks_is_named_before_any_task(workspace, cluster):
    library = workspace.write("site-packages/rare.py", "").parent
    has_it, lacks_it = (worker.address for worker in cluster.workers)
    cluster.client.run(exec, f"import sys; sys.path.append({str(library)!r})", workers=[has_it])
    workspace.job("import rare\n" + WORDCOUNT)
    ran = workspace.run("job.toml", *cluster.setting, expect=2)
    assert lacks_it in ran.stderr and "No module named 'rare'" in ran.stderr
    assert has_it not in ran.stderr and not workspace.events(actor="Task")


@pytest.mark.parametrize(
    ("module", "name", "value", "complaint"),
    [
        ("howdah", "__version__", "'0.0.1'", "has Howdah 0.0.1"),
        ("sys", "version_info", "(3, 10, 0, 'final', 0)", "runs Python 3.10"),
        ("sys", "path", "[broken, *m.path]", "cannot start a node"),
    ],
)
def test_a_worker_with_another_version_or_a_broken_library_is_named(
    workspace, cluster, module, name, value, complaint
):
    odd = cluster.workers[1].address
    broken = str(workspace.write("site-packages/pyarrow.py", "raise ImportError").parent)
    change = f"import {module} as m; m.real = m.{name}; m.{name} = {value}"
    workspace.job()
    cluster.client.run(exec, change, {"broken": broken}, workers=[odd])
    try:
        ran = workspace.run("job.toml", *cluster.setting, expect=2)
    finally:
        cluster.client.run(exec, f"import {module} as m; m.{name} = m.real", {}, workers=[odd])
    assert f"{odd} {complaint}" in ran.stderr


def test_two_jobs_share_the_cluster_and_each_serves_only_its_own_files(workspace, cluster):
    gated_job(workspace, "shuffle")
    jobs = [workspace.start("job.toml", "--output", name, *cluster.setting) for name in "xy"]
    wait_for(lambda: len({p.name.split("_")[1] for p in workspace.path.glob("reached-sh*")}) == 2)
    worker = cluster.workers[0]
    tenants = "{key: t.folder.scratch for key, t in __import__('sys').modules[m]._hosted.items()}"
    found = cluster.client.run(
        eval, tenants, {"m": "howdah.cluster.dask.host"}, workers=[worker.address]
    )
    ((run, node), own), (_, others) = found[worker.address].items()

    def shuffle_file(folder):
        return next(f"{folder}/{p.name}" for p in worker.files() if str(p.parent).endswith(folder))

    async def read(path):
        async with rpc(worker.address) as remote:
            return await remote.howdah_read(
                run=run, node=node, path=os.fsencode(path), offset=0, size=4
            )

    assert len(cluster.client.sync(read, shuffle_file(own))["data"]) == 4
    roundabout = f"{own}/{os.path.relpath(shuffle_file(others), own)}"
    for path in (shuffle_file(others), roundabout, workspace.path / "job.py"):
        assert cluster.client.sync(read, path) == {
            "error": "it is not one of this job's shuffle files"
        }
    (workspace.path / "shuffle").unlink()
    for job in jobs:
        job.finish(0)
    assert workspace.lines("x") == workspace.lines("y") == COUNTS


def test_explain_counts_the_time_to_reach_the_cluster_as_the_summary_does(workspace, cluster):
    workspace.job()
    seconds = workspace.run("job.toml", "--json", *cluster.setting).json["seconds"]
    told = workspace.run("explain").stdout
    assert "reaching the cluster" in told and "resume" not in told
    first, *_, last = workspace.events()
    assert last["time"] - first["time"] == pytest.approx(seconds, rel=0.05)


def test_workers_on_one_machine_do_not_count_it_twice(workspace, cluster):
    workspace.job()
    workspace.run("job.toml", *cluster.setting)
    nodes = workspace.events(event="NodeStarted")
    assert {node["id"] for node in nodes} == {worker.address for worker in cluster.workers}
    assert sum(node["cores"] for node in nodes) <= max(2, len(os.sched_getaffinity(0)))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert sum(node["memory"] for node in nodes) <= memory


def test_a_killed_master_leaves_nothing_and_resume_finishes_the_job(workspace, cluster):
    gated_job(workspace, "maps")
    job = workspace.start("job.toml", *cluster.setting)
    wait_at_gate(workspace, "maps", 2)
    assert cluster.traces()
    job.kill()
    job.finish()
    wait_for(lambda: not cluster.traces())
    (workspace.path / "maps").unlink()
    ran = workspace.run("job.toml", "--resume", "--json", *cluster.setting)
    assert workspace.lines() == COUNTS and ran.counter("MAP_INPUT_RECORDS") == 7


def test_run_takes_a_client_and_ships_the_callers_modules(workspace, cluster):
    workspace.job()
    workspace.write(cluster.private / "words.py", WORDCOUNT)
    caller = f"""
    import sys
    sys.path[:0] = [{str(ROOT)!r}, {str(cluster.private)!r}]
    import distributed, howdah, words

    job = {{"mapper": words.mapper, "reducer": words.reducer, "input": "in", "output": "out"}}
    with distributed.Client({cluster.address!r}) as client:
        howdah.run({{"job": job, "cluster": {{"dask": client}}}})
    """
    workspace.run(workspace.write("caller.py", caller), command=[sys.executable])
    assert workspace.lines() == ["a\t1", "b\t2", "c\t1"]
    assert workspace.events(event="NodeStarted", id=cluster.workers[0].address)


def test_a_datasets_workers_last_from_stage_to_stage_and_get_its_large_array(workspace, cluster):
    caller = f"""
    import os, sys
    sys.path[:0] = [{str(ROOT)!r}]
    import distributed, howdah, numpy

    array = numpy.arange(1 << 18)

    def look(n):
        [line] = [line for line in open("/proc/self/maps") if "/values-" in line][-1:]
        return int(array[n]), os.getpid(), line.split()[-1]

    first = howdah.items(range(12)).map(look, records_per_task=1).sort()
    with distributed.Client({cluster.address!r}) as client:
        both = first.map(lambda row: (*row, os.getpid())).collect(client=client)
    numbers, earlier, files, later = zip(*both)
    assert numbers == tuple(range(12)) and set(earlier) & set(later)
    assert len(set(files)) <= 2 and all("/files/" in path for path in files), files
    """
    workspace.run(workspace.write("caller.py", caller), command=[sys.executable])


def test_a_workers_address_is_not_taken_for_the_schedulers(workspace, cluster):
    workspace.job()
    ran = workspace.run("job.toml", "--set", f"cluster.dask={cluster.workers[0].address}", expect=2)
    assert "not a scheduler" in ran.stderr


def test_a_worker_that_cannot_make_its_scratch_folder_is_named(workspace, cluster):
    if not can_hide_folders():
        pytest.skip("Workers need a file system of their own.")
    scratch = cluster.private / "scratch"  # A folder for the master, and a file for the workers.
    workspace.job(config=f"[cluster]\nscratch = '{scratch}'")
    cluster.client.run(os.mknod, str(scratch))
    ran = workspace.run("job.toml", *cluster.setting, expect=2)
    assert "cannot host a node" in ran.stderr and str(scratch) in ran.stderr


def test_a_node_whose_process_cannot_start_leaves_no_folder(cluster):
    too_long = {"VARIABLE": "x" * (4 << 20)}
    request = NodeRequest(run="r", node="n", entry="", env=too_long, parent_folder=b"", timeout_s=1)
    answers = cluster.client.run(start_node, msgspec.msgpack.encode(request))
    assert all("too long" in answer for answer in answers.values())
    assert not cluster.traces()


def test_what_other_dask_tasks_print_stays_out_of_the_jobs_output(workspace, cluster):
    gated_job(workspace, "maps")
    job = workspace.start("job.toml", "--json", *cluster.setting)
    wait_at_gate(workspace, "maps", 1)
    cluster.client.log_event("print", {"args": ["from another user"]})
    (workspace.path / "maps").unlink()
    assert "from another user" not in job.finish(0).stdout
