"""In the attempt's process: stops in pdb where the user's code fails or passes a limit."""

import bdb
import pdb
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType

from howdah.graph.spec import Limits
from howdah.runtime.units import format_size
from howdah.shuffle.fetch import FetchError
from howdah.tools.debugging.local_task import LocalUmbilical
from howdah.tools.terminal import say
from howdah.worker.context import TaskContext
from howdah.worker.failures import ScriptFailed, failure, is_ours

_POLL_S = 0.05
_WAKE_SIGNAL = signal.SIGURG
_FRESH_BYTES = 50 << 20  # A real attempt starts with this much. The rest is the debugger's.


@contextmanager
def stop_in_pdb(
    umbilical: LocalUmbilical, attempt: TaskContext, on_reported: Callable[[], object]
) -> Iterator[None]:
    """Calls `on_reported` once the user has been shown the failure."""
    over = threading.Event()
    signal.signal(_WAKE_SIGNAL, lambda *_: None)
    arguments = umbilical, attempt.job.limits, max(0, _peak() - _FRESH_BYTES), over
    threading.Thread(target=_enforce_limits, args=arguments, daemon=True).start()
    try:
        yield
    except FetchError:
        raise
    except bdb.BdbQuit:  # From the user's own breakpoint().
        on_reported()
        raise
    except BaseException as error:
        over.set()
        say(failure(error, attempt.progress.position(), checking=False).message)
        on_reported()
        cause = error.__cause__ if isinstance(error, ScriptFailed) else None
        if theirs := _from_users_frame((cause or error).__traceback__):
            say("Stopped where it was raised. `p NAME` prints, `up` moves out, `q` quits.")
            pdb.post_mortem(theirs)
        raise
    finally:
        over.set()


def _from_users_frame(entry: TracebackType | None) -> TracebackType | None:
    frames = traceback.extract_tb(entry)
    for frame in frames:
        if entry and not is_ours(frame) and not frame.filename.endswith("contextlib.py"):
            return entry
        entry = entry and entry.tb_next
    return None


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def _enforce_limits(
    umbilical: LocalUmbilical, limits: Limits, inherited: int, over: threading.Event
) -> None:
    """Where a node would kill the attempt, interrupts it instead."""
    main = threading.main_thread().ident
    assert main
    while not over.wait(_POLL_S):
        stack = traceback.walk_stack(sys._current_frames()[main])
        peak = _peak() - inherited
        if any(frame.f_globals.get("__name__") == "bdb" for frame, _ in stack):
            umbilical.posted = time.monotonic()  # Time at the pdb prompt is not a hang.
            continue
        if limits.memory and peak > limits.memory:
            say(f"Interrupting it: it used {format_size(peak)}, over [limits] memory.")
        elif limits.timeout and time.monotonic() - umbilical.posted > limits.timeout:
            say(f"Interrupting it: no progress for {limits.timeout:g} s, the [limits] timeout.")
        else:
            continue
        signal.pthread_kill(main, signal.SIGINT)
        # If SIGINT lands just before a blocking call, Python handles it only once the call ends.
        # A second, harmless signal interrupts that call.
        while not over.wait(_POLL_S):
            signal.pthread_kill(main, _WAKE_SIGNAL)
