"""European and Asian calls to a given RMSE: ms.estimate beside QMCPy's multilevel drivers.

Both price the same Milstein paths, with 2^l steps on level l and the trapezium rule for the
average. Times are mean CPU seconds of a warm process on one core. A tolerance is met if the RMSE
over seeds is within 1.16 of it, and QMCPy is asked for a tighter one until it meets the true one.
`--tune` searches its settings again, which takes up to an hour.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from benchmarks import one_core  # noqa: F401

# isort: split
import numpy as np
import qmcpy
from scipy.special import ndtri

import mlmc_stream as ms
from benchmarks.output import progress, table

SPOT, STRIKE, RATE, VOLATILITY = 100.0, 100.0, 0.05, 0.2
PRICES = {"European": 10.450584, "Asian": 5.763088}
ALLOWED = 1.16
LAST_LEVEL = 14
OWN_SEEDS = 200
TIGHTER = 0.7
POINTS = {
    "lattice": qmcpy.Lattice,
    "shifted net": partial(qmcpy.DigitalNetB2, randomize="DS"),
    "scrambled net": qmcpy.DigitalNetB2,
}

Pricer = Callable[[int], float]
"""From a seed to a price."""


class Score(NamedTuple):
    seconds: float
    ratio: float
    """The RMSE achieved over the RMSE asked for."""


class Setting(NamedTuple):
    """Of QMCPy. It is asked for `share` of the tolerance."""

    driver: str
    points: str
    copies: int
    n_init: int
    share: float = 1.0

    def __str__(self) -> str:
        return (
            f"{self.driver}, {self.copies} × {self.points}, n_init {self.n_init}, "
            f"{self.share:.2g} of the tolerance"
        )


TUNED = {
    ("European", 0.005): Setting("CubMLQMC", "shifted net", 4, 256, 0.7),
    ("European", 0.001): Setting("CubMLQMC", "shifted net", 4, 256, 0.7),
    ("Asian", 0.005): Setting("CubMLQMC", "shifted net", 4, 2048, 0.49),
    ("Asian", 0.001): Setting("CubMLQMC", "shifted net", 4, 2048, 0.49),
}
# QMCPy's seeds in each case. Few favour it, as a miss may then go unseen.
SEEDS = dict(zip(TUNED, (100, 40, 40, 3), strict=True))


def paid(price: Any) -> Any:
    return np.exp(-RATE) * np.maximum(price - STRIKE, 0)


def ours(option: str, rmse: float) -> Pricer:
    if option == "European":
        model = ms.SDE(
            initial=lambda x: SPOT,
            drift=lambda t, s, x: RATE * s,
            diffusion=lambda t, s, x: VOLATILITY * s,
            loss=lambda s, x: paid(s),
        )
    else:
        model = ms.SDE(
            initial=lambda x: (SPOT, 0.0),
            drift=lambda t, s, x: (RATE * s[0], s[0]),
            diffusion=lambda t, s, x: (VOLATILITY * s[0], 0.0),
            loss=lambda s, x: paid(s[1]),
        )
    problem = ms.Problem(model)
    return lambda seed: ms.estimate(problem, rmse, seed=seed, workers=0).value


class MilsteinCall(qmcpy.integrand.AbstractIntegrand):
    """A Brownian bridge of array operations spares QMCPy its dense factor of the covariance."""

    def __init__(self, sampler: Any, option: str, shape: tuple[int, ...] = ()) -> None:
        self.sampler, self.option, self.cost = sampler, option, sampler.d
        self.true_measure = qmcpy.Uniform(sampler)
        super().__init__(dimension_indv=shape, dimension_comb=shape, parallel=False)

    def f(self, x: Any) -> Any:
        """The coarse and fine payoffs, straight from points of the unit cube."""
        normals = ndtri(np.moveaxis(x, -1, 0).clip(1e-16), order="C")
        coarse, fine = None, normals[:1]
        while (steps := len(fine)) < len(normals):
            coarse, fine = fine, np.empty((2 * steps, *fine.shape[1:]))
            fine[::2] = (coarse + normals[steps : 2 * steps] * steps**-0.5) / 2
            fine[1::2] = coarse - fine[::2]
        value = self.payoff(fine)
        return np.stack([0 * value if coarse is None else self.payoff(coarse), value])

    def payoff(self, increments: Any) -> Any:
        step, half = 1 / len(increments), VOLATILITY**2 / 2
        factors = 1 + (RATE - half) * step + increments * (VOLATILITY + half * increments)
        if self.option == "European":
            return paid(SPOT * factors.prod(axis=0))
        path = factors.cumprod(axis=0)
        return paid(SPOT * step * (path.sum(axis=0) + (1 - path[-1]) / 2))

    def dimension_at_level(self, level: int) -> int:
        return 2**level

    def _spawn(self, level: int, sampler: Any) -> "MilsteinCall":
        return MilsteinCall(sampler, self.option, shape=(2,))


def peer(option: str, rmse: float, setting: Setting) -> Pricer:
    def price(seed: int) -> float:
        points = POINTS[setting.points](1, seed=seed, replications=setting.copies)
        rule = getattr(qmcpy, setting.driver)(
            MilsteinCall(points, option),
            rmse_tol=setting.share * rmse,
            n_init=setting.n_init,
            levels_max=LAST_LEVEL,
        )
        try:
            return float(rule.integrate()[0])
        except qmcpy.util.ParameterError:
            return np.inf  # It ran out of lattice points.

    return price


def score(pricer: Pricer, truth: float, rmse: float, seeds: range, most: float = math.inf) -> Score:
    """Stops early once the errors so far rule the pricer out, or it takes over `most` a run."""
    started, squares = time.process_time(), []
    for seed in seeds:
        squares.append(((pricer(seed) - truth) / rmse) ** 2)
        seconds = (time.process_time() - started) / len(squares)
        is_slow = seconds > most * (1 + 1 / len(squares))
        if is_slow or sum(squares) > ALLOWED**2 * min(len(seeds), 2 * len(squares) + 6):
            break
    return Score(seconds, math.sqrt(np.mean(squares)))


def tightened(
    option: str, rmse: float, setting: Setting, seeds: range, most: float = math.inf
) -> tuple[Score, Setting] | None:
    """The setting, asked for ever less until it meets the tolerance; None if that is too slow."""
    while setting.share > 0.1:
        result = score(peer(option, rmse, setting), PRICES[option], rmse, seeds, most)
        progress(f"{option} to {rmse}, {setting}: {result.seconds:.3f} s, {result.ratio:.2f}")
        if result.seconds > most:
            return None
        if result.ratio <= ALLOWED:
            return result, setting
        setting = setting._replace(share=round(TIGHTER * setting.share, 3))
    return None


def tuned(option: str, rmse: float) -> Setting:
    """The drivers on independent points are left out: they take ten times as long or more."""
    seeds = range(1000, 1000 + SEEDS[option, rmse])
    best = tightened(option, rmse, TUNED[option, rmse], seeds)
    for fields in product(("CubMLQMC", "CubMLQMCCont"), POINTS, (4, 8, 16), (32, 256, 2048)):
        most = best[0].seconds if best else math.inf
        best = tightened(option, rmse, Setting(*fields), seeds, most) or best
    return best[1] if best else TUNED[option, rmse]


def row(option: str, rmse: float, setting: Setting) -> tuple[str, ...]:
    own = ours(option, rmse)
    score(own, PRICES[option], rmse, range(1000, 1010))  # Compiles, and lays out the paths.
    mine = score(own, PRICES[option], rmse, range(1, OWN_SEEDS + 1))
    cells = option, str(rmse), f"{1e3 * mine.seconds:.1f} ms", f"{mine.ratio:.2f}"
    if not (best := tightened(option, rmse, setting, range(1, SEEDS[option, rmse] + 1))):
        return *cells, "never meets it", "-", "-", str(setting)
    theirs, setting = best
    achieved = f"{theirs.ratio:.2f} ({SEEDS[option, rmse]} seeds)"
    speed_up = f"{theirs.seconds / mine.seconds:.1f}×"
    return *cells, f"{1e3 * theirs.seconds:.0f} ms", achieved, speed_up, str(setting)


def exact_european(rmse: float) -> Score:
    def price(seed: int) -> float:
        call = qmcpy.FinancialOption(
            qmcpy.DigitalNetB2(1, seed=seed), "EUROPEAN", "CALL", VOLATILITY, SPOT, STRIKE, RATE
        )
        return float(qmcpy.CubQMCNetG(call, abs_tol=2.58 * rmse).integrate()[0])

    return score(price, PRICES["European"], rmse, range(1, 21))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    is_tuning = parser.parse_args().tune
    warnings.simplefilter("ignore")
    settings = {case: tuned(*case) for case in TUNED} if is_tuning else TUNED
    achieved = "Achieved ÷ asked"
    table(
        ("Call", "RMSE", "`ms.estimate`", achieved, "QMCPy", achieved, "Speed-up", "Its setting"),
        [row(*case, setting) for case, setting in settings.items()],
    )
    times = " and ".join(f"{1e3 * exact_european(rmse).seconds:.0f}" for rmse in (0.005, 0.001))
    print(f"Sampling the European call exactly, with no time steps, takes QMCPy {times} ms.")


if __name__ == "__main__":
    main()
