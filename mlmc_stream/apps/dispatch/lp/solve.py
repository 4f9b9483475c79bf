"""Solves the programme, adding line limits as they are violated, from the last basis each time."""

import time
from dataclasses import dataclass

import numpy as np

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.lp.limits import LineLimits
from mlmc_stream.apps.dispatch.lp.programme import Programme
from mlmc_stream.apps.dispatch.lp.stages import Decisions, Recourse
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.risk import Mean, Risk

MEAN = Mean()
ROWS_A_PASS = 1


@dataclass(frozen=True)
class Solution:
    objective: float
    x: Floats
    solver_seconds: float
    """CPU time inside HiGHS, without building the model or looking for violated rows."""
    total_seconds: float
    passes: int
    line_rows: int


def solve_lp(
    case: Case,
    instants: Ints,
    values: Floats,
    hours_each: Floats | float,
    risk: Risk = MEAN,
    x: Floats | None = None,
    reserve: Floats | None = None,
) -> Solution:
    """The best plan on these scenarios, or with `x` the cost of that plan.

    `instants` is (scenarios, m), `values` is (scenarios, m, factors) in MW, and each instant
    weighs `hours_each` hours. `reserve` is the upward MW to hold at each knot; what is lacking is
    priced as the cheapest power that is not spinning.
    """
    began = time.process_time()
    programme = Programme()
    plan = Decisions(programme, case, x)
    if reserve is not None:
        price = min([*case.tariff.peaker_prices, case.tariff.lost_load])
        lacking = programme.columns(reserve.shape, price * plan.knot_weights)
        programme.rows(reserve.shape, reserve, np.inf, (1.0, plan.up), (1.0, lacking))
    recourse = Recourse(programme, case, plan, np.asarray(instants), values, hours_each, risk)
    limits = LineLimits(programme, case, plan, recourse)
    passes = 1
    solution = programme.solve()
    while limits.add_worst(solution, ROWS_A_PASS * 2 ** max(passes - 3, 0)):
        solution, passes = programme.solve(), passes + 1
    return Solution(
        objective=programme.highs.getInfo().objective_function_value + plan.fixed_cost,
        x=np.hstack([solution[plan.output], solution[plan.stored]]).ravel(),
        solver_seconds=programme.seconds,
        total_seconds=time.process_time() - began,
        passes=passes,
        line_rows=len(limits.added),
    )
