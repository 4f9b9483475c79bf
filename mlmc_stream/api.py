"""The verbs."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from mlmc_stream.core.checks import positive_number
from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.limits import read_point
from mlmc_stream.core.options import LearningRate, Options, Workers, read_options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Estimate, Plan
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime.blocking import block_on
from mlmc_stream.runtime.calls import open_run
from mlmc_stream.runtime.journal import Checkpoint, Journal
from mlmc_stream.runtime.reports import Observer
from mlmc_stream.runtime.run import Run
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.start import diagnosis_job, estimator_job, optimiser_job


def estimate(
    problem: Problem,
    rmse: float | None = None,
    of: str = "value",
    *,
    x: ArrayLike | None = None,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: Workers = None,
    samples_per_level: Sequence[int] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    on_progress: Observer = None,
) -> Estimate:
    """Estimate the objective, or with `of="gradient"` its gradient, at `x` (by default x0).

    Stops at a root-mean-square error of `rmse`, bias included, or at the caps: `budget` in wall
    seconds and `work` in the units of the model's cost. `checkpoint` is a file to resume from and
    save to.
    """
    journal, seed = _journal(checkpoint, seed)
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
    make_job = partial(estimator_job, problem, options, point)
    solve = Solve(problem, options, make_job, journal, subject=point)

    def conclude(result: Estimate) -> Estimate:
        result = replace(result, names=problem.names)
        return problem.absorbed.estimate(result) if problem.absorbed else result

    return block_on(solve, on_progress, conclude)


def diagnose(
    problem: Problem,
    *,
    rmse: float | None = None,
    x: ArrayLike | None = None,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: Workers = None,
    on_progress: Observer = None,
) -> Diagnosis:
    """Measure how the model's levels behave at `x` (by default x0), and name its faults.

    Cost and speed-up are predicted for `rmse`, by default about a thousandth of the standard
    deviation of a sample. Without caps the pilot takes about a second, or up to 20 on a dear
    model; with `budget` or `work` it uses them up, and so sees smaller faults.
    """
    last = _checked(problem).model.max_level
    options = read_options(last, rmse=rmse, budget=budget, work=work, seed=seed, workers=workers)
    point = problem.x0 if x is None else read_point("x", x, problem.x0.size)
    solve = Solve(problem, options, partial(diagnosis_job, problem, options, point), Journal())
    return block_on(solve, on_progress)


def minimize(
    problem: Problem,
    tol: float | None = None,
    *,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: Workers = None,
    method: str = "auto",
    learning_rate: LearningRate | None = None,
    samples_per_level: Sequence[int] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    on_progress: Observer = None,
) -> Plan:
    """Return the last plan of a `stream`. Ctrl-C raises `Interrupted` with the best so far."""
    journal, seed = _journal(checkpoint, seed)
    options = optimiser_options(
        problem,
        tol=tol,
        budget=budget,
        work=work,
        seed=seed,
        workers=workers,
        method=method,
        learning_rate=learning_rate,
        samples_per_level=samples_per_level,
    )
    if tol is None and not options.is_capped:
        raise InputError("Say when to stop: give tol, budget or work.")
    start = WarmStart(journal.past.start_for(problem))
    solve = Solve(
        problem, options, lambda resumed: optimiser_job(problem, options, resumed or start), journal
    )
    return block_on(solve, on_progress, lambda plan: replace(plan, details=problem.describe(plan)))


def stream(
    problem: Problem,
    tol: float | None = None,
    *,
    budget: float | None = None,
    work: float | None = None,
    seed: int | None = None,
    workers: Workers = None,
    method: str = "auto",
    learning_rate: LearningRate | None = None,
    samples_per_level: Sequence[int] | None = None,
    checkpoint: str | PathLike[str] | None = None,
    deadline: float | None = None,
    on_progress: Observer = None,
) -> AbstractAsyncContextManager[Run]:
    """Optimise in the background of an `async with`. The caps apply afresh after each update.

    With a `deadline`, each update is answered within that many seconds: by the last plan made
    feasible, with the status "degraded", if there is no better one yet.
    """
    journal, seed = _journal(checkpoint, seed)
    options = optimiser_options(
        problem,
        tol=tol,
        budget=budget,
        work=work,
        seed=seed,
        workers=workers,
        method=method,
        learning_rate=learning_rate,
        samples_per_level=samples_per_level,
    )
    deadline = positive_number("deadline", deadline)
    return open_run(problem, options, journal, on_progress, deadline=deadline)


def optimiser_options(problem: Problem, **given: Any) -> Options:
    """The options of `minimize` or `stream`, checked against the problem."""
    from mlmc_stream.methods.optimiser import uses_newton  # `estimate` starts sooner without it.

    options = read_options(_checked(problem).model.max_level, **given)
    if not problem.x0.size:
        raise InputError("There is nothing to optimise, because the problem has no x0.")
    uses_newton(problem, options)
    return options


def _checked(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(f"Expected an ms.Problem, not {type(problem).__name__}.")
    return problem


def _journal(
    checkpoint: str | PathLike[str] | None, seed: int | None
) -> tuple[Journal, int | None]:
    """Where the run is saved, and its seed: left out, that of the run which it resumes."""
    journal = Journal() if checkpoint is None else Checkpoint(checkpoint)
    state = journal.past.state
    return journal, state.seed if state and seed is None else seed
