"""`from howdah import task`: what a user's function can ask of, and tell, the running attempt."""

import operator
import os
from contextvars import ContextVar
from typing import Any

from howdah.graph.errors import DataError

MOST_COUNTERS = 1000
_LONGEST_NAME = 200
_RESERVED_GROUPS = ("job", "task")
# Set for each call that runs beside others, which may be on records of other files.
CALL_INPUT_FILE: ContextVar[str | None] = ContextVar("input_file")


class RunningTask:
    """Outside a job, as in a unit test of a mapper, it is there but nobody listens."""

    input_name: str | None
    """The named input or step that the current record is from."""
    params: dict[str, Any]
    """The job's `params`."""
    attempt: int
    """0, and then higher on each retry."""
    output_dir: str
    """Files written here are committed with the output. Give them names that no other task uses."""
    cores: int
    """How many the attempt holds."""
    gpus: list[str]
    """Its devices, as in `CUDA_VISIBLE_DEVICES`."""

    def __init__(self) -> None:
        self.cores, self.gpus = 1, []
        self._begin({}, 0, os.curdir, "task")

    @property
    def id(self) -> str:
        """A name that no other task of the job has, such as `1-m-00003`. Retries keep it."""
        self._id_was_read = True  # The result then holds only for a task with this number.
        return self._id

    @id.setter
    def id(self, name: str) -> None:
        self._id = name

    @property
    def input_file(self) -> str | None:
        """The file that the current record is from; None in a reduce.

        In a dataset, ask in the first verb. In a later stage it is an error.
        """
        if self._has_lost_file:
            raise DataError(
                "`task.input_file` is not known here, since these records are an earlier stage's "
                "results. Ask for it in the first verb after `read`, and put it in the record."
            )
        self._place_was_read = True  # The result then holds only while the input stays there.
        return CALL_INPUT_FILE.get(self._input_file)

    @input_file.setter
    def input_file(self, path: str | None) -> None:
        self._input_file = path

    def __reduce__(self) -> str:
        """A function sent from a notebook must find the attempt's `task`, not a copy."""
        return "task"

    def _begin(self, params: dict[str, Any], attempt: int, output_dir: str, task_id: str) -> None:
        self.input_file = self.input_name = None
        self._has_lost_file = False
        self._id, self._id_was_read, self._place_was_read = task_id, False, False
        self.params = params
        self.attempt = attempt
        self.output_dir = output_dir
        self._has_own_folder = True
        self._counts: dict[tuple[str, str], int] = {}
        self._status = ""
        self._reports = 0

    def count(self, name: str, n: int = 1, group: str = "user") -> None:
        """Adds `n` to a counter. Only the attempt that succeeds counts toward the job's totals."""
        self._reports += 1
        key, counts, n = (group, name), self._counts, operator.index(n)
        if key not in counts:
            self._admit(group, name)
            counts.setdefault(key, 0)
        counts[key] += n  # Python does not switch threads within this statement.
        if not -(2**63) <= counts[key] < 2**63:
            counts[key] -= n
            raise DataError(f"The counter {name!r} does not fit in 64 bits.")

    def status(self, text: str) -> None:
        """Says what the task is doing, and that it is not stuck."""
        self._reports += 1
        self._status = str(text)

    def _admit(self, group: str, name: str) -> None:
        for label in (group, name):
            if not isinstance(label, str):
                raise TypeError(f"a counter's name and group must be str, not {label!r}")
            if len(label) > _LONGEST_NAME:
                raise DataError(
                    f"The counter name {label[:40]!r}... is over {_LONGEST_NAME} characters long."
                )
        if group in _RESERVED_GROUPS:
            raise DataError(f"The counter group {group!r} is Howdah's own. Choose another name.")
        if len(self._counts) >= MOST_COUNTERS:
            raise DataError(
                f"The counter {name!r} is one more than the {MOST_COUNTERS:,} that a task may "
                "have. To count many different things, yield them as keys."
            )


task = RunningTask()
