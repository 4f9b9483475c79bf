"""One-period CVaR portfolio on skfolio's 20 stocks: this library against skfolio's LP.

Both get the lognormal fitted to the daily prices. Both answers are scored on the same four million
fresh scenarios, against the optimum of a far longer run. Needs the `bench` extra.
"""

import argparse
import tempfile
from pathlib import Path
from time import process_time

import numpy as np
from skfolio import RiskMeasure
from skfolio.datasets import load_sp500_dataset
from skfolio.optimization import MeanRisk
from threadpoolctl import threadpool_limits

import mlmc_stream as ms
from benchmarks.output import progress, table
from mlmc_stream.apps.portfolio.factory import portfolio

LEVEL, SCENARIOS, SCORED = 0.95, 10_000, 4_000_000


def simple_returns(prices, count, seed):
    changes = np.diff(np.log(prices.to_numpy()), axis=0)
    rng = np.random.default_rng(seed)
    return np.expm1(rng.multivariate_normal(changes.mean(axis=0), np.cov(changes.T), count))


def scores(prices, weights):
    """The CVaR of each row of weights, in per cent of wealth."""
    parts = [simple_returns(prices, SCORED // 20, [1, part]) @ weights.T for part in range(20)]
    tail = round(SCORED * (1 - LEVEL))
    return -100 * np.partition(np.concatenate(parts), tail, axis=0)[:tail].mean(axis=0)


def timed(function, *arguments, **options):
    started = process_time()
    return function(*arguments, **options), process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    prices = load_sp500_dataset()
    with tempfile.TemporaryDirectory() as folder:
        prices.to_csv(file := Path(folder) / "prices.csv")
        problem, seconds = timed(portfolio, prices=file, cvar_level=LEVEL)
    progress(f"Reading {len(prices):,} dates and fitting took {seconds:.2f} s.")

    def ours(seed, **options):
        return ms.minimize(problem, seed=seed, workers=0, **options).x

    def theirs(returns):
        return MeanRisk(risk_measure=RiskMeasure.CVAR, cvar_beta=LEVEL).fit(returns).weights_

    # These also load each side's code before the clock starts.
    best = ours(99, tol=1e-5)
    theirs(simple_returns(prices, 100, 99))
    ours(99, work=1e4)
    scenarios = (simple_returns(prices, SCENARIOS, seed) for seed in seeds)
    runs = {"skfolio's LP on 10,000 scenarios": [timed(theirs, each) for each in scenarios]}
    for label, options in {
        "`tol=0.005`, which is proven": {"tol": 0.005},
        "`work=2e4`": {"work": 2e4},
        "`work=4e4`": {"work": 4e4},
    }.items():
        runs[f"mlmc-stream, {label}"] = [timed(ours, seed, **options) for seed in seeds]
    optimum, *cvars = scores(
        prices, np.array([best, *(x for run in runs.values() for x, _ in run)])
    )
    excess = np.median(np.reshape(cvars, (len(runs), -1)) - optimum, axis=1)
    times = [np.median([seconds for _, seconds in run]) for run in runs.values()]
    print(f"The optimum is a CVaR of {optimum:.4f}% of wealth. Medians of {len(seeds)} seeds:\n")
    rows = [
        [label, f"{1e3 * seconds:.0f}", f"{times[0] / seconds:.1f}×", f"{over:.4f}"]
        for label, over, seconds in zip(runs, excess, times, strict=True)
    ]
    table(["Solver", "CPU ms", "Speed-up", "CVaR above the optimum"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
