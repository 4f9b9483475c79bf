"""The one owner of workers: it feeds a job's batches to them, or evaluates them on a thread."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Self

import anyio
import anyio.abc
import anyio.to_thread

from mlmc_stream.core.errors import Error
from mlmc_stream.core.results import Progress
from mlmc_stream.runtime.executor import Executor
from mlmc_stream.runtime.job import Job, Piece
from mlmc_stream.runtime.pool import ProcessPool, spare_workers, usable_cpus

_TASKS_PER_WORKER = 2
_REPORT_SECONDS = 0.1
# By default, workers join a job that has run this long: a new one takes a second or two to start.
_LONG_JOB_SECONDS = 0.5
_LONG_JOB_SECONDS_WITH_SPARES = 0.05
# While this process samples too, shorter tasks are cheaper to do than to send.
_LEAST_TASK_SECONDS = 0.0008


class Scheduler:
    """`workers` is 0 for none, a number of processes, or None to add them once a job proves long."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers
        self.executor: Executor | None = None
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self.workers:
            await self.open_executor(self.workers)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._resources.aclose()

    async def open_executor(self, workers: int) -> Executor:
        if self.executor is None:
            self.executor = await self._resources.enter_async_context(ProcessPool(workers))
        return self.executor


class Session:
    """One job's time on a scheduler."""

    def __init__(
        self,
        scheduler: Scheduler,
        job: Job[Any],
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self.job = job
        self.is_computing = False
        self._scheduler = scheduler
        self._on_progress = on_progress
        # Only a process can be ended, so a model with a timeout never samples here by default.
        self._is_remote = bool(scheduler.workers) or (
            scheduler.workers is None and job.source.model.timeout is not None
        )
        self._may_recruit = scheduler.workers is None and not self._is_remote
        self._executor: Executor | None = None
        self._in_flight = 0
        self._failure: Exception | None = None
        self._wake = anyio.Event()
        self._reported = -math.inf

    def interrupt(self) -> bool:
        """Wind up with the best result so far. False if no sample has come back yet."""
        self.job.interrupt()
        self._wake_up()
        return self.job.seconds > 0

    def halt(self) -> None:
        self.job.halt()
        self._wake_up()

    def _wake_up(self) -> None:
        self.job.has_news = True
        self._wake.set()

    async def run(self, publish: Callable[[Any], Awaitable[None]]) -> None:
        """Drive the job until it finishes or is halted, handing each new result to `publish`."""
        async with anyio.create_task_group() as tasks:
            try:
                await self._drive(tasks, publish)
            except Exception as error:
                self._failure = error
            finally:
                self.is_computing = False
                self.job.halt()
                tasks.cancel_scope.cancel()
        if self._failure:
            raise self._failure

    async def _drive(
        self, tasks: anyio.abc.TaskGroup, publish: Callable[[Any], Awaitable[None]]
    ) -> None:
        job, published = self.job, None
        if self._is_remote:
            self._executor = await self._scheduler.open_executor(usable_cpus())
            await self._executor.prepare(job.source)
        while not (job.is_finished or job.is_halted or self._failure):
            self._wake, job.has_news = anyio.Event(), False
            self._feed(tasks)
            if not (job.has_work or (not self._is_remote and job.can_take())):
                with anyio.move_on_after(_REPORT_SECONDS):
                    await self._wake.wait()
                job.has_news = False
                self._feed(tasks)
            self.is_computing = True
            await anyio.to_thread.run_sync(self._advance, abandon_on_cancel=True)
            self.is_computing = False
            if (result := job.method.result) is not published and not job.is_halted:
                published = result
                self._feed(tasks)
                await publish(result)
            if self._may_recruit and self._has_proved_long():
                self._may_recruit = False
                tasks.start_soon(self._recruit)

    def _advance(self) -> None:
        job, executor = self.job, self._executor
        workers = executor.workers if executor else 0
        job.advance(not self._is_remote, workers + (not self._is_remote))
        if self._on_progress and (
            job.is_finished or job.seconds > self._reported + _REPORT_SECONDS
        ):
            self._reported = job.seconds
            restarts = executor.restarts if executor else 0
            self._on_progress(replace(job.progress(), workers=workers, restarts=restarts))

    def _has_proved_long(self) -> bool:
        seconds = self.job.seconds
        if seconds < _LONG_JOB_SECONDS_WITH_SPARES:
            return False
        if self._scheduler.executor or spare_workers():
            return True
        return seconds > _LONG_JOB_SECONDS and self.job.seconds_left > 2 * _LONG_JOB_SECONDS

    async def _recruit(self) -> None:
        if (others := usable_cpus() - 1) > 0:
            try:
                executor = await self._scheduler.open_executor(others)
                await executor.prepare(self.job.source)
            except Error:
                return  # A model that cannot leave this process simply goes on here.
            self._executor = executor
            self._wake_up()

    def _feed(self, tasks: anyio.abc.TaskGroup) -> None:
        executor = self._executor
        least_seconds = 0.0 if self._is_remote else _LEAST_TASK_SECONDS
        while executor and self._in_flight < _TASKS_PER_WORKER * executor.workers:
            if self.job.is_finished or not (task := self.job.take(least_seconds)):
                return
            self._in_flight += 1
            tasks.start_soon(self._run_task, executor, task)

    async def _run_task(self, executor: Executor, task: list[Piece]) -> None:
        try:
            outcomes = await executor.run([piece.batch for piece in task])
        except Exception as error:
            self._failure = error
        else:
            for piece, outcome in zip(task, outcomes, strict=True):
                piece.outcome = outcome
        self._in_flight -= 1
        self._wake_up()
