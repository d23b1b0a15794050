"""The process of one stress run: the real master, with the faults watching its log.

It reads a pickled request on stdin, and prints a JSON line for each fault that lands and one for
its report.
"""

import json
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from socket import socket
from typing import TYPE_CHECKING

from howdah.graph.intent import Intent
from howdah.master.interrupts import on_interrupt, raise_once
from howdah.master.nodes import NodeLauncher
from howdah.runtime import process_tree
from howdah.tools.events import Event

if TYPE_CHECKING:
    from howdah.runtime.messages import Facts
    from howdah.tools.stress.fault_context import StressFault


class _RecordingLauncher(NodeLauncher):
    def __init__(self) -> None:
        super().__init__()
        self.pids: list[int] = []  # Nodes are numbered in the order of their start.

    def spawn(self) -> tuple[int, socket]:
        pid, queue = super().spawn()
        self.pids.append(pid)
        return pid, queue


class _FaultInjector:
    """A Watcher, which the master shows each log line before it acts on it."""

    def __init__(self, faults: "Sequence[StressFault]", node_pids: list[int], scratch: str) -> None:
        from howdah.tools.stress.fault_context import FaultContext
        from howdah.tools.stress.faults import FAULT_SCRIPTS

        def announce(fault: "StressFault", description: str) -> None:
            _tell(landed=faults.index(fault), description=description)

        self._lock = threading.Lock()  # Lines come from several threads.
        self._context = FaultContext(self.see, node_pids, scratch, announce)
        self._scripts = [FAULT_SCRIPTS[fault.kind](self._context, fault) for fault in faults]
        for script in self._scripts:
            next(script)

    def see(self, line: "Facts") -> None:
        with self._lock:
            if line["event"] == Event.CONTAINER_ASSIGNED:
                self._context.nodes[line["attempt"]] = line["node"]
            for script in list(self._scripts):
                try:
                    script.send(line)
                except StopIteration:
                    self._scripts.remove(script)

    def note(self, text: str) -> None:
        pass

    def tick(self) -> None:
        pass


def main() -> None:
    process_tree.on_parent_death(signal.SIGKILL)
    if os.getppid() != int(sys.argv[1]):
        return
    on_interrupt(raise_once)
    with closing(_RecordingLauncher()) as launcher:
        from howdah.commit import runs
        from howdah.master.master import run_job
        from howdah.master.preparation import Options

        spec, resume, incremental, faults = pickle.load(sys.stdin.buffer)
        injector = _FaultInjector(faults, launcher.pids, spec.cluster.scratch or runs.home())
        options = Options(Intent(resume=resume, incremental=incremental))
        report = run_job(spec, options, launcher, injector)
    _tell(report=report.as_json())
    os._exit(report.exit_status)


def _tell(**news: object) -> None:
    print(json.dumps(news), flush=True)
