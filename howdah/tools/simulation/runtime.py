"""A runtime whose clock jumps to the next event, and whose delivery order comes from a seed."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any

from howdah.runtime.actor import Actor, Envelope, Runtime
from howdah.runtime.messages import Address, Facts, Message

_HANDLING_S = 20e-6  # What one event costs the master, whose actors share a core.

Route = tuple[Address | None, Address]  # The sender, if it is an actor, and the recipient.


class Violation(BaseException):
    """A broken promise. It is no Exception, so that the code under test cannot catch it."""

    def __init__(self, promise: str, detail: str) -> None:
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


class VirtualRuntime(Runtime):
    """Runs one master and its nodes. Only messages on the same route keep their order."""

    def __init__(
        self,
        origin: str,
        clock: float,
        random: Random,
        jitter_s: float,
        record: Callable[[Facts], None],
    ) -> None:
        super().__init__(origin)
        self.clock = clock
        self.stopped = False
        # By event name: called just before such an event is handled.
        self.hooks: dict[str, Callable[[Actor, Message], None]] = {}
        self._random, self._jitter_s, self._record = random.random, jitter_s, record
        # Due time, tie-break, and a message in transit with its route or a callback with arguments.
        self._agenda: list[tuple[float, int, Any, Any]] = []
        # What is due, in order: an actor and the message for its turn, or a callback and arguments.
        self._ready: deque[tuple[Any, Any]] = deque()
        self._order = count()
        self._sender: Address | None = None
        self._last_due: dict[Route, float] = {}
        self._held: dict[Actor, list[tuple[Actor, Any]]] = {}

    def now(self) -> float:
        return self.clock

    def transmit(self, envelope: Envelope) -> None:
        route = self._sender, envelope.message.address
        # Most messages are quick, and a few are overtaken by whole conversations.
        due = self.clock + self._jitter_s * self._random() ** 5
        due = self._last_due[route] = max(due, self._last_due.get(route, 0.0))
        heappush(self._agenda, (due, next(self._order), envelope, route))

    def send_from_loop(self, message: Message) -> None:
        """Sends from outside any actor, so that such messages to one recipient keep their order."""
        sender, self._sender = self._sender, None
        self.send(message)
        self._sender = sender

    def schedule_turn(self, actor: Actor, message: object) -> None:
        self._ready.append((actor, message))

    def post_after(self, seconds: float, envelope: Envelope) -> None:
        self.call_after(seconds, self.transmit, envelope)

    def call_after(self, seconds: float, callback: Callable[..., object], *arguments: Any) -> None:
        heappush(self._agenda, (self.clock + seconds, next(self._order), callback, arguments))

    def record(self, line: Facts) -> None:
        self._record(line)

    def crashed(self, actor: Actor, error: BaseException) -> None:
        who = " ".join(actor.address).strip()
        raise Violation("no actor raises", f"{who}: {type(error).__name__}: {error}") from error

    def hold(self, actor: Actor, seconds: float | None) -> None:
        """Gives an actor no turns for a while, or for good."""
        self._held.setdefault(actor, [])
        if seconds is not None:
            self.call_after(seconds, self._release, actor)

    def is_held(self, actor: Actor) -> bool:
        return actor in self._held

    def run(self) -> None:
        agenda, ready = self._agenda, self._ready
        while (agenda or ready) and not self.stopped:
            if not ready or (agenda and agenda[0][0] <= self.clock):
                self._advance()
                continue
            self._sender = None
            subject, detail = ready.popleft()
            if callable(subject):
                subject(*detail)
            else:
                self._give_turn(subject, detail)

    def drain(self, *kinds: str) -> None:
        """Lets these actors finish their conversation, while all else stands still."""
        for actor in list(self._held):
            self._release(actor)
        while self._agenda or self._ready:
            if not self._ready:
                self._advance()
            elif not callable(actor := self._ready.popleft()[0]) and actor.kind in kinds:
                self._sender = actor.address
                actor.take_turn()

    def _advance(self) -> None:
        """Takes the agenda's next entry: a message reaches its mailbox, or a timer falls due."""
        due, _, subject, detail = heappop(self._agenda)
        if due > self.clock:
            self.clock = due
        if type(subject) is not Envelope:
            self._ready.append((subject, detail))
            return
        if self._last_due.get(detail) == due:
            del self._last_due[detail]
        self.post(subject)

    def _give_turn(self, actor: Actor, mail: object) -> None:
        # The other turns are pykka's own: `on_start`, a stop, and those left over after a stop.
        event = mail.message if type(mail) is Envelope and actor.actor_ref.is_alive() else None
        if event and actor not in self._held and (hook := self.hooks.get(type(event).__name__)):
            hook(actor, event)
        if actor in self._held:
            self._held[actor].append((actor, mail))
            return
        self._sender = actor.address
        actor.take_turn()
        if event and actor.kind != "NodeManager":
            self.clock += _HANDLING_S

    def _release(self, actor: Actor) -> None:
        self._ready.extendleft(reversed(self._held.pop(actor, [])))
