"""One sentence for each way that a method can stop."""

from mlmc_stream.core.problem import Problem

_REASONS = {
    "converged": "Converged",
    "budget": "Stopped at the cap on time or work",
    "out_of_reach": "Stopped because the tolerance is out of reach",
    "samples": "Drew the given samples",
    "interrupted": "Interrupted",
    "not_telescoping": "Stopped because the levels do not telescope (a coarse term lacks the mean "
    "of the level below; diagnose shows where)",
    "bias": "Stopped because the corrections do not shrink from level to level",
    "stalled": "Stopped because no more progress can be proved",
    "unbounded": "The problem is unbounded: the objective falls without limit. Stopped",
    "infeasible": "The risk constraints are infeasible near this point. Stopped",
    "diverged": "Stopped because x grows without limit (an unbounded problem, or too large a "
    "learning rate)",
}


def estimate_message(status: str, rmse: float, asked: float | None) -> str:
    reason = _REASONS[status]
    wish = "" if asked is None else f" ({asked:.3g} was asked for)"
    return f"{reason}, with an RMSE of {rmse:.3g}{wish}."


def plan_message(
    status: str, done: str, gap: float | None, tol: float | None, problem: Problem
) -> str:
    """`done` says how many steps or rounds were taken."""
    reason = _REASONS[status]
    if gap is None:
        return f"{reason} after {done}." + " No bound on the gap shows that tol is met." * bool(tol)
    optimum = "the optimum" if problem.convex else "a local optimum"
    wish = "" if tol is None else f" ({tol:.3g} was asked for)"
    return f"{reason} after {done}, within {gap:.3g} of {optimum} at 95% confidence{wish}."
