"""The messages of a run: those about each task, and the load on each actor's mailbox."""

from collections import defaultdict

from msgspec import Struct, field

from howdah.graph.ids import number_of, task_of
from howdah.tools.events import Event
from howdah.tools.inspection.history import RunHistory
from howdah.tools.inspection.log import Log

MAILBOX_BINS = 120
WHOLE_TASK = -1
_REPEATED = frozenset(
    {Event.STATUS_UPDATE, Event.ATTEMPT_PROGRESSED, Event.SEND_MAP_OUTPUTS, Event.TELL_CONTAINER}
)
_SENDERS_KEPT = 100_000  # Lines. Only a timer's cause lies further back in the log than this.


class _Handled(Struct, gc=False, kw_only=True):
    time: float
    actor: str
    event: str
    id: str = ""
    before: str = field(default="", name="from")
    to: str = ""
    seq: str = ""
    cause: str = ""
    wait_us: int = 0
    depth: int = 0
    task: str = ""
    attempt: str = ""
    container: str = ""
    attempt_from: str = ""
    attempt_to: str = ""


class MailboxTraffic(Struct):
    messages: int = 0
    total_wait_us: int = 0
    # The most in each stretch of the job's time; -1 where nothing was handled.
    waits_us: list[int] = field(default_factory=lambda: [-1] * MAILBOX_BINS)
    depths: list[int] = field(default_factory=lambda: [0] * MAILBOX_BINS)


class Traffic:
    def __init__(self, log: Log, history: RunHistory) -> None:
        self.mailboxes: defaultdict[str, MailboxTraffic] = defaultdict(MailboxTraffic)
        # A shape is a message's sender, recipient and event, with the states that it changed.
        self.shapes: dict[tuple[str, ...], int] = {}
        # By task, four numbers a message, to compress well: the milliseconds since the one
        # before, its shape, its attempt's number, and how often it was repeated.
        self.messages: defaultdict[str, list[int]] = defaultdict(list)
        self._last_ms: dict[str, int] = {}
        self._repeats: dict[tuple[str, int], int] = {}  # Each repeat count's index in `messages`.
        self._owners = {each: (task_of(each), number_of(each)) for each in history.attempts}
        self._read(log, MAILBOX_BINS / (history.end or 1))

    def _read(self, log: Log, bins_per_s: float) -> None:
        senders: dict[str, str] = {}
        older: dict[str, str] = {}
        for line in log.read(_Handled):
            now = line.time - log.origin
            mailbox = self.mailboxes[line.actor]
            mailbox.messages += 1
            mailbox.total_wait_us += line.wait_us
            if 0 <= (index := int(now * bins_per_s)) < MAILBOX_BINS:
                if line.wait_us > mailbox.waits_us[index]:
                    mailbox.waits_us[index] = line.wait_us
                if line.depth > mailbox.depths[index]:
                    mailbox.depths[index] = line.depth
            recipient = senders[line.seq] = (
                line.actor if line.actor in ("Job", "Task") else line.id or line.actor
            )
            if len(senders) > _SENDERS_KEPT:
                older, senders = senders, {}
            about = line.attempt or line.container
            if about or line.task or line.actor == "Task":
                sender = senders.get(line.cause) or older.get(line.cause, "")
                self._file(line, about, round(now * 1000), sender, recipient)

    def _file(self, line: _Handled, about: str, now_ms: int, sender: str, recipient: str) -> None:
        task, number = self._owners.get(about) or (line.task or line.id, WHOLE_TASK)
        states = line.before, line.to, line.attempt_from, line.attempt_to
        shape = self.shapes.setdefault((sender, recipient, line.event, *states), len(self.shapes))
        numbers = self.messages[task]
        if line.event in _REPEATED:
            place = self._repeats.setdefault((about, shape), len(numbers) + 3)
            if place < len(numbers):
                numbers[place] += 1
                return
        numbers += now_ms - self._last_ms.get(task, 0), shape, number, 1
        self._last_ms[task] = now_ms
