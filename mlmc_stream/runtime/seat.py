"""One place in the pool: its tasks, and the workers that fill it one after another."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from mlmc_stream.core.errors import Error
from mlmc_stream.runtime import reserve, wire
from mlmc_stream.runtime.keeper import Ending
from mlmc_stream.runtime.link import Link
from mlmc_stream.runtime.parcels import Parcel
from mlmc_stream.runtime.process import Process

ABANDONED_SECONDS = 1.0
"""How long a cancelled task may keep its worker."""
CRASHES, TIMEOUTS = 3, 2
"""How often one batch may kill its worker, or pass its timeout."""
_FAILED_STARTS = 3
_UNEXPLAINED_DEATHS = 10


@dataclass(eq=False)
class Task:
    """Its `reply` is the worker's message, or the last `Ending` if it keeps ending workers."""

    number: int
    parcels: list[Parcel]
    frame: bytes
    reply: "asyncio.Future[wire.Message]"
    seat: "Seat | None" = None
    """Where it was last sent."""
    pinned: bool = False
    deaths: "Counter[tuple[int, bool] | None]" = field(default_factory=Counter)

    def fail(self, reason: str) -> None:
        if not self.reply.done():
            self.reply.set_exception(Error(reason))

    def survive(self, ending: Ending) -> None:
        """Count the death of a worker on which this task was first in line."""
        if ending.task == self.number:
            cause, limit = (
                (ending.batch, ending.timed_out),
                TIMEOUTS if ending.timed_out else CRASHES,
            )
        else:
            cause, limit = None, _UNEXPLAINED_DEATHS
        self.deaths[cause] += 1
        if self.deaths[cause] < limit or self.reply.done():
            return
        if cause is None:
            self.fail(f"Worker processes keep dying ({ending.cause}) before they begin a task.")
        else:
            self.reply.set_result(ending)


class Seat:
    """Returns tasks to `waiting` when its worker ends. Calls `on_change` when it may have room."""

    def __init__(self, waiting: deque[Task], on_change: Callable[[], None]) -> None:
        self.link: Link | None = None
        self.ready = False
        self.restarts = 0
        self.sent: deque[Task] = deque()
        self.pinned: deque[Task] = deque()
        """Tasks for this seat alone that wait for its worker to be ready."""
        self.closing = False
        self._waiting, self._on_change = waiting, on_change
        self._held: set[int] = set()
        self._failed_starts = 0
        self._dismissed = self._untried_spare = False
        self._abandoned: asyncio.TimerHandle | None = None

    def fill(self) -> None:
        spare = reserve.take()
        try:
            self.link = Link(spare or Process(), self._receive, self._replace)
        except (OSError, RuntimeError) as error:  # No descriptors or threads are left.
            self._give_up(repr(error))
            return
        self._dismissed, self._untried_spare = False, spare is not None
        self.link.send(wire.encode(wire.HELLO))

    def send(self, task: Task) -> None:
        assert self.link is not None
        for parcel in task.parcels:
            if parcel.key not in self._held:
                self._held.add(parcel.key)
                self.link.send(parcel.frame)
        self.link.send(task.frame)
        self.sent.append(task)
        task.seat = self

    def drop(self, key: int) -> None:
        if self.link is not None and key in self._held:
            self._held.remove(key)
            self.link.send(wire.encode(wire.DROP, key))

    def watch_abandoned(self) -> None:
        """Start the clock if the running task has been cancelled."""
        if self._abandoned is None and self.sent and self.sent[0].reply.cancelled():
            self._abandoned = asyncio.get_running_loop().call_later(ABANDONED_SECONDS, self.dismiss)

    def dismiss(self) -> None:
        """End the worker through no fault of its own."""
        if self.link is not None:
            self.ready, self._dismissed = False, True
            self.link.process.end()

    def release(self) -> None:
        """Put the worker in reserve if it is idle."""
        link = self.link
        if link is None or self.sent or self._dismissed or link.unsent:
            return
        link.send(wire.encode(wire.REST, reserve.IDLE_SECONDS))
        if link.unsent:
            self.dismiss()
            return
        link.detach()
        self.link, self.ready = None, False
        reserve.give(link.process)

    def _receive(self, message: wire.Message) -> None:
        assert self.link is not None
        if message[0] == wire.READY:
            self.link.process.pid = message[1]
            self.ready, self._untried_spare, self._failed_starts = not self._dismissed, False, 0
        else:
            task = self.sent.popleft()
            if not task.reply.done():
                task.reply.set_result(message)
            self._stop_clock()
            self.watch_abandoned()
        self._on_change()

    def _stop_clock(self) -> None:
        if self._abandoned is not None:
            self._abandoned.cancel()
            self._abandoned = None

    def _replace(self, ending: Ending) -> None:
        expected = self._dismissed or self._untried_spare
        if not expected:
            self._failed_starts += not self.ready
            if self.sent:
                self.sent[0].survive(ending)
        self.link, self.ready = None, False
        self._held.clear()
        self._stop_clock()
        while self.sent:
            task = self.sent.pop()
            (self.pinned if task.pinned else self._waiting).appendleft(task)
        if self._failed_starts >= _FAILED_STARTS:
            self._give_up(ending.cause)
        elif not self.closing:
            self.restarts += not expected
            self.fill()
        self._on_change()

    def _give_up(self, cause: str) -> None:
        self._failed_starts = 0
        for queue in (self.pinned, self._waiting):
            while queue:
                queue.pop().fail(
                    f"Worker processes cannot start ({cause}): see what they wrote to standard "
                    "error, or pass workers=0 to sample in this process."
                )
