"""Plans, from a point and fresh samples at it."""

from dataclasses import replace

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.results import Estimate, Level, Plan
from mlmc_stream.methods.messages import plan_message
from mlmc_stream.methods.requests import Requests


def plan_of(
    requests: Requests,
    x: Floats,
    score: Estimate,
    levels: tuple[Level, ...],
    gap: float | None,
    multipliers: Floats | None = None,
) -> Plan:
    plan = Plan(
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
    absorbed = requests.problem.absorbed
    return absorbed.plan(plan) if absorbed else plan


def finished(
    requests: Requests, plan: Plan, status: str, tol: float | None, done: str, note: str = ""
) -> Plan:
    """The last plan. It has converged only if its own gap meets tol."""
    if status in ("budget", "converged"):
        is_met = plan.gap is not None and tol is not None and plan.gap <= tol
        status = "converged" if is_met else "budget"
    if requests.problem.constraints.risks and plan.gap is None and status != "infeasible":
        note = f"The risk constraints are not shown to hold. {note}"
    message = plan_message(status, done, plan.gap, tol, requests.problem)
    return replace(
        plan,
        success=status == "converged",
        status=status,
        message=f"{message} {note}".strip(),
        work=requests.ledger.spent,
    )
