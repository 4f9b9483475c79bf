"""The hedging model. Prices and money are discounted to today, so cash earns nothing."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from mlmc_stream import SDE

# Keeps the policy's volatility above zero when the variance and its long-run level are not.
_LEAST_VARIANCE = 1e-6


class Policy(NamedTuple):
    """The variables. With the defaults this is the Black-Scholes delta hedge."""

    delta_share: float = 1.0
    volatility_scale: float = 1.0
    skew: float = 0.0
    band: float = 0.0
    speed: float = 1.0


LOWER = Policy(delta_share=0.0, volatility_scale=0.25, skew=-1.0, band=0.0, speed=0.1)
UPPER = Policy(delta_share=1.5, volatility_scale=3.0, skew=1.0, band=1.0, speed=1.0)


class Option(NamedTuple):
    """The terms that shape the compiled model. All else is data."""

    is_put: bool
    maturity: float
    rebalances: int


def hedge_model(option: Option) -> SDE:
    """The state is the log price, the variance, the shares held, cash, and the costs so far."""
    return SDE(
        initial=_initial,
        drift=_drift,
        diffusion=_diffusion,
        loss=partial(_settle, option),
        horizon=option.maturity,
        dates=np.linspace(0, option.maturity, option.rebalances, endpoint=False),
        at_date=partial(_rebalance, option),
        steps=option.rebalances,
    )


def _initial(x: Any, spot: Any, volatility: Any) -> Any:
    return np.log(spot), volatility**2, 0.0, 0.0, 0.0


def _drift(
    t: Any, s: Any, x: Any, excess_return: Any, reversion: Any, long_run_volatility: Any
) -> Any:
    variance = np.maximum(s[1], 0)
    return excess_return - variance / 2, reversion * (long_run_volatility**2 - variance), 0, 0, 0


def _diffusion(t: Any, s: Any, x: Any, volatility_of_variance: Any, correlation: Any) -> Any:
    root = np.sqrt(s[1])
    loadings = correlation, np.sqrt(1 - correlation**2)
    return [(root, 0), [volatility_of_variance * root * part for part in loadings], *[(0, 0)] * 3]


def _rebalance(option: Option, t: Any, s: Any, x: Any, **data: Any) -> Any:
    log_price, variance, shares, cash, costs = s
    policy, left = Policy(*x), option.maturity - t
    # The variance that the model expects from now to maturity.
    long_run, memory = data["long_run_volatility"] ** 2, -np.expm1(-data["reversion"] * left)
    to_come = long_run * left + (np.maximum(variance, 0) - long_run) * memory / data["reversion"]
    deviation = policy.volatility_scale * np.sqrt(to_come + _LEAST_VARIANCE * left)
    moneyness = (log_price - np.log(_strike(option, data))) / deviation + deviation / 2
    density = np.exp(-(moneyness**2) / 2) / np.sqrt(2 * np.pi)
    target = policy.delta_share * (ndtr(moneyness) - option.is_put) + policy.skew * density
    gap, band = target - shares, policy.band * density
    # The first trade takes up the whole position.
    trade = np.where(t == 0, gap, policy.speed * (gap - np.clip(gap, -band, band)))
    price = np.exp(log_price)
    cost = data["trading_cost"] * np.abs(trade) * price
    return log_price, variance, shares + trade, cash - trade * price - cost, costs + cost


def _settle(option: Option, s: Any, x: Any, **data: Any) -> Any:
    """The loss before the premium, the trading costs, and the payoff."""
    log_price, _, shares, cash, costs = s
    price = np.exp(log_price)
    payoff = np.maximum((price - _strike(option, data)) * (-1 if option.is_put else 1), 0)
    unwinding = data["trading_cost"] * np.abs(shares) * price
    return payoff - cash - shares * price + unwinding, costs + unwinding, payoff


def _strike(option: Option, data: dict[str, Any]) -> Any:
    return data["strike"] * np.exp(-data["rate"] * option.maturity)
