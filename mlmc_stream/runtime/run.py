"""A stream of ever better plans, which re-plans when its data change."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import anyio
import anyio.to_thread

from mlmc_stream.core.errors import Error
from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem, Revision
from mlmc_stream.core.results import Plan, Progress
from mlmc_stream.methods.warm_start import WarmStart, carried_over
from mlmc_stream.runtime.start import optimiser_job
from mlmc_stream.runtime.scheduler import Scheduler, Session


class Run:
    """What `ms.stream` opens. Iterate it for plans; a slow reader gets the newest.

    After a plan whose status is not "running", it is idle until the next update.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        on_progress: Callable[[Progress], object] | None = None,
        *,
        describes_running: bool = True,
    ) -> None:
        self.problem = problem
        """The problem with the newest data."""
        self.version = 0
        self.plan: Plan | None = None
        """The newest plan, whether or not it has been read."""
        self._options = options
        self._on_progress = on_progress
        self._describes_running = describes_running
        self._revisions: list[Revision] = []
        self._session: Session | None = None
        self._unread: Plan | Exception | None = None
        self._is_closed = False
        self._news, self._updated = anyio.Event(), anyio.Event()
        self._updating = anyio.Lock()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Plan:
        while self._unread is None:
            if self._is_closed:
                raise StopAsyncIteration
            await self._news.wait()
        unread, self._unread = self._unread, None
        if isinstance(unread, Exception):
            raise unread
        return unread

    async def update(self, /, **changes: Any) -> int:
        """Replace the named data, and re-plan from the present state. Returns the new version.

        An unknown key or a bad value raises InputError and changes nothing.
        """
        async with self._updating:
            revision = await anyio.to_thread.run_sync(self.problem.revised, changes)
            if self._is_closed:
                raise Error("This stream is closed: update it inside its `async with`.")
            self.problem = revision.problem
            self.version += 1
            self._revisions.append(revision)
            self._unread = None
            self._halt()
            self._updated.set()
            return self.version

    def interrupt(self) -> bool:
        """Wind up with the best plan so far. False if nothing has started yet."""
        return self._session is not None and self._session.interrupt()

    async def serve(self) -> None:
        """Solve each version of the data in turn, until cancelled."""
        start = WarmStart(self.problem.x0)
        try:
            async with Scheduler(self._options.workers) as scheduler:
                while True:
                    self._updated = anyio.Event()
                    start = await self._solve(scheduler, start)
                    await self._updated.wait()
        except Error as error:
            self._deliver(error)
        finally:
            self._is_closed = True
            self._news.set()

    async def close(self) -> None:
        """Give a batch that runs in this process a moment to end."""
        self._halt()
        with anyio.move_on_after(1.0, shield=True):
            while self._session and self._session.is_computing:
                await anyio.sleep(0.001)

    def _halt(self) -> None:
        if self._session:
            self._session.halt()

    async def _solve(self, scheduler: Scheduler, start: WarmStart) -> WarmStart:
        problem, version = self.problem, self.version
        revisions, self._revisions = self._revisions, []
        try:
            start = carried_over(start, revisions)
            job = await anyio.to_thread.run_sync(
                optimiser_job, problem, self._options, start, abandon_on_cancel=True
            )
            if version != self.version:
                return start
            report = self._on_progress and partial(_with_version, self._on_progress, version)
            self._session = Session(scheduler, job, report)
            await self._session.run(partial(self._publish, problem, version))
        except Exception as error:
            # The next update tries again, from the last good point.
            if version == self.version:
                self._deliver(error)
            return start
        return job.method.warm_start  # type: ignore[attr-defined,no-any-return]

    async def _publish(self, problem: Problem, version: int, plan: Plan) -> None:
        plan = replace(plan, version=version)
        if problem.details and (self._describes_running or plan.status != "running"):
            details = await anyio.to_thread.run_sync(problem.describe, plan)
            plan = replace(plan, details=details)
        if version == self.version:
            self.plan = plan
            self._deliver(plan)

    def _deliver(self, news: Plan | Exception) -> None:
        self._unread = news
        self._news.set()
        self._news = anyio.Event()


def _with_version(report: Callable[[Progress], object], version: int, progress: Progress) -> None:
    report(replace(progress, version=version))
