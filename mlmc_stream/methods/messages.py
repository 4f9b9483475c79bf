"""One sentence for each way that a method can stop."""


def estimate_message(status: str, rmse: float, asked: float | None) -> str:
    reason = {
        "converged": "Converged",
        "budget": "Stopped at the cap on time or work",
        "samples": "Drew the given samples",
        "interrupted": "Interrupted",
        "bias": "Stopped because the corrections do not shrink from level to level",
    }[status]
    wish = "" if asked is None else f" ({asked:.3g} was asked for)"
    return f"{reason}, with an RMSE of {rmse:.3g}{wish}."


def descent_message(status: str, steps: int, tol: float | None) -> str:
    reason = {
        "running": "Running",
        "budget": "Stopped at the cap on time or work",
        "interrupted": "Interrupted",
        "diverged": "Stopped because x grows without limit (an unbounded problem, or too large a "
        "learning rate)",
    }[status]
    unproven = " No bound on the gap shows that tol is met." if tol is not None else ""
    return f"{reason} after {steps:,} steps.{unproven}"
