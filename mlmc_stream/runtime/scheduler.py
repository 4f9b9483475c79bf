"""The one owner of workers and threads. Several runs may share it."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from importlib.util import find_spec
from typing import Self, TypeVar

import anyio
import anyio.to_thread

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.options import Workers
from mlmc_stream.runtime.executor import TASKS_PER_WORKER, Executor, Outcome
from mlmc_stream.runtime.guard import guarded
from mlmc_stream.runtime.load import Load
from mlmc_stream.runtime.pool import ProcessPool
from mlmc_stream.runtime.turns import Share, Turns

T = TypeVar("T")

# Threads only take the interpreter's lock from the event loop and from each other, so runs compute
# one at a time; but a compile or a slow hook holds up the others no longer than this.
_COMPUTE_PATIENCE = 0.1
_THREADS_END_SECONDS = 1.0


class Scheduler:
    """`workers` is 0, a number of processes, a cluster, or None to add some once a job is long.

    One that `is_shared` gives turns to its runs: earliest deadline first, otherwise evenly.
    """

    def __init__(
        self, workers: Workers, *, is_shared: bool = False, takes_updates: bool = True
    ) -> None:
        self.asked = workers
        self.is_shared, self._takes_updates = is_shared, takes_updates
        self.executor: Executor | None = None
        self.sessions = 0
        """Jobs that are being solved."""
        self._load = Load(0)
        self._resources = AsyncExitStack()
        self._computing = Turns(1, _COMPUTE_PATIENCE)
        self._sampling = Turns(TASKS_PER_WORKER)
        self._threads = anyio.CapacityLimiter(math.inf)
        self._busy: set[object] = set()

    async def __aenter__(self) -> Self:
        if isinstance(self.asked, int):
            if self.asked:
                await self.open_executor(self.asked)
        elif self.asked is not None:
            if find_spec("distributed") is None:
                raise InputError('Dask is not installed: install the extra "mlmc-stream[dask]".')
            from mlmc_stream.runtime.cluster.executor import Cluster

            self.executor = await self._resources.enter_async_context(Cluster(self.asked))
        self._count_workers()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._resources.aclose()
        # A thread cannot be ended, so a batch that runs in this process gets a moment to finish.
        with anyio.move_on_after(_THREADS_END_SECONDS, shield=True):
            while self._busy:
                await anyio.sleep(0.001)

    @property
    def workers(self) -> int:
        return self.executor.workers if self.executor else 0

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
        """The recent share of the workers that was busy."""
        return self._load.utilisation

    @property
    def restarts(self) -> int:
        return self.executor.restarts if self.executor else 0

    async def open_executor(self, workers: int) -> Executor:
        if self.executor is None:
            pool = ProcessPool(workers, takes_updates=self._takes_updates)
            self.executor = await self._resources.enter_async_context(pool)
        return self.executor

    def most_tasks(self, share: Share) -> int:
        """How many tasks one job may have out. Among others it leaves a worker, as it may hang."""
        workers = max(self.workers, 1)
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
        self._count_workers()
        with self._load.task():
            async with self._turn(self._sampling, share):
                return await self.executor.run(batches)

    def _count_workers(self) -> None:
        """Those of a cluster come and go."""
        self._load.workers = self.workers
        self._sampling.capacity = TASKS_PER_WORKER * max(self.workers, 1)

    def _turn(self, turns: Turns, share: Share) -> AbstractAsyncContextManager[None]:
        return turns.turn(share) if self.is_shared else nullcontext()
