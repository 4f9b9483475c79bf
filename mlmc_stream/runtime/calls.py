"""The verbs in progress, each on a scheduler of its own."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from typing import Any, Generic

import anyio

from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Plan
from mlmc_stream.runtime.job import Result
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.run import UNFINISHED, Run
from mlmc_stream.runtime.scheduler import Scheduler
from mlmc_stream.runtime.session import Observer
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.turns import Share


@asynccontextmanager
async def open_run(
    problem: Problem, options: Options, journal: Journal, on_progress: Observer, **settings: Any
) -> AsyncIterator[Run]:
    failure = None
    async with Scheduler(options.workers) as scheduler, anyio.create_task_group() as tasks:
        run = Run(scheduler, problem, options, journal, on_progress, **settings)
        tasks.start_soon(run.serve)
        try:
            yield run
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            # Raised after the group has closed, it reaches the caller as itself, not in a group.
            failure = error
        finally:
            await run.close()
            tasks.cancel_scope.cancel()
    if failure is not None:
        raise failure


class OneSolve(Generic[Result]):
    """Runs a solve to its end."""

    def __init__(self, solve: Solve[Result], workers: int | None, on_progress: Observer) -> None:
        self._solve: Solve[Result] = solve
        self._workers, self._on_progress = workers, on_progress
        self._newest: Result | None = None

    async def __call__(self) -> Result:
        async with Scheduler(self._workers) as scheduler:
            await self._solve.run(scheduler, Share(), self._keep, self._on_progress)
        assert self._newest is not None
        return self._newest

    async def _keep(self, result: Result) -> None:
        self._newest = result

    def interrupt(self) -> bool:
        return self._solve.interrupt()

    def best_so_far(self) -> Result | None:
        return None if self._newest is None else _interrupted(self._newest)


class LastPlan:
    """Reads a stream until its first solve has ended."""

    def __init__(self, opening: Callable[[], AbstractAsyncContextManager[Run]]) -> None:
        self._opening = opening
        self._run: Run | None = None

    async def __call__(self) -> Plan:
        async with self._opening() as self._run:
            while (plan := await anext(self._run)).status in UNFINISHED:
                pass
        return plan

    def interrupt(self) -> bool:
        return self._run is not None and self._run.interrupt()

    def best_so_far(self) -> Plan | None:
        if self._run is None or (plan := self._run.plan) is None:
            return None
        return _interrupted(replace(plan, details=self._run.problem.describe(plan)))


def _interrupted(result: Result) -> Result:
    message = "Interrupted: this is the last full result."
    return replace(result, status="interrupted", message=message)
