"""The executor that evaluates batches in worker processes on this machine."""

import asyncio
import itertools
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self
from weakref import WeakMethod

import anyio

from mlmc_stream.core.batch import Source
from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.courier import Courier, checked
from mlmc_stream.runtime.executor import TASKS_PER_WORKER
from mlmc_stream.runtime.keeper import NO_TASK, Ending
from mlmc_stream.runtime.parcels import Parcel, Parcels
from mlmc_stream.runtime.seat import Seat, Task

MOST_WORKERS = 1024
_SHORTEST_TASK = 0.001
# New data wait for the tasks that are out. Where none can come, longer tasks cost less to handle.
_LONGEST_TASK, _LONGEST_TASK_WITHOUT_UPDATES = 0.01, 0.1
# On leaving, a cancelled task gets this long to finish, so that its worker can be used again.
_FINISH_SECONDS = 0.1
_KILL_SECONDS = 6.0
_CLOSED = "The pool of workers is used outside its `async with`."


class ProcessPool(Courier):
    """Persistent worker processes, replaced when they die. Entering does not wait for them."""

    crumb_seconds = 0.008

    def __init__(self, workers: int, *, takes_updates: bool = True) -> None:
        if os.name != "posix":
            raise InputError("Worker processes need Linux or macOS: pass workers=0 here.")
        if not 1 <= workers <= MOST_WORKERS:
            raise InputError(f"A pool has from 1 to {MOST_WORKERS} workers, not {workers}.")
        self.workers = workers
        self._longest_task = _LONGEST_TASK if takes_updates else _LONGEST_TASK_WITHOUT_UPDATES
        self._open = False
        self._seats: list[Seat] = []
        self._waiting: deque[Task] = deque()
        self._numbers = itertools.count(NO_TASK + 1)

    @property
    def restarts(self) -> int:
        """Workers that died and were replaced."""
        return sum(seat.restarts for seat in self._seats)

    @property
    def pids(self) -> list[int]:
        """The process ids of the workers that are ready."""
        ready = (seat.link.process for seat in self._seats if seat.link and seat.ready)
        return [process.pid for process in ready if process.pid]

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        on_unused = partial(_call_soon, self._loop, WeakMethod(self.drop))
        self._parcels = Parcels(on_unused, is_local=True)
        self._seats = [Seat(self._waiting, self._dispatch) for _ in range(self.workers)]
        self._open = True
        self._fill_seats()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._open = False
        for seat in self._seats:
            seat.closing = True
            for task in (*seat.sent, *seat.pinned):
                task.fail(_CLOSED)
        while self._waiting:
            self._waiting.pop().fail(_CLOSED)
        try:
            await self._vacate(_FINISH_SECONDS)
        finally:
            for seat in self._seats:
                seat.dismiss()
        await self._vacate(_KILL_SECONDS)

    def task_seconds(self, backlog: float) -> float:
        """Long enough to be worth sending, and short enough to share out a round."""
        return min(max(backlog / (2 * self.workers), _SHORTEST_TASK), self._longest_task)

    async def prepare(self, source: Source) -> None:
        """Return once every worker holds the source. Raise InputError if it cannot be sent."""
        checked(await self.load([await self._parcels.of_source(source)]))

    async def load(self, parcels: list[Parcel]) -> wire.Message:
        """Have every worker open the parcels. Gives the reply of one that could not, if any."""
        tasks = [self._task(parcels, []) for _ in self._seats]
        for seat, task in zip(self._seats, tasks, strict=True):
            task.pinned = True
            seat.pinned.append(task)
        try:
            self._fill_seats()
            for task in tasks:
                reply = await task.reply
                if isinstance(reply, Ending) or reply[0] != wire.ANSWER:
                    break
            return reply
        finally:
            for task in tasks:
                _abandon(task)

    async def exchange(
        self, parcels: list[Parcel], batches: Sequence[wire.Message]
    ) -> wire.Message:
        task = self._task(parcels, batches)
        self._waiting.append(task)
        try:
            self._fill_seats()
            return await task.reply
        finally:
            _abandon(task)

    def drop(self, key: int) -> None:
        for seat in self._seats:
            seat.drop(key)

    def _task(self, parcels: list[Parcel], batches: Sequence[wire.Message]) -> Task:
        if not self._open:
            raise Error(_CLOSED)
        number = next(self._numbers)
        frame = wire.encode(wire.RUN, number, [parcel.key for parcel in parcels], batches)
        return Task(number, parcels, frame, self._loop.create_future())

    def _fill_seats(self) -> None:
        """A seat whose workers could not start tries again for each new call."""
        for seat in self._seats:
            if seat.link is None:
                seat.fill()
        self._dispatch()

    def _dispatch(self) -> None:
        ready = [seat for seat in self._seats if seat.ready]
        for seat in ready:
            while seat.pinned:
                if not (task := seat.pinned.popleft()).reply.done():
                    seat.send(task)
        while self._waiting:
            if not (task := self._waiting[0]).reply.done():
                if not (free := [seat for seat in ready if _has_room(seat, task)]):
                    return
                min(free, key=lambda seat: len(seat.sent)).send(task)
            self._waiting.popleft()

    async def _vacate(self, seconds: float) -> None:
        """Put workers in reserve as they fall idle, until every seat is empty."""
        with anyio.move_on_after(seconds, shield=True):
            while True:
                for seat in self._seats:
                    seat.release()
                if not any(seat.link for seat in self._seats):
                    return
                await anyio.sleep(0.001)


def _has_room(seat: Seat, task: Task) -> bool:
    """A task queues only behind one of its own source: another model might hang."""
    sent = seat.sent
    return not sent or (len(sent) < TASKS_PER_WORKER and sent[0].parcels[0] is task.parcels[0])


def _call_soon(
    loop: asyncio.AbstractEventLoop, method: "WeakMethod[Callable[[int], None]]", key: int
) -> None:
    # The reference is weak so that a source which outlives the pool does not keep it.
    if drop := method():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(drop, key)


def _abandon(task: Task) -> None:
    if not task.reply.done():
        task.reply.cancel()
    if not task.reply.cancelled():
        task.reply.exception()  # Else asyncio logs an error that nobody waited for.
    elif task.seat is not None:
        task.seat.watch_abandoned()
