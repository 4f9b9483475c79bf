"""The hedging problem, from the parameters that a user gives."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mlmc_stream import CVaR, InputError, Plan, Problem, Stream
from mlmc_stream.apps.hedging.market import LOWER, UPPER, Option, Policy, hedge_model
from mlmc_stream.apps.parameters import Origin, check_parameters

Price = Annotated[float, Field(gt=0, le=1e9)]
Rate = Annotated[float, Field(ge=-1, le=1)]
Volatility = Annotated[float, Field(gt=0, le=3)]

_COMPARED = {"optimised": None, "delta hedge": Policy(), "no hedge": Policy(delta_share=0.0)}
_COMPARISON_LEVEL, _COMPARISON_PATHS = 1, 20_000


def hedging(
    option: Literal["call", "put"] = "call",
    spot: Price = 100.0,
    strike: Price = 100.0,
    maturity: Annotated[float, Field(ge=1e-3, le=30)] = 0.25,
    rebalances: Annotated[int, Field(ge=1, le=1000)] = 13,
    trading_cost: Annotated[float, Field(ge=0, le=0.2)] = 0.005,
    rate: Rate = 0.0,
    excess_return: Rate = 0.0,
    volatility: Volatility = 0.2,
    long_run_volatility: Volatility = 0.2,
    reversion: Annotated[float, Field(ge=1e-6, le=100)] = 2.0,
    volatility_of_variance: Annotated[float, Field(ge=0, le=5)] = 0.3,
    correlation: Rate = -0.7,
    cvar_level: float = 0.95,
    cvar_weight: float = 1.0,
) -> Problem:
    """Hedge one sold European option by trading its underlying, whose variance is Heston's.

    maturity: in years, as are all rates and volatilities.
    rebalances: evenly spaced trades, the first of them today.
    trading_cost: a share of the value traded, also paid to close the position at maturity.
    excess_return: the underlying's expected return above `rate`.
    volatility, long_run_volatility: the square roots of today's and the long-run variance.
    reversion, volatility_of_variance, correlation: Heston's κ, ξ and ρ.
    """
    data = _checked(locals())
    risk = CVaR(data.pop("cvar_level"), data.pop("cvar_weight"))
    terms = Option(data.pop("option") == "put", data.pop("maturity"), data.pop("rebalances"))
    model = hedge_model(terms)

    def on_update(**data: Any) -> None:
        _checked(data)
        if data["reversion"] * terms.maturity > terms.rebalances * 2:
            raise InputError(
                f"A reversion of {data['reversion']:g} makes the variance swing between dates: "
                f"use at least {np.ceil(data['reversion'] * terms.maturity / 2):g} rebalances."
            )

    def details(plan: Plan, **data: Any) -> dict[str, Any]:
        sampler, stream = model.bind(data, {}), Stream(plan.seed)
        comparison = {}
        for name, policy in _COMPARED.items():
            x = plan.x if policy is None else np.array(policy)
            outputs = np.asarray(sampler(x, _COMPARISON_LEVEL, _COMPARISON_PATHS, stream, 0).fine)
            outputs = outputs.reshape(-1, outputs.shape[-1])  # Antithetic twins count as paths.
            comparison[name] = _summary(outputs[:, 0], outputs[:, 1], risk.level)
        return {
            "policy": dict(zip(Policy._fields, plan.x.tolist(), strict=True)),
            "expected_payoff": float(plan.outputs[2]),
            "expected_trading_costs": float(plan.outputs[1]),
            "comparison": comparison,
            "comparison_paths": _COMPARISON_PATHS,
            "cvar_level": risk.level,
        }

    on_update(**data)
    return Problem(
        model,
        Policy(),
        bounds=list(zip(LOWER, UPPER, strict=True)),
        risk=risk,
        data=data,
        names=Policy._fields,
        on_update=on_update,
        details=details,
    )


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    return check_parameters(hedging, given, Origin(Path()))


def _summary(losses: Any, costs: Any, level: float) -> dict[str, float]:
    value_at_risk = float(np.quantile(losses, level))
    return {
        "mean": float(losses.mean()),
        "value_at_risk": value_at_risk,
        "cvar": value_at_risk + float(np.maximum(losses - value_at_risk, 0).mean()) / (1 - level),
        "trading_costs": float(costs.mean()),
    }
