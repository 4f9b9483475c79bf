"""The method for a model that needs no samples: it is born finished."""

from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.protocols import Exact
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.methods.method import Method
from mlmc_stream.methods.plans import plan_of
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.warm_start import WarmStart

Result = TypeVar("Result", Estimate, Plan)

_MESSAGE = "Solved exactly, with no sampling."


def exact_estimate(requests: Requests, options: Options, x: Floats) -> Method[Estimate] | None:
    exact = _exact(requests, options, x)
    return exact and Solved(requests, _estimate(requests, exact), WarmStart(x))


def exact_plan(requests: Requests, options: Options, start: WarmStart) -> Method[Plan] | None:
    if (exact := _exact(requests, options, None)) is None:
        return None
    problem = requests.problem
    rows, x = problem.constraints.rows, np.clip(exact.x, problem.lower, problem.upper)
    multipliers = np.where(rows.lower == rows.upper, -exact.slopes, np.abs(exact.slopes))
    plan = plan_of(requests, x, _estimate(requests, exact), (), 0.0, multipliers)
    plan = replace(plan, success=True, status="converged", message=_MESSAGE)
    return Solved(requests, plan, WarmStart(x, step=start.step))


class Solved(Generic[Result]):
    def __init__(self, requests: Requests, result: Result, warm_start: WarmStart) -> None:
        self.ledger = requests.ledger
        self.result: Result = result
        self.warm_start = warm_start

    def tell(self, batch: Batch, moments: Moments) -> None:
        raise AssertionError("No batch was asked for.")

    def finish(self, status: str) -> bool:
        return True

    def progress(self) -> Progress:
        result: Estimate | Plan = self.result
        value = result.fun if isinstance(result, Plan) else result.value
        return Progress(value, 0.0, 0.0, (), steps=1, work=result.work, bias=0.0)


def _exact(requests: Requests, options: Options, x: Floats | None) -> Exact | None:
    if options.method != "auto" or options.samples_per_level:
        return None
    problem, ledger = requests.problem, requests.ledger
    if exact := problem.model.exact(problem.data, x, ledger.cap):
        ledger.spent += exact.work
    return exact


def _estimate(requests: Requests, exact: Exact) -> Estimate:
    return Estimate(
        value=float(exact.outputs[0]),
        value_error=0.0,
        gradient=exact.gradient,
        gradient_error=np.zeros_like(exact.gradient),
        rmse=0.0,
        outputs=exact.outputs,
        value_at_risk=None,
        success=True,
        status="converged",
        message=_MESSAGE,
        levels=(),
        work=requests.ledger.spent,
        seed=requests.seed,
    )
