"""`howdah simulate`: runs the real actors in virtual time under seeded faults."""

import json
import textwrap
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from typing import Any

from howdah.cli.options import Parser
from howdah.cluster.machine_size import MachineSize
from howdah.config.loading import load_job
from howdah.graph.errors import HowdahError, describe_error
from howdah.graph.spec import JobSpec
from howdah.runtime.units import counted, format_duration, format_size, parse_size
from howdah.tools.simulation.campaign import SeedCampaign, Totals, tune_gc
from howdah.tools.simulation.coverage import all_rows
from howdah.tools.simulation.faults import KINDS
from howdah.tools.simulation.run_folder import RunFolderWriter
from howdah.tools.simulation.shape import BYTES_PER_S, JobShape
from howdah.tools.simulation.shrinking import format_trace, shrink
from howdah.tools.terminal import command, near, say

_DEFAULT_RUNS, _RUNS_MAX = 500, 100_000_000
_ASSUMED_INPUT = 10**9
_FAILURES_SHOWN = 5
_PROGRESS_S = 5.0


def main(arguments: list[str]) -> int:
    try:
        report = _simulate(_parse(arguments))
    except (OSError, HowdahError) as error:
        if "--json" in arguments:
            report = {"ok": False, "runs": 0, "seed": None, "faults": {}, "failures": []}
            print(json.dumps(report | {"error": describe_error(error)}))
        if isinstance(error, HowdahError):
            raise
        raise HowdahError(f"Cannot write the run folder. {describe_error(error)}") from None
    if "--json" in arguments:
        print(json.dumps(report))
    return 0 if report["ok"] else 1


def _parse(arguments: list[str]) -> Namespace:
    parser = Parser(
        "simulate",
        "Runs Howdah's real actors in virtual time under seeded faults, and checks its promises.\n"
        "With a config it uses that cluster and job shape. It runs none of the job's code,\n"
        "and has no faults unless --runs, --seed or --faults is given.",
        "--runs 10000",
        "configs/wordcount.toml --set cluster.nodes=1000 --input-size 1TB",
        more=textwrap.fill(f"kinds of fault: {', '.join(KINDS)}", 90) + "\n\n",
    )
    add = parser.add_argument
    add(
        "config",
        nargs="?",
        metavar="CONFIG.toml",
        help="default: small jobs that each seed makes up",
    )
    add("--runs", type=int, metavar="N", help=f"default: {_DEFAULT_RUNS}, or 1 with a config")
    add("--seed", type=int, metavar="S", help="the first run's (default 0); the next gets S + 1")
    add("--faults", type=_kinds, metavar="KIND,...", help="only these kinds, or `none`")
    add("--input-size", type=_size, metavar="SIZE", help="as if the input were this large")
    add("--speed", type=_size, metavar="SIZE", help="what a task reads in a second; default 20MB")
    parser.add_settings()
    add("--json", action="store_true", help="print the result as one JSON object on stdout")
    parsed = parser.parse_args(arguments)
    if parsed.config and (parsed.runs, parsed.seed, parsed.faults) == (None, None, None):
        parsed.faults = []  # The plain question: what would this job do on that cluster?
    parsed.seed = parsed.seed or 0
    if parsed.runs is None:
        parsed.runs = 1 if parsed.config else _DEFAULT_RUNS
    if not 1 <= parsed.runs <= _RUNS_MAX:
        parser.error(f"--runs must be from 1 to {_RUNS_MAX:,}")
    if not parsed.config and (parsed.set or parsed.input_size or parsed.speed):
        parser.error("--set, --input-size and --speed go with a config")
    return parsed


def _kinds(text: str) -> list[str]:
    kinds = [kind.strip().lower() for kind in text.split(",")]
    for kind in kinds if kinds != ["none"] else ():
        if kind not in KINDS:
            raise ArgumentTypeError(f"`{kind}` is not a kind of fault")
    return [kind for kind in KINDS if kind in kinds]


def _size(text: str) -> int:
    try:
        size = parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not size:
        raise ArgumentTypeError("it must be more than 0")
    return size


def _simulate(parsed: Namespace) -> dict[str, Any]:
    spec = load_job(parsed.config, parsed.set) if parsed.config else None
    shape = _shape(spec, parsed) if spec else None
    campaign = SeedCampaign(shape, list(KINDS) if parsed.faults is None else parsed.faults)
    seeds, totals, run_dir = range(parsed.seed, parsed.seed + parsed.runs), Totals(), None
    tune_gc()
    if spec:
        writer = RunFolderWriter(spec)
        totals, result = campaign.run_one(seeds[0], writer.see)
        writer.close(result)
        seeds, run_dir = seeds[1:], writer.folder.path
        if result.summary and result.summary.error and not result.broken:
            say(f"The simulated job failed. {result.summary.error}")
    said = time.monotonic()
    for batch in campaign.run(seeds, MachineSize().size.cores):
        totals.add(batch)
        if time.monotonic() - said > _PROGRESS_S:
            said = time.monotonic()
            say(f"{totals.runs:,} of {parsed.runs:,} runs, {len(totals.failures):,} failed")
    report = _report(parsed, totals) | (_forecast(shape, totals, run_dir) if shape else {})
    if totals.failures:
        seed, promise, _ = totals.failures[0]
        say(f"Seed {seed}, shrunk:")
        trace = format_trace(shrink(campaign.scenario(seed), promise))
        say("\n".join(f"  {line}" for line in trace))
    say("\n".join(_summary(report, totals, shape)))
    return report


def _shape(spec: JobSpec, parsed: Namespace) -> JobShape:
    from howdah.tools.simulation.configured import has_input, shape_of

    size = parsed.input_size
    if size is None and not has_input(spec):
        size = _ASSUMED_INPUT
        say(f"The input is not here, so {format_size(size)} is assumed. --input-size sets that.")
    return shape_of(spec, size, parsed.speed or BYTES_PER_S)


def _report(parsed: Namespace, totals: Totals) -> dict[str, Any]:
    same = [parsed.config] if parsed.config else []
    same += [word for setting in parsed.set for word in ("--set", setting)]
    if parsed.faults is not None:
        same += ["--faults", ",".join(parsed.faults) or "none"]
    for flag, size in [("--input-size", parsed.input_size), ("--speed", parsed.speed)]:
        same += [flag, str(size)] if size else []
    replay = command("simulate", *same, "--runs", "1", "--seed")
    return {
        "ok": not totals.failures,
        "runs": totals.runs,
        "seed": parsed.seed,
        "faults": dict(sorted(totals.faults.items())),
        "failures": [
            {"seed": seed, "reason": reason, "replay": f"{replay} {seed}"}
            for seed, _, reason in totals.failures
        ],
        "events": totals.events,
        "rows": {"covered": len(totals.rows), "total": len(all_rows())},
        "digest": f"{totals.digest:064x}",
        "cpu_seconds": round(totals.cpu_s, 2),
    }


def _forecast(shape: JobShape, totals: Totals, run_dir: str | None) -> dict[str, Any]:
    cores, placed = sum(node.size.cores for node in shape.nodes), totals.localities.total() or 1
    levels = {"node": "DATA_LOCAL", "rack": "RACK_LOCAL", "other": "OTHER_LOCAL"}
    return {
        "makespan": round(totals.makespan_s / totals.runs, 3),
        "utilisation": round(totals.busy_s / (cores * totals.makespan_s or 1), 4),
        "locality": {k: round(totals.localities[name] / placed, 4) for k, name in levels.items()},
        "location_bytes": totals.location_bytes // totals.runs,
        "run_dir": run_dir,
    }


def _summary(report: dict[str, Any], totals: Totals, shape: JobShape | None) -> Iterator[str]:
    failures, rows = report["failures"], report["rows"]
    verdict = f"{len(failures):,} broke a promise" if failures else "every promise held"
    yield f"{counted(totals.runs, 'simulated run')} from seed {report['seed']}: {verdict}."
    if shape:
        nodes, local = shape.nodes, report["locality"]
        cores = counted(nodes[0].size.cores, "core")
        yield f"  cluster      {counted(len(nodes), 'node')} of {cores}"
        yield f"  job          {shape.describe()}"
        yield (
            f"  makespan     {format_duration(report['makespan'])}"
            f"{' on average' if totals.runs > 1 else ''}, "
            f"if a task reads {format_size(shape.bytes_per_s)} a second"
            f"{', with the faults below (--faults none leaves them out)' if totals.faults else ''}"
        )
        yield f"  utilisation  {report['utilisation']:.0%} of the cores' time"
        yield (
            f"  locality     {local['node']:.0%} of maps on their data's node, "
            f"{local['rack']:.0%} on its rack, {local['other']:.0%} elsewhere"
        )
        sent = format_size(report["location_bytes"])
        yield f"  locations    {sent} from the master, to tell reduces where maps are"
    faults = ", ".join(f"{kind} {n:,}" for kind, n in report["faults"].items())
    yield f"  faults       {faults or 'none'}"
    yield f"  events       {totals.events:,} in {format_duration(totals.cpu_s)} of CPU"
    yield f"  rows         {rows['covered']} of the tables' {rows['total']} taken"
    yield f"  digest       {report['digest']}"
    if shape:
        yield f"  run folder   {near(report['run_dir'])}"
        yield f"To see what happened: {command('explain', near(report['run_dir']))}"
    for failure in failures[:_FAILURES_SHOWN]:
        yield f"Seed {failure['seed']}: {failure['reason']}\n  To replay: {failure['replay']}"
