"""The one owner of workers and threads. Several runs may share it."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from typing import Self, TypeVar

import anyio
import anyio.to_thread

from mlmc_stream.core.batch import Batch
from mlmc_stream.runtime.executor import Executor, Outcome
from mlmc_stream.runtime.guard import guarded
from mlmc_stream.runtime.load import Load
from mlmc_stream.runtime.pool import TASKS_PER_WORKER, ProcessPool
from mlmc_stream.runtime.turns import Share, Turns

T = TypeVar("T")

# Threads only take the interpreter's lock from the event loop and from each other, so runs compute
# one at a time; but a compile or a slow hook holds up the others no longer than this.
_COMPUTE_PATIENCE = 0.1
_THREADS_END_SECONDS = 1.0


class Scheduler:
    """`workers` is 0 for none, a number of processes, or None to add them once a job proves long.

    One that `is_shared` gives turns to its runs: earliest deadline first, otherwise evenly.
    """

    def __init__(self, workers: int | None, *, is_shared: bool = False) -> None:
        self.workers = workers
        self.is_shared = is_shared
        self.executor: Executor | None = None
        self.sessions = 0
        """Jobs that are being solved."""
        self._load = Load(workers or 0)
        self._resources = AsyncExitStack()
        self._computing = Turns(1, _COMPUTE_PATIENCE)
        self._sampling = Turns(TASKS_PER_WORKER * (workers or 1))
        self._threads = anyio.CapacityLimiter(math.inf)
        self._busy: set[object] = set()

    async def __aenter__(self) -> Self:
        if self.workers:
            await self.open_executor(self.workers)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._resources.aclose()
        # A thread cannot be ended, so a batch that runs in this process gets a moment to finish.
        with anyio.move_on_after(_THREADS_END_SECONDS, shield=True):
            while self._busy:
                await anyio.sleep(0.001)

    @property
    def queue_depth(self) -> int:
        """Tasks that wait for a worker."""
        return self._load.waiting

    @property
    def compute_queue_depth(self) -> int:
        """Runs that wait for their turn to compute in this process."""
        return self._computing.waiting

    @property
    def utilisation(self) -> float:
        """The recent share of a fixed number of workers that was busy."""
        return self._load.utilisation

    @property
    def restarts(self) -> int:
        return self.executor.restarts if self.executor else 0

    async def open_executor(self, workers: int) -> Executor:
        if self.executor is None:
            self.executor = await self._resources.enter_async_context(ProcessPool(workers))
        return self.executor

    def most_tasks(self, share: Share) -> int:
        """How many tasks one job may have out. Among others it leaves a worker, as it may hang."""
        workers = self.executor.workers if self.executor else 0
        if self.sessions > 1 and share.due == math.inf:
            return max(workers - 1, 1)
        return TASKS_PER_WORKER * workers

    async def compute(self, share: Share, function: Callable[[], T]) -> T:
        """Call a function on a thread. If this is cancelled, the call goes on unheeded."""

        def call() -> T:
            self._busy.add(call)
            try:
                return guarded(function)
            finally:
                self._busy.remove(call)

        async with self._turn(self._computing, share):
            return await anyio.to_thread.run_sync(
                call, abandon_on_cancel=True, limiter=self._threads
            )

    async def sample(self, share: Share, batches: Sequence[Batch]) -> list[Outcome]:
        """Evaluate one task on a worker."""
        assert self.executor is not None
        with self._load.task():
            async with self._turn(self._sampling, share):
                return await self.executor.run(batches)

    def _turn(self, turns: Turns, share: Share) -> AbstractAsyncContextManager[None]:
        return turns.turn(share) if self.is_shared else nullcontext()
