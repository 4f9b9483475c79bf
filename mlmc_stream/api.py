"""The verbs."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace

import anyio
import anyio.to_thread
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.limits import read_point
from mlmc_stream.core.options import LearningRate, Options, read_options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.runtime.blocking import block_on
from mlmc_stream.runtime.run import Run
from mlmc_stream.runtime.scheduler import Scheduler, Session
from mlmc_stream.runtime.start import estimator_job

Observer = Callable[[Progress], object] | None

_INTERRUPTED = {"status": "interrupted", "message": "Interrupted: this is the last full result."}


def estimate(
    problem: Problem,
    rmse: float | None = None,
    of: str = "value",
    *,
    x: ArrayLike | None = None,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    samples_per_level: Sequence[int] | None = None,
    on_progress: Observer = None,
) -> Estimate:
    """Estimate the objective, or with `of="gradient"` its gradient, at `x` (by default x0).

    Stops at a root-mean-square error of `rmse`, bias included, or at the caps: `budget` in wall
    seconds and `work` in the units of the model's cost.
    """
    options = read_options(
        _checked(problem).model.max_level,
        rmse=rmse,
        of=of,
        budget=budget,
        work=work,
        seed=seed,
        workers=workers,
        samples_per_level=samples_per_level,
    )
    if rmse is None and samples_per_level is None and not options.is_capped:
        raise InputError("Say when to stop: give rmse, budget, work or samples_per_level.")
    point = problem.x0 if x is None else read_point("x", x, problem.x0.size)
    if of == "gradient" and not point.size:
        raise InputError("There is no gradient, because the problem has no variables: give it x0.")
    return block_on(_Estimate(problem, options, point, on_progress))


def minimize(
    problem: Problem,
    tol: float | None = None,
    *,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    method: str = "auto",
    learning_rate: LearningRate | None = None,
    samples_per_level: Sequence[int] | None = None,
    on_progress: Observer = None,
) -> Plan:
    """Return the last plan of a `stream`. Ctrl-C raises `Interrupted` with the best so far."""
    options = _optimiser_options(
        problem, tol, budget, work, seed, workers, method, learning_rate, samples_per_level
    )
    if tol is None and not options.is_capped:
        raise InputError("Say when to stop: give budget or work.")
    return block_on(_Minimize(problem, options, on_progress))


def stream(
    problem: Problem,
    tol: float | None = None,
    *,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    method: str = "auto",
    learning_rate: LearningRate | None = None,
    samples_per_level: Sequence[int] | None = None,
    on_progress: Observer = None,
) -> AbstractAsyncContextManager[Run]:
    """Optimise in the background of an `async with`. The caps apply afresh after each update."""
    options = _optimiser_options(
        problem, tol, budget, work, seed, workers, method, learning_rate, samples_per_level
    )
    return _opened(lambda: Run(problem, options, on_progress))


def _optimiser_options(
    problem: Problem,
    tol: float | None,
    budget: float | None,
    work: float | None,
    seed: int | None,
    workers: int | None,
    method: str,
    learning_rate: LearningRate | None,
    samples_per_level: Sequence[int] | None,
) -> Options:
    options = read_options(
        _checked(problem).model.max_level,
        tol=tol,
        budget=budget,
        work=work,
        seed=seed,
        workers=workers,
        method=method,
        learning_rate=learning_rate,
        samples_per_level=samples_per_level,
    )
    if not problem.x0.size:
        raise InputError("There is nothing to optimise, because the problem has no x0.")
    if tol is not None and not options.is_capped:
        raise InputError("This method cannot bound the gap, so tol needs budget or work as well.")
    return options


def _checked(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ms.Problem, not {type(problem).__name__}.")
    return problem


@asynccontextmanager
async def _opened(make_run: Callable[[], Run]) -> AsyncIterator[Run]:
    run, failure = make_run(), None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run.serve)
        try:
            yield run
        except (Exception, KeyboardInterrupt, SystemExit, GeneratorExit) as error:
            # Raised after the group has closed, it reaches the caller as itself, not in a group.
            failure = error
        finally:
            await run.close()
            tasks.cancel_scope.cancel()
    if failure:
        raise failure


class _Estimate:
    def __init__(self, problem: Problem, options: Options, x: Floats, observer: Observer) -> None:
        self._arguments = problem, options, x
        self._workers, self._observer = options.workers, observer
        self._session: Session | None = None
        self._newest: Estimate | None = None

    async def __call__(self) -> Estimate:
        async with Scheduler(self._workers) as scheduler:
            job = await anyio.to_thread.run_sync(
                estimator_job, *self._arguments, abandon_on_cancel=True
            )
            self._session = Session(scheduler, job, self._observer)
            await self._session.run(self._keep)
        assert self._newest is not None
        return self._newest

    async def _keep(self, result: Estimate) -> None:
        self._newest = result

    def interrupt(self) -> bool:
        return self._session is not None and self._session.interrupt()

    def best_so_far(self) -> Estimate | None:
        return self._newest and replace(self._newest, **_INTERRUPTED)  # type: ignore[arg-type]


class _Minimize:
    def __init__(self, problem: Problem, options: Options, observer: Observer) -> None:
        self._make_run = lambda: Run(problem, options, observer, describes_running=False)
        self._run: Run | None = None

    async def __call__(self) -> Plan:
        async with _opened(self._make_run) as self._run:
            while (plan := await anext(self._run)).status == "running":
                pass
        return plan

    def interrupt(self) -> bool:
        return self._run is not None and self._run.interrupt()

    def best_so_far(self) -> Plan | None:
        if self._run is None or (plan := self._run.plan) is None:
            return None
        details = self._run.problem.describe(plan)
        return replace(plan, details=details, **_INTERRUPTED)  # type: ignore[arg-type]
