"""Runs one command. Its three pipes are served by one loop that never blocks on any of them."""

import errno
import fcntl
import os
import select
import shlex
import signal
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from howdah.graph.errors import HowdahError
from howdah.hadoop.reporter import OWN_GROUP, Reporter
from howdah.hadoop.settings import FORGIVE_UNREAD
from howdah.runtime import linux
from howdah.runtime.ulimits import limit_behind
from howdah.worker.task import task

Bytes = Any  # Anything with the buffer protocol, whose items are bytes.

_PIPE_BYTES = 256 << 10
_UNREAD_BYTES = 128 << 10  # Hadoop's buffer lets a command leave this much input unread.
_TICK_S = 0.05
_NAP_S = 0.002
_QUIET_S = 2.0  # How long a silent background child may hold the pipes after the command's exit.
_LINGER_S = 10.0  # How long a background child that keeps printing may hold them.
_SHELL_WORDS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>&1"})


class CommandProcess(NamedTuple):
    role: str
    words: list[str]  # As the user gave them.
    argv: list[str]
    environment: Mapping[str, str]
    source: str  # What its input is, for an error.
    good_statuses: Container[int]
    forgives_unread: bool

    def error(self, problem: str, *more: str) -> HowdahError:
        shown = shlex.join(self.words)
        shown = shown if len(shown) <= 300 else f"{shown[:300]}..."
        lines = [f"The {self.role} `{shown}` {problem}", f"Its input was {self.source}", *more]
        return HowdahError("\n".join(filter(None, lines)))


def run_command(
    command: CommandProcess, feed: Iterable[Bytes], reporter: Reporter, moved: Callable[[], None]
) -> Iterator[bytes]:
    """Yields the command's stdout as it comes. Raises HowdahError at the end if it failed."""
    with ExitStack() as cleanup:
        stdin = _Stdin(feed, cleanup)
        try:
            process = subprocess.Popen(
                command.argv,
                env=command.environment,
                stdin=stdin.theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
            )
        except OSError as error:
            raise command.error(
                f"could not be started: {error.strerror}.", limit_behind(error)
            ) from None
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        yield from _pump(command, process, stdin, reporter, moved)
        reporter.close()
        if process.returncode not in command.good_statuses:
            raise _failure(command, process.returncode, reporter.tail())
        unread = stdin.drain(moved)
    if unread > _UNREAD_BYTES and not command.forgives_unread:
        raise command.error(
            f"exited with status {process.returncode}, leaving {unread:,} bytes of input unread.",
            f"If it means to, as `head` does, set the property {FORGIVE_UNREAD}=0.",
            _stderr(reporter.tail()),
        )
    if unread:
        task.count("UNREAD_INPUT_BYTES", unread, OWN_GROUP)


class _Stdin:
    """A command's stdin. We hold both ends, so no write fails and unread input can be measured."""

    def __init__(self, feed: Iterable[Bytes], cleanup: ExitStack) -> None:
        self._feed = filter(len, feed)
        self._pending = memoryview(b"")
        self.theirs, self.ours = os.pipe()
        cleanup.callback(os.close, self.theirs)
        self._file = cleanup.enter_context(open(self.ours, "wb", buffering=0))  # noqa: SIM115
        os.set_blocking(self.ours, False)
        self.capacity = linux.widen_pipe(self.ours, _PIPE_BYTES)

    def write(self) -> int | None:
        """Returns how much the pipe took, or None once all is written and the pipe is closed."""
        self._pending = self._pending or memoryview(next(self._feed, b""))
        if not self._pending:
            self._file.close()
            return None
        written = self._file.write(self._pending) or 0
        self._pending = self._pending[written:]
        return written

    def in_pipe(self) -> int:
        return int.from_bytes(fcntl.ioctl(self.theirs, termios.FIONREAD, bytes(4)), sys.byteorder)

    def drain(self, moved: Callable[[], None]) -> int:
        """Returns how many bytes are unread. Exhausts the feed, which counts and checks records."""
        unread = self.in_pipe() + len(self._pending)
        for data in self._feed:
            unread += len(data)
            moved()
        return unread


def _pump(
    command: CommandProcess,
    process: "subprocess.Popen[bytes]",
    stdin: _Stdin,
    reporter: Reporter,
    moved: Callable[[], None],
) -> Iterator[bytes]:
    assert process.stdout and process.stderr
    stdout, stderr = process.stdout.fileno(), process.stderr.fileno()
    widths = (linux.widen_pipe(pipe, _PIPE_BYTES) for pipe in (stdout, stderr))
    trickle = min(stdin.capacity, *widths) // 4
    outputs, poller = {stdout, stderr}, select.poll()
    poller.register(stdin.ours, select.POLLOUT)
    for pipe in outputs:
        poller.register(pipe, select.POLLIN)
    exited_at = printed_at = 0.0
    in_pipe = 0
    while process.poll() is None or outputs:
        now = time.monotonic()
        if process.returncode is not None:
            exited_at = exited_at or now
        ready = poller.poll(1000 * (_TICK_S if outputs else _NAP_S))
        traffic, printed = 0, False
        for pipe, _ in ready:
            if pipe in outputs:
                data = os.read(pipe, _PIPE_BYTES)
                size = len(data) or None
                if pipe == stderr:
                    reporter.take(data)
                elif data:
                    printed = True
                    yield data
            else:
                size = stdin.write()
            if size is None:
                poller.unregister(pipe)
                outputs.discard(pipe)
            traffic += trickle if size is None else size
        if ready or in_pipe != (in_pipe := stdin.in_pipe()):
            moved()
        if exited_at and outputs:
            # One read has emptied each pipe of what the command wrote. The rest is a child's.
            if process.returncode not in command.good_statuses:
                return
            if not printed_at:
                exited_at = printed_at = time.monotonic()
            elif printed and now - exited_at > _LINGER_S:
                raise command.error(
                    f"exited, but a background process of its own was still printing {_LINGER_S:g} "
                    "seconds later. Wait for that process, or redirect its output."
                )
            elif printed:
                printed_at = time.monotonic()
            elif now - printed_at > _QUIET_S:
                task.count("ABANDONED_BACKGROUND_PROCESSES", 1, OWN_GROUP)
                return
        if 0 < traffic < trickle:
            time.sleep(_NAP_S)  # Batches small writes, since each wake-up costs more than they do.


def _failure(command: CommandProcess, status: int, tail: str) -> HowdahError:
    problem, advice = f"exited with status {status}.", ""
    if status < 0:
        name = next((each.name for each in signal.Signals if each == -status), str(-status))
        problem = f"was killed by signal {name} ({signal.strsignal(-status)})."
        if status == -signal.SIGXFSZ:
            advice = limit_behind(OSError(errno.EFBIG, name))
    elif operators := _SHELL_WORDS.intersection(command.words):
        advice = f"No shell runs it, so {min(operators)} is a plain word. Write: bash -c '...'"
    elif status == 1 and not tail and command.words[0].endswith("grep"):
        advice = "grep does so when no line matches: set stream.non.zero.exit.is.failure=false."
    return command.error(problem, advice, _stderr(tail))


def _stderr(tail: str) -> str:
    return tail and f"The end of its stderr:\n{tail}"
