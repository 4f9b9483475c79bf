"""One job's time on a scheduler: its batches go to the workers, or are evaluated on a thread."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Generic

import anyio
import anyio.abc

from mlmc_stream.core.errors import Error
from mlmc_stream.runtime.cpus import usable_cpus
from mlmc_stream.runtime.executor import Executor
from mlmc_stream.runtime.job import WORTH_SHARING_SECONDS, Job, Piece, Result
from mlmc_stream.runtime.lost import Forgiving
from mlmc_stream.runtime.placement import has_proved_long, is_remote
from mlmc_stream.runtime.reports import REPORT_SECONDS, Observer, Reports
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.turns import Share

Publish = Callable[[Result], Awaitable[None]] | None
Save = Callable[[], Awaitable[None]] | None

_SAVE_SECONDS = 2.0
# The first of many workers should not wait until the tasks of all the others have been made.
_TASKS_AT_ONCE = 16


class Session(Generic[Result]):
    def __init__(
        self, scheduler: Scheduler, share: Share, job: Job[Result], on_progress: Observer
    ) -> None:
        self.job: Job[Result] = job
        self._scheduler, self._share = scheduler, share
        self._reports = Reports(job, on_progress)
        model = job.source.model
        self._is_remote = is_remote(scheduler.asked, model)
        self._may_recruit = scheduler.asked is None and not self._is_remote
        sample = partial(scheduler.sample, share)
        self._sample = sample if model.failure_loss is None else Forgiving(sample)
        self._executor: Executor | None = None
        self._in_flight, self._seconds_in_flight = 0, 0.0
        self._failure: Exception | None = None
        self._wake = anyio.Event()

    def halt(self) -> None:
        self.job.halt()
        self._wake_up()

    def _wake_up(self) -> None:
        self.job.has_news = True
        self._wake.set()

    async def run(self, publish: Publish[Result], save: Save = None) -> None:
        """Drive the job until it finishes or is halted, handing each new result to `publish`.

        `save` is called now and then, and before the last result. The method rests during both.
        """
        async with anyio.create_task_group() as tasks:
            self._scheduler.sessions += 1
            try:
                await self._drive(tasks, publish, save)
            except Exception as error:
                self._failure = error
            finally:
                self._scheduler.sessions -= 1
                self.job.halt()
                tasks.cancel_scope.cancel()
        if self._failure is not None:
            raise self._failure

    async def _drive(
        self, tasks: anyio.abc.TaskGroup, publish: Publish[Result], save: Save
    ) -> None:
        job, published, saved = self.job, None, 0.0
        if self._is_remote:
            self._executor = await self._scheduler.open_executor(usable_cpus())
            # Shared workers may be busy for long: each gets the source with its first task.
            if not self._scheduler.is_shared:
                await self._executor.prepare(job.source)
        # A method may be born finished, so the first pass is always made.
        while not (job.is_halted or self._failure is not None or (published and job.is_finished)):
            await self._wait_for_work(tasks)
            await self._scheduler.compute(self._share, self._advance)
            if job.is_halted:
                return
            self._feed(tasks)
            if save and (job.is_finished or job.seconds > saved + _SAVE_SECONDS):
                await save()
                saved = job.seconds
            if (result := job.method.result) is not None and result is not published:
                published = result
                if publish:
                    await publish(result)
            if self._may_recruit and has_proved_long(job, bool(self._scheduler.executor)):
                self._may_recruit = False
                tasks.start_soon(self._recruit)

    async def _wait_for_work(self, tasks: anyio.abc.TaskGroup) -> None:
        job = self.job
        self._wake, job.has_news = anyio.Event(), False
        self._feed(tasks)
        if not (job.has_work or (not self._is_remote and job.can_take())):
            with anyio.move_on_after(REPORT_SECONDS):
                await self._wake.wait()
            job.has_news = False
            self._feed(tasks)

    def _advance(self) -> None:
        job, executor = self.job, self._executor
        workers = executor.workers if executor else 0
        job.method.ledger.is_plan_due = monotonic() > self._share.hurry
        samplers = max(workers + (not self._is_remote), 1) / max(self._scheduler.sessions, 1)
        job.advance(not self._is_remote, samplers)
        self._reports.make_if_due(workers, self._scheduler.restarts)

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
        most = self._scheduler.most_tasks(self._share)
        if self._executor is None or self._in_flight >= most or self.job.is_finished:
            return
        backlog = self.job.backlog_seconds
        samplers = max(self._executor.workers + (not self._is_remote), 1)
        least = min((backlog + self._seconds_in_flight) / samplers, self._executor.crumb_seconds)
        for _ in range(min(most - self._in_flight, _TASKS_AT_ONCE)):
            task, seconds = self.job.take(max(self._executor.task_seconds(backlog), least))
            backlog = max(backlog - seconds, 0.0)
            if not (task and (self._is_remote or self._is_worth_sending(seconds, backlog))):
                self.job.put_back(task)
                return
            self._in_flight += 1
            self._seconds_in_flight += seconds
            tasks.start_soon(self._run_task, task, seconds)
        if self._in_flight < most:
            self._wake.set()

    def _is_worth_sending(self, seconds: float, backlog: float) -> bool:
        """Not if this process would run out of samples long before the task comes back."""
        wait = max((self._seconds_in_flight + seconds) / self._scheduler.workers, seconds)
        return seconds >= WORTH_SHARING_SECONDS / 3 and wait < 1.5 * backlog

    async def _run_task(self, task: list[Piece], seconds: float) -> None:
        try:
            outcomes = await self._sample([piece.batch for piece in task])
        except Exception as error:
            self._failure = error
        else:
            for piece, outcome in zip(task, outcomes, strict=True):
                piece.outcome = outcome
        self._in_flight -= 1
        self._seconds_in_flight -= seconds
        self._wake_up()
