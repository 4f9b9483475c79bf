"""The dispatch problem, built from the library's public hooks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlmc_stream import CVaR, Mean, Plan, Problem, Revision
from mlmc_stream.apps.dispatch.carrying import Planned, revision
from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.details import describe
from mlmc_stream.apps.dispatch.model import CVAR_LEVELS, MEAN_LEVELS, DispatchModel, Resolution
from mlmc_stream.apps.dispatch.rolling import remembered
from mlmc_stream.apps.dispatch.situation import Situation, read_situation
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Data

STEADY = 2e-5
"""Set-points move only to save more than this share of the cost."""


class DispatchProblem(Problem):
    """`levels` replaces the usual ones."""

    def __init__(
        self,
        planned: Planned,
        risk: Mean | CVaR,
        situation: Situation,
        levels: Sequence[Resolution] | None = None,
        *,
        is_described: bool = True,
        **hooks: Any,
    ) -> None:
        case, limits, start, _ = planned
        self.case, self.situation = case, situation
        usual = CVAR_LEVELS if isinstance(risk, CVaR) else MEAN_LEVELS
        model = DispatchModel(case, levels or usual, start)

        def details(plan: Plan, **data: Any) -> dict[str, Any]:
            return describe(case, model, risk, situation, plan)

        super().__init__(
            model,
            start,
            bounds=np.column_stack([limits.lower.ravel(), limits.upper.ravel()]),
            risk=risk,
            names=[f"{name}@{hours:.4g}h" for hours in case.knot_hours for name in limits.names],
            convex=True,
            feasible_set=limits,
            details=details if is_described else None,
            **hooks,
        )


def rolling_problem(
    system: System, risk: Mean | CVaR, *, is_described: bool = True
) -> DispatchProblem:
    """The problem before any update. Each update gives the next."""

    def problem_of(data: Data, situation: Situation, planned: Planned) -> DispatchProblem:
        def complete_update(changes: Data, x: Floats) -> Data:
            # Data that were read and sent back hold a memory, which is the planner's to write.
            after, x = read_situation({**data, **changes, "memory": None}), planned.nearest(x)
            memory = remembered(system, situation, planned.case, x, after, set(changes))
            return {**changes, "memory": memory.model_dump(mode="json")}

        def on_update(**data: Any) -> Revision:
            later = Planned.of(system.case(after := read_situation(data)))
            return revision(planned, later, problem_of(data, after, later))

        return DispatchProblem(
            planned,
            risk,
            situation,
            is_described=is_described,
            data=data,
            complete_update=complete_update,
            on_update=on_update,
            steady=STEADY,
        )

    if not system.grid.of_kind("slow", "battery"):
        raise InputError("The grid has no slow unit and no battery, so there is nothing to plan.")
    first = Situation()
    return problem_of(first.model_dump(), first, Planned.of(system.case(first)))


def plan_problem(
    case: Case, risk: Mean | CVaR, levels: Sequence[Resolution] | None = None
) -> DispatchProblem:
    """The problem of one case, which takes no updates."""
    return DispatchProblem(Planned.of(case), risk, Situation(), levels)
