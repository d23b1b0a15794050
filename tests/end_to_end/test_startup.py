"""Every job waits for these imports, so each library that joins them slows every job."""

import subprocess
import sys
from importlib.metadata import version

import pytest

NEVER = {"botocore", "dask", "distributed", "mrjob", "obstore", "pandas", "plotly", "rich"}
LIBRARIES = {"isal", "loguru", "msgspec", "numpy", "psutil", "pyarrow", "pykka"}
UNNEEDED = {"howdah.api.datasets", "howdah.hadoop", "howdah.tools.stress"}
ARROW_FORMATS = {"pyarrow.csv", "pyarrow.dataset", "pyarrow.fs", "pyarrow.json", "pyarrow.parquet"}


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        # Before the node is spawned, and before it forks its fork server.
        ("cli.main cli.job", LIBRARIES | {"argparse", "inspect", "howdah.graph.stage"}),
        ("cluster.node cluster.process.container", LIBRARIES - {"msgspec"} | {"logging"}),
        # The fork server, and the master beside it.
        ("attempt.entry", ARROW_FORMATS | {"asyncio", "numpy.random", "ssl", "howdah.actors"}),
        ("attempt.entry", {"pyarrow.compute", "howdah.formats.csv.reader"}),
        ("cli.summary master.master", {"isal", "numpy", "pyarrow", "howdah.attempt"}),
    ],
)
def test_the_way_to_the_first_task_imports_only_what_it_needs(modules, absent):
    if version("numpy").startswith("1."):  # It imports this itself.
        absent = absent - {"numpy.random"}
    imports = ", ".join(f"howdah.{module}" for module in modules.split())
    command = [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert loaded & (NEVER | UNNEEDED | absent) == set()


TELLS_WHAT_IS_LOADED = """
import sys
inherited = "pyarrow.compute" in sys.modules

def mapper(line):
    for number in range(600):
        yield (line, number), (number, line)
    if line == "import":
        import pyarrow.compute
    yield ("loaded", 0), (inherited, "pyarrow.compute" in sys.modules)

def combiner(key, values):
    yield from ((key, value) for value in values)

def reducer(key, values):
    if key[0] == "loaded":
        yield str([*values, "pyarrow.compute" in sys.modules])
"""


@pytest.mark.parametrize(
    ("first", "seen"),
    [
        ("plain", [(False, False), (False, False), False]),
        ("import", [(False, True), (True, True), True]),
    ],
)
def test_the_fork_server_loads_a_slow_module_once_an_attempt_needs_it(workspace, first, seen):
    workspace.job(TELLS_WHAT_IS_LOADED, [first, "plain"], "reducers = 1\n[cluster]\ncores = 1")
    workspace.run("job.toml")
    assert workspace.lines() == [str(seen)]


def test_no_neighbour_of_the_script_stands_in_for_a_module_that_is_loaded_late(workspace):
    code = """if True:
        import os, sys
        from howdah.attempt.entry import ON_DEMAND
        def held(): return [os.listdir(f"/proc/self/{kind}") for kind in ("task", "fd")]
        before, threads_and_files = set(sys.modules), held()
        list(map(__import__, ON_DEMAND))
        assert held() == threads_and_files
        print(*(n for n in set(sys.modules) - before if n[0] != "_" and "." not in n))
    """
    late = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    for name in late:
        workspace.write(f"{name}.py", "raise RuntimeError('not the standard module')")
    script = f"import {', '.join(late)}\ndef mapper(row):\n    yield row"
    workspace.job(script, ["a\n1\n"], 'format = "csv"\noutput_format = "parquet"')
    workspace.run("job.toml")
