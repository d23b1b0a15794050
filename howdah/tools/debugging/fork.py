"""Runs a local task through the real entry point, in a process of its own."""

import faulthandler
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn, TypeVar

import msgspec

from howdah.actors.diagnosis import describe_death
from howdah.attempt import entry
from howdah.graph.errors import HowdahError
from howdah.graph.protocol import Failed, Outcome
from howdah.runtime import process_tree
from howdah.runtime.temporary import temporary_folder
from howdah.tools.debugging.local_task import LocalTask, LocalUmbilical
from howdah.worker.context import TaskContext

Observer = Callable[[LocalUmbilical, TaskContext], AbstractContextManager[object]]
Answer = TypeVar("Answer")


class Fork:
    """One attempt's process. It prints to the file `log`, unless it has an observer."""

    def __init__(self, task: LocalTask, folder: str, observer: Observer | None = None) -> None:
        self.task = task
        self._result = Path(folder, f"{task.assignment.attempt}.result")
        self.log = self._result.with_suffix(".log")
        self._result.unlink(missing_ok=True)
        sys.stdout.flush()
        self._pid = os.fork()
        if not self._pid:
            self._run_child(LocalUmbilical(task, folder), observer)

    def outcome(self) -> Outcome:
        """Waits for the process to end."""
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if self._result.exists():
            outcome: Outcome = msgspec.msgpack.decode(self._result.read_bytes(), type=Outcome)
            return outcome
        return Failed(message=describe_death(status))

    def _run_child(self, umbilical: LocalUmbilical, observer: Observer | None) -> NoReturn:
        try:
            process_tree.on_parent_death(signal.SIGKILL)
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            faulthandler.enable(all_threads=False)
            if not observer:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                os.dup2(log, 1)
                os.dup2(log, 2)
            pid = os.getpid()
            result, _ = entry.run(
                umbilical,
                observer=lambda a: observer(umbilical, a) if observer else nullcontext(),
                recheck=True,
            )
            if os.getpid() == pid:  # A fork made by the user's code must not report.
                self._result.write_bytes(result)
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(Exception):
                sys.stdout.flush()
            os._exit(1)  # The status matters only if there is no result.


def in_fork(call: Callable[[], Answer]) -> Answer:
    """Makes a call in a child. Once a process has used a bucket, obstore fails in its forks."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if not (pid := os.fork()):
        try:
            with open(writer, "wb") as pipe:
                try:
                    pickle.dump((call(), None), pipe)
                except (HowdahError, OSError, SystemExit) as error:
                    pickle.dump((None, error), pipe)
                except Exception:
                    traceback.print_exc()
            sys.stdout.flush()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    os.waitpid(pid, 0)
    answer: Answer
    answer, failure = pickle.loads(data)
    if failure:
        raise failure
    return answer


@contextmanager
def folder_for_forks(parent: str | None = None) -> Iterator[str]:
    """A temporary folder. Every process started meanwhile is killed before it is removed."""
    earlier = set(process_tree.children(os.getpid()))
    process_tree.adopt_orphans()
    with temporary_folder(parent) as folder:
        os.mkdir(f"{folder}/scratch")
        try:
            yield folder
        finally:
            process_tree.kill_children(spare=earlier.__contains__)
