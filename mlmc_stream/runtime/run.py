"""A stream of ever better plans, which re-plans when its data change."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar

import anyio

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Source
from mlmc_stream.core.errors import Error
from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem, Revision
from mlmc_stream.core.protocols import Data
from mlmc_stream.core.results import Plan, Progress
from mlmc_stream.methods.warm_start import WarmStart, carried_over
from mlmc_stream.runtime.deadline import CARRIED_OVER, DEGRADED, Deadlines, unscored_plan
from mlmc_stream.runtime.job import Job
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.reports import Observer
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.session import Session
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.start import optimiser_job
from mlmc_stream.runtime.turns import AT_ONCE, Share

T = TypeVar("T")

UNFINISHED = ("running", DEGRADED)
"""The statuses of a plan that will be improved on."""
_CLOSED = "This stream is closed: update it inside its `async with`."
_WARM_UP_SECONDS = 30.0


class Run:
    """What `ms.stream` opens. Iterate it for plans; a slow reader gets the newest.

    After a plan whose status is neither "running" nor "degraded", or an error, it is idle until
    the next update.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        problem: Problem,
        options: Options,
        journal: Journal,
        on_progress: Observer = None,
        *,
        deadline: float | None = None,
    ) -> None:
        past = journal.past
        self.problem = problem
        """The problem with the newest data."""
        self.version = past.version
        self.plan: Plan | None = None
        """The newest plan, whether or not it has been read."""
        self._scheduler, self._options, self._journal = scheduler, options, journal
        self._on_progress = on_progress
        self._share = Share()
        self._deadlines = Deadlines(deadline, self._share)
        # The newest plan's x in the newest problem's variables, and its number of outputs.
        self._x = past.start_for(problem)
        self._outputs = past.outputs
        self._start = WarmStart(self._x)
        self._revisions: list[Revision] = []
        self._solve: Solve[Plan] | None = None
        self._scored_start: Plan | None = None
        self._unread: Plan | Exception | None = None
        self._is_closed = False
        self._news, self._updated, self._ended = anyio.Event(), anyio.Event(), anyio.Event()
        self._updating, self._publishing = anyio.Lock(), anyio.Lock()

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

    async def update(self, /, **given: Any) -> int:
        """Replace the named data, and re-plan from the present state. Returns the new version.

        An unknown key or a bad value raises InputError and changes nothing.
        """
        received = monotonic()
        # An update that builds on the newest plan must not be overtaken by a newer one.
        is_based_on_plan = self.problem.complete_update is not None
        async with self._updating, self._publishing if is_based_on_plan else nullcontext():
            changes, revision, x = await self._at_once(self._revise, given)
            if self._is_closed:
                raise Error(_CLOSED)
            with anyio.CancelScope(shield=True):  # What is recorded must also take effect.
                await self._journal.record_update(self.version + 1, changes, revision.problem)
            self.problem, self._x = revision.problem, x
            self.version += 1
            self._revisions.append(revision)
            self._unread = self._scored_start = None
            self._deadlines.expect(self.version, received)
            if self._solve:
                self._solve.halt()
            self._updated.set()
            return self.version

    def interrupt(self) -> bool:
        """Wind up with the best plan so far. False if nothing has started yet."""
        return self._solve is not None and self._solve.interrupt()

    async def serve(self) -> None:
        """Solve each version of the data in turn, until closed or cancelled."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._deadlines.watch, self._carry_over)
                if self._journal.past.is_solved:
                    tasks.start_soon(self._warm_up)
                    await self._updated.wait()
                while not self._is_closed:
                    self._updated = anyio.Event()
                    await self._solve_newest()
                    await self._updated.wait()
                tasks.cancel_scope.cancel()
        finally:
            self._is_closed = True
            self._news.set()
            self._ended.set()

    async def close(self, seconds: float = 1.0) -> None:
        """Stop, and wait at most this long for `serve` to save its state and return."""
        self._is_closed = True
        if self._solve:
            self._solve.halt(save=True)
        self._updated.set()
        with anyio.move_on_after(seconds, shield=True):
            await self._ended.wait()

    async def _compute(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._scheduler.compute(self._share, partial(function, *arguments))

    async def _at_once(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._scheduler.compute(AT_ONCE, partial(function, *arguments))

    def _revise(self, given: Data) -> tuple[Data, Revision, Floats]:
        changes = self.problem.completed(given, self._x)
        revision = self.problem.revised(changes)
        return changes, revision, carried_over(WarmStart(self._x), [revision]).x

    async def _warm_up(self) -> None:
        """Compile without solving, so that the next update need not wait for that."""
        model, data = self.problem.model, self.problem.data
        with suppress(Exception):  # The next solve will meet the same error, and report it.
            await self._compute(model.compile, data)
            if executor := self._scheduler.executor:
                with anyio.move_on_after(_WARM_UP_SECONDS):
                    await executor.prepare(Source(model, data))
        self._journal.record_ready()

    async def _solve_newest(self) -> None:
        problem, version, x = self.problem, self.version, self._x
        revisions, self._revisions = self._revisions, []
        previous = self._solve.session if self._solve else None

        def make_job(resumed: WarmStart | None) -> Job[Plan]:
            start, self._start = self._start, WarmStart(x)  # The fallback if carrying over fails.
            self._start = carried_over(_advanced_state(previous) or start, revisions)
            if resumed and version == self._journal.past.version:
                self._start = WarmStart(resumed.x)
                return optimiser_job(problem, self._options, resumed)
            published = x if revisions else None
            return optimiser_job(problem, self._options, self._start._replace(published=published))

        self._solve = solve = Solve(problem, self._options, make_job, self._journal)
        report = self._on_progress and partial(_with_version, self._on_progress, version)
        try:
            publish = partial(self._on_result, solve, problem, version)
            await solve.run(self._scheduler, self._share, publish, report)
        except Exception as error:
            self._solve = None  # The next update tries again from where this solve began.
            self._fail(version, error)
        finally:
            previous = None  # Else each solve would keep all those before it alive.

    async def _on_result(
        self, solve: Solve[Plan], problem: Problem, version: int, plan: Plan
    ) -> None:
        plan = replace(plan, version=version)
        is_answer = self._deadlines.seconds and version > self._journal.past.version
        if is_answer and plan.status == "running" and not _steps(solve.session):
            plan = replace(plan, status=DEGRADED, message=CARRIED_OVER)
            if self._deadlines.awaits(version):
                self._scored_start = plan
                return
        elif version == self.version:
            self._share.hurry = math.inf
        if version != self.version:
            return
        if problem.details:
            plan = await self._compute(self._described, problem, plan)
        async with self._publishing:
            if version == self.version:
                await self._publish(plan)

    async def _carry_over(self) -> None:
        problem, version, plan = self.problem, self.version, self._scored_start
        try:
            if plan is None or plan.version != version:
                arguments = problem, self._x, self._outputs, self._options.seed
                plan = replace(await self._at_once(unscored_plan, *arguments), version=version)
        except Exception as error:
            self._deadlines.answer(version)
            self._fail(version, error)
            return
        with suppress(Exception):  # A hook may not cope with unknown figures; x is still of use.
            plan = await self._at_once(self._described, problem, plan)
        async with self._publishing:
            if self._deadlines.awaits(version):
                await self._publish(plan)

    def _described(self, problem: Problem, plan: Plan) -> Plan:
        started = monotonic()
        details = problem.describe(plan)
        self._deadlines.describing_seconds = monotonic() - started
        return replace(plan, details=details)

    async def _publish(self, plan: Plan) -> None:
        await self._journal.record_plan(plan)
        self._deadlines.answer(plan.version)
        self.plan, self._outputs = plan, plan.outputs.size
        if plan.version == self.version:
            if plan.status != "diverged":
                self._x = plan.x.copy()
            self._deliver(plan)

    def _fail(self, version: int, error: Exception) -> None:
        if version == self.version:
            self._journal.record_failure(error)
            self._deliver(error)

    def _deliver(self, news: Plan | Exception) -> None:
        if not isinstance(self._unread, Exception):  # A later plan must not hide an error.
            self._unread = news
        self._news.set()
        self._news = anyio.Event()


def _steps(session: Session[Plan] | None) -> int:
    return session.job.method.progress().steps if session else 0


def _advanced_state(session: Session[Plan] | None) -> WarmStart | None:
    """None if the solve got nowhere, so that a burst of updates does not wear the state down."""
    if session is None or not _steps(session):
        return None
    method = session.job.method
    return None if method.result and method.result.status == "diverged" else method.warm_start


def _with_version(report: Callable[[Progress], object], version: int, progress: Progress) -> None:
    report(replace(progress, version=version))
