"""`howdah runs`: lists runs."""

import json
import time
from typing import Any

from howdah.cli import inspecting
from howdah.cli.options import Parser
from howdah.commit.runs import home
from howdah.runtime.units import format_duration, format_size
from howdah.tools.inspection.catalog import StoredRun, list_runs
from howdah.tools.inspection.cleaning import RunFiles
from howdah.tools.inspection.prose import Table
from howdah.tools.terminal import near, say

_AGES = [(86_400, "d"), (3600, "h"), (60, "min")]


def main(arguments: list[str]) -> int:
    parser = Parser("runs", "Lists runs, the latest last.", "", "--json")
    parser.add_argument("--json", action="store_true", help="one object a line")
    parsed = parser.parse_args(arguments)
    with inspecting.reading():
        found = [_describe(run) for run in list_runs()]
        if not found:
            say(f"There are no runs in {near(home())}.")
        elif parsed.json:
            print("\n".join(map(json.dumps, found)))
        else:
            header = ["RUN", "STATE", "AGE", "TOOK", "SIZE", "JOB", "OUTPUT"]
            inspecting.print_block(Table(list(map(_row, found)), [2, 3, 4], header))
    return 0


def _describe(run: StoredRun) -> dict[str, Any]:
    state, files = run.state(), RunFiles(run)
    return {
        "job_id": run.folder.job_id,
        "state": state,
        "resumable": state != "RUNNING" and files.is_resumable(),
        "started": run.started,
        "seconds": run.summary.get("seconds"),
        "simulated": bool(run.summary.get("simulated")),
        "bytes": files.size(),
        "cache_bytes": files.cache_size(),
        "name": run.spec.name if run.spec else None,
        "output": run.spec.output if run.spec else None,
        "run_dir": run.folder.path,
    }


def _row(run: dict[str, Any]) -> list[str]:
    age_s = max(0.0, time.time() - run["started"])
    size, unit = next((each for each in _AGES if age_s >= each[0]), (1, "s"))
    cache = run["cache_bytes"]
    return [
        run["job_id"],
        ", ".join([run["state"], *(mark for mark in ("resumable", "simulated") if run[mark])]),
        f"{age_s // size:.0f} {unit}",
        "" if run["seconds"] is None else format_duration(run["seconds"]),
        format_size(run["bytes"]) + (f" (cache {format_size(cache)})" if cache else ""),
        run["name"] or "",
        near(run["output"]) if run["output"] else "",
    ]
