"""A running plan, from a point and fresh samples at it."""

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.results import Estimate, Level, Plan
from mlmc_stream.methods.requests import Requests


def plan_of(
    requests: Requests,
    x: Floats,
    score: Estimate,
    levels: tuple[Level, ...],
    gap: float | None,
    multipliers: Floats | None = None,
) -> Plan:
    return Plan(
        x=x.copy(),
        fun=score.value,
        fun_error=score.value_error,
        gap=gap,
        multipliers=multipliers,
        outputs=score.outputs,
        success=False,
        status="running",
        message="Running.",
        levels=levels or score.levels,
        work=requests.ledger.spent,
        seed=requests.seed,
        names=requests.problem.names,
    )
