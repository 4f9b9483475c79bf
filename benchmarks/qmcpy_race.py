"""European and Asian calls to a given RMSE: ms.estimate beside QMCPy's multilevel drivers.

Both price the same Milstein paths, with 2^l steps on level l and the trapezium rule for the
average. Times are mean CPU seconds of a warm process on one core. QMCPy's drivers and settings are
tried fastest first, and the first whose RMSE over seeds is within 1.16 of the request counts.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import one_core  # noqa: F401

# isort: split
import numpy as np
import qmcpy
from scipy.special import ndtri

import mlmc_stream as ms

SPOT, STRIKE, RATE, VOLATILITY = 100.0, 100.0, 0.05, 0.2
PRICES = {"European": 10.450584, "Asian": 5.763088}
ALLOWED = 1.16
LAST_LEVEL = 13

Pricer = Callable[[int], float]
"""From a seed to a price."""


class Score(NamedTuple):
    seconds: float
    ratio: float
    """The RMSE achieved over the RMSE asked for."""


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


def peers(option: str, rmse: float) -> dict[str, Pricer]:
    def price(driver: Any, points: Any, first: int, seed: int) -> float:
        integrand = MilsteinCall(points(1, seed=seed), option)
        rule = driver(integrand, rmse_tol=rmse, n_init=first, levels_max=LAST_LEVEL)
        try:
            return float(rule.integrate()[0])
        except qmcpy.util.ParameterError:
            return np.inf  # It ran out of lattice points.

    pricers = {
        driver.__name__: partial(price, driver, qmcpy.IIDStdUniform, 256)
        for driver in (qmcpy.CubMLMC, qmcpy.CubMLMCCont)
        if rmse > 0.002  # Beyond, they take seconds and gigabytes.
    }
    kinds = {
        "lattice": qmcpy.Lattice,
        "shifted net": partial(qmcpy.DigitalNetB2, randomize="DS"),
        "scrambled net": qmcpy.DigitalNetB2,
    }
    drivers = qmcpy.CubMLQMC, qmcpy.CubMLQMCCont
    for driver, kind, copies, first in product(drivers, kinds, (8, 32), (32, 256)):
        points = partial(kinds[kind], replications=copies)
        name = f"{driver.__name__}, {copies} × {kind}, n_init {first}"
        pricers[name] = partial(price, driver, points, first)
    return pricers


def score(pricer: Pricer, truth: float, rmse: float, seeds: int) -> Score:
    """Stops early once the errors so far already rule the pricer out."""
    started, squares = time.process_time(), []
    while len(squares) < seeds and sum(squares) <= seeds * ALLOWED**2:
        squares.append(((pricer(len(squares) + 1) - truth) / rmse) ** 2)
    return Score((time.process_time() - started) / len(squares), np.sqrt(np.mean(squares)))


def row(option: str, rmse: float, seeds: int) -> str:
    truth, own, others = PRICES[option], ours(option, rmse), peers(option, rmse)
    own(0)
    mine = score(own, truth, rmse, seeds)
    first = {name: score(pricer, truth, rmse, 1).seconds for name, pricer in others.items()}
    cells = [f"{option} to {rmse}", f"{1e3 * mine.seconds:.0f} ms, {mine.ratio:.2f}"]
    best, missed = None, []
    for name in sorted(first, key=first.get):
        if best and first[name] > 1.2 * best[0].seconds:
            break
        theirs = score(others[name], truth, rmse, seeds)
        if theirs.ratio > ALLOWED:
            missed.append(theirs)
        elif not best or theirs < best[0]:
            best = theirs, name
    if best:
        cells += (f"{1e3 * best[0].seconds:.0f} ms, {best[0].ratio:.2f} ({best[1]})",)
        cells += (f"{best[0].seconds / mine.seconds:.1f}×",)
    else:
        cells += "none meets it", "-"
    quickest = (
        f", from {1e3 * min(missed).seconds:.0f} ms, {min(missed).ratio:.1f}" if missed else ""
    )
    return f"| {' | '.join(cells)} | {len(missed)}{quickest} |"


def exact_european(rmse: float) -> Score:
    def price(seed: int) -> float:
        call = qmcpy.FinancialOption(
            qmcpy.DigitalNetB2(1, seed=seed), "EUROPEAN", "CALL", VOLATILITY, SPOT, STRIKE, RATE
        )
        return float(qmcpy.CubQMCNetG(call, abs_tol=2.58 * rmse).integrate()[0])

    return score(price, PRICES["European"], rmse, 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--rmse", type=float, nargs="+", default=(0.005, 0.001))
    options = parser.parse_args()
    seeds = options.seeds
    warnings.simplefilter("ignore")
    print(f"Time, and achieved over requested RMSE, for {seeds} seeds.\n")
    print("| Call | mlmc-stream | QMCPy | Speed-up | Settings that missed |\n|---|---|---|---|---|")
    for option, rmse in product(PRICES, options.rmse):
        print(row(option, rmse, seeds), flush=True)
    times = " and ".join(f"{1e3 * exact_european(rmse).seconds:.0f}" for rmse in options.rmse)
    print(f"\nSampling the European call exactly, with no time steps, takes QMCPy {times} ms.")


if __name__ == "__main__":
    main()
