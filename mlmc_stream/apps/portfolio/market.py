"""The assets and their returns, from the parameters and the price file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mlmc_stream import InputError
from mlmc_stream.apps.portfolio.prices import read_log_prices
from mlmc_stream.apps.portfolio.returns import correlation_root, fit
from mlmc_stream.core.arrays import Floats

MAX_ASSETS = 500
_FEWEST_RETURNS = 10
_MOMENTS = ("mean", "volatility", "correlation")
_DEMO: dict[str, Any] = {
    "assets": ["bonds", "large stocks", "small stocks"],
    "mean": [0.03, 0.06, 0.08],
    "volatility": [0.08, 0.15, 0.22],
    "correlation": [[1, 0.1, 0], [0.1, 1, 0.3], [0, 0.3, 1]],
}


class Market(NamedTuple):
    names: list[str]
    basis: Floats
    """As in `Wealth`."""
    data: dict[str, Floats]
    stated: dict[str, Any]
    """The parameters that were given, or that the demonstration fills in."""


def read_market(given: Mapping[str, Any]) -> Market:
    stated = {key: given[key] for key in ("assets", *_MOMENTS) if given[key] is not None}
    kind, rows = given["returns"], given["rows_per_period"]
    if kind == "bootstrap" and (given["prices"] is None or stated.keys() & set(_MOMENTS)):
        raise InputError("A bootstrap needs prices, and takes no mean, volatility or correlation.")
    if given["prices"] is None:
        if rows != 1:
            raise InputError("rows_per_period needs prices.")
        if stated and not {"mean", "volatility"} <= stated.keys():
            raise InputError("Give prices, or else a mean and a volatility for each asset.")
        stated = stated or _DEMO
        names = stated.get("assets") or [f"asset {i + 1}" for i in range(len(stated["mean"]))]
        _check_names(names)
        moments = {"correlation": np.eye(len(names))} | stated
    else:
        names, logs = read_log_prices(given["prices"], given["assets"])
        _check_names(names)
        if len(logs) < rows + _FEWEST_RETURNS:
            raise InputError(
                f"{given['prices']} has {len(logs)} dates, and {rows + _FEWEST_RETURNS} are needed."
            )
        if kind == "bootstrap":
            return Market(names, np.exp(logs[rows:] - logs[:-rows]), {}, stated)
        changes = np.diff(logs, axis=0)
        fitted = fit(changes if kind == "lognormal" else np.expm1(changes), rows)
        moments = dict(zip(_MOMENTS, fitted, strict=True)) | stated
    count = len(names)
    if any(len(row) != count for row in [moments["correlation"], *moments["correlation"]]):
        raise InputError(f"correlation must have {count} rows of {count} numbers.")
    data = {key: np.array(moments[key], dtype=float) for key in ("mean", "volatility")}
    root = correlation_root(np.array(moments["correlation"], dtype=float))
    return Market(names, root, data, stated)


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MAX_ASSETS:
        raise InputError(f"A portfolio needs 2 to {MAX_ASSETS} assets, not {len(names)}.")
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(f"The asset {name!r} is named twice.")
