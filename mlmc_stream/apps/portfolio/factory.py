"""The portfolio problem, from the parameters that a user gives."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.optimize import LinearConstraint

from mlmc_stream import CVaR, InputError, Mean, Plan, Problem, RiskConstraint
from mlmc_stream.apps.parameters import Origin, check_parameters
from mlmc_stream.apps.portfolio.market import read_market
from mlmc_stream.apps.portfolio.model import Wealth
from mlmc_stream.apps.portfolio.outcome import outcome
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import unknown_name
from mlmc_stream.core.protocols import Data
from mlmc_stream.runtime.blas import single_threaded

Money = Annotated[float, Field(gt=0, le=1e15)]
Signed = Annotated[float, Field(ge=-1, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[float, Field(gt=0, le=0.999)]

MAX_WEIGHTS = 2000
_LEAST_PATHS, _MOST_PATHS = 10_000, 400_000


def portfolio(
    prices: Path | None = None,
    assets: list[str] | None = None,
    returns: Literal["lognormal", "normal", "bootstrap"] = "lognormal",
    rows_per_period: Annotated[int, Field(ge=1, le=100_000)] = 1,
    mean: list[Signed] | None = None,
    volatility: list[Annotated[float, Field(ge=0, le=3)]] | None = None,
    correlation: list[list[Signed]] | None = None,
    periods: Annotated[int, Field(ge=1, le=260)] = 1,
    wealth: Money = 100.0,
    holdings: dict[str, Share] | None = None,
    trading_cost: Annotated[float, Field(ge=0, le=0.2)] = 0.0,
    max_weight: Annotated[float, Field(gt=0, le=1)] = 1.0,
    risk: Literal["terminal", "nested"] = "terminal",
    cvar_level: Level | list[Level] = 0.95,
    cvar_weight: Share = 1.0,
    target: Money | None = None,
    by_period: bool = False,
) -> Problem:
    """Choose long-only weights, restored at the start of each period, for the least risk.

    prices: a CSV file with a column of dates and a column for each asset.
    assets: the columns to use or, without prices, the assets' names.
    mean, volatility, correlation: of one period's log returns; they override what prices imply.
    holdings: the shares of wealth held now, by asset. The rest is cash.
    trading_cost: a share of the value traded.
    cvar_level: under nested risk, optionally one for each period.
    target: the least expected final wealth.
    by_period: each period has its own weights.
    """
    given = _checked(locals())
    with single_threaded():
        market = read_market(given)
    names, periods = market.names, given["periods"]
    sets = periods if given["by_period"] else 1
    if len(names) * sets > MAX_WEIGHTS:
        raise InputError(f"There are {len(names) * sets:,} weights; the limit is {MAX_WEIGHTS:,}.")
    if given["max_weight"] * len(names) < 1 - 1e-12:
        raise InputError(f"With {len(names)} assets, max_weight must be at least 1/{len(names)}.")
    if given["returns"] == "normal" and periods > 1:
        raise InputError("Normal returns can take wealth below 0: use them for one period only.")
    risks = _risks(given)
    model = Wealth(
        periods, sets > 1, risks if len(risks) > 1 else (), market.basis, given["returns"]
    )
    data = {
        key: given[key] for key in ("wealth", "trading_cost", "target") if given[key] is not None
    }
    data |= market.data | {"holdings": _shares(given["holdings"] or {}, names)}

    def problem_of(**data: Any) -> Problem:
        for key in data.keys() & {"mean", "volatility", "holdings"}:
            if len(data[key]) != len(names):
                raise InputError(f"{key} has {len(data[key])} numbers for {len(names)} assets.")
        _checked(_as_parameters(data, names))
        if data["holdings"].sum() > 1 + 1e-6:
            raise InputError(f"holdings add up to {data['holdings'].sum():g}, which is over 1.")
        most = richest(model, data, given["max_weight"])[1]
        if data.get("target", 0) > most:
            raise InputError(f"The target is out of reach: expected wealth is at most {most:.6g}.")
        return Problem(
            model,
            np.full(sets * len(names), 1 / len(names)),
            bounds=[(0, given["max_weight"])] * (sets * len(names)),
            constraints=[*reach, budgets],
            risk=Mean() if model.risks else risks[0],
            data=data,
            names=names if sets == 1 else [f"{name}@{t}" for t in range(sets) for name in names],
            convex=periods == 1 and not data["holdings"].any(),
            on_update=problem_of,
            details=details,
        )

    def details(plan: Plan, **data: Any) -> dict[str, Any]:
        weights = model.weights(plan.x)[:sets].T.tolist()
        paths = int(np.clip(plan.work / periods / 25, _LEAST_PATHS, _MOST_PATHS))
        file = given["prices"] and str(given["prices"].absolute())
        return {
            "weights": {name: row[0] for name, row in zip(names, weights, strict=True)},
            "weights_by_period": dict(zip(names, weights, strict=True)),
            **outcome(model, data, plan.x, risks[0].level, paths, plan.seed),
            "parameters": given | market.stated | _as_parameters(data, names) | {"prices": file},
        }

    budgets = LinearConstraint(np.kron(np.eye(sets), np.ones(len(names))), 1, 1)
    reach = [RiskConstraint(Mean(), 0.0, output=1)] if "target" in data else []
    return problem_of(**data)


def richest(model: Wealth, data: Data, max_weight: float) -> tuple[Floats, float]:
    """The weights with the highest expected final wealth before costs, and that wealth."""
    expected = model.market(data).expected
    weights = np.clip(1 - max_weight * (-expected).argsort().argsort(), 0, max_weight)
    return weights, data["wealth"] * float(weights @ expected) ** model.periods


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    for name in (name for name, value in given.items() if hasattr(value, "columns")):
        raise InputError(f"{name} is matched by position, not label: pass its .to_numpy().")
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in given.items()}
    return check_parameters(portfolio, plain, Origin(Path()))


def _as_parameters(data: Data, names: list[str]) -> dict[str, Any]:
    plain = {key: np.asarray(value).tolist() for key, value in data.items()}
    held = zip(names, plain["holdings"], strict=True)
    return plain | {"holdings": {name: share for name, share in held if share}}


def _shares(holdings: dict[str, float], names: list[str]) -> Floats:
    for name in holdings.keys() - set(names):
        raise unknown_name("asset in holdings", name, names)
    return np.array([holdings.get(name, 0.0) for name in names])


def _risks(given: dict[str, Any]) -> list[CVaR]:
    count, levels = given["periods"] if given["risk"] == "nested" else 1, given["cvar_level"]
    if isinstance(levels, list) and len(levels) != count:
        raise InputError(f"cvar_level lists {len(levels)} levels, but this risk takes {count}.")
    return [CVaR(float(level), given["cvar_weight"]) for level in np.broadcast_to(levels, count)]
