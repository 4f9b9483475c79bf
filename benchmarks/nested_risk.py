"""Nested CVaR: CPU time against plain nested Monte Carlo, and cost against accuracy by depth.

Run from the repository's root: python -m benchmarks.nested_risk [race|exponents|bounds]
"""

import math
import sys
import time

import numpy as np

import mlmc_stream as ms
from tests.models.multistage import examples

LEVEL = 0.95
GRADIENT = np.array(examples.VOLATILITY["gradient"])


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


class Plain:
    """Random outer and inner samples on the same kernel."""

    def __init__(self):
        problem = examples.volatility("random")
        self.trees = problem.model.trees(problem.x0.size, problem.data)
        self.x = problem.x0
        self.draw(0, 16, 0)

    def draw(self, doublings, n, seed):
        parts = []
        for offset in range(0, n, 4096):
            stream, count = ms.Stream(seed, offset=offset), min(4096, n - offset)
            noise = self.trees.outer_noise(count, stream)
            parts.append(
                self.trees.risks(self.x, doublings, False, noise, np.arange(count), stream, 1)
            )
        values, slopes = (
            np.concatenate(part, axis=1)[0, :, 0] for part in zip(*parts, strict=True)
        )
        order = np.argsort(values)
        return slopes[order], math.ceil(LEVEL * n)

    def moments(self, doublings, n):
        """Squared bias, seconds for one outer sample, and its variance by way of estimating."""
        (slopes, edge), seconds = timed(self.draw, doublings, n, 1)
        centre = slopes[edge - n // 200 : edge + n // 200].mean(axis=0)
        weights = (np.arange(n) >= edge)[:, None] / (1 - LEVEL)
        variances = {
            "E[G·1(Z > u)]/(1 − a) at the exact u": (slopes * weights).var(axis=0).sum(),
            "the mean of the worst 5%": ((slopes - centre) * weights).var(axis=0).sum(),
        }
        error = slopes[edge:].mean(axis=0) - GRADIENT
        return error @ error - min(variances.values()) / n, seconds / n, variances


def race():
    """The plain times are computed from measured moments. Their bias falls as 1/M."""
    plain, problem = Plain(), examples.volatility()
    squared_bias = plain.moments(2, 2_000_000)[0]
    print(f"plain bias with 64 inner samples: {math.sqrt(squared_bias):.3f}")
    _, seconds, variances = plain.moments(5, 60_000)
    sizes = 2 ** np.arange(6, 14, 0.125)
    ms.estimate(problem, rmse=1.0, of="gradient", workers=0, seed=0)
    for share, seeds in ((0.01, 21), (0.003, 7)):
        rmse = share * np.linalg.norm(GRADIENT)
        runs = [
            timed(ms.estimate, problem, rmse=rmse, of="gradient", workers=0, seed=seed)
            for seed in range(seeds)
        ]
        error = math.sqrt(np.mean([np.sum((run.gradient - GRADIENT) ** 2) for run, _ in runs]))
        ours = np.median([seconds for _, seconds in runs])
        print(f"{share:.1%} = {rmse:.3f}: multilevel {ours:.3f} s, real RMSE {error:.3f}")
        room = np.maximum(rmse**2 - squared_bias * (64 / sizes) ** 2, 1e-100)
        for name, variance in variances.items():
            costs = variance / room * seconds * sizes / 512
            best, size = costs.min(), sizes[costs.argmin()]
            print(f"  plain, {name}: {best:.2f} s at M = {size:.0f}, {best / ours:.0f}×")


def exponents():
    for stages, tolerances in (
        (2, (0.04, 0.02, 0.01, 0.005)),
        (3, (0.16, 0.08, 0.04)),
        (4, (0.6, 0.3, 0.15)),
    ):
        problem, works = examples.three_assets(stages), []
        ms.estimate(problem, samples_per_level=[32], workers=0)
        for rmse in tolerances:
            runs = [timed(ms.estimate, problem, rmse=rmse, workers=0, seed=s) for s in range(3)]
            errors = [run.value - examples.EQUAL_WEIGHT_VALUES[stages] for run, _ in runs]
            works.append(np.median([run.work for run, _ in runs]))
            print(
                f"T = {stages}, ε = {rmse}: {np.median([s for _, s in runs]):.2f} s, "
                f"{works[-1]:.2g} leaves, real RMSE {math.sqrt(np.mean(np.square(errors))):.4f}"
            )
        print(f"T = {stages}: leaves ∝ ε^{np.polyfit(np.log(tolerances), np.log(works), 1)[0]:.1f}")


def bounds(runs=40):
    problem, best = examples.volatility(), examples.VOLATILITY_OPTIMUM
    estimates = [ms.estimate(problem, rmse=0.05, workers=0, seed=seed) for seed in range(runs)]
    covered = sum(abs(e.value - examples.VOLATILITY["value"]) <= e.value_error for e in estimates)
    print(f"the value's 95% interval held in {covered} of {runs} runs")
    plans = [ms.minimize(problem, tol=0.01, workers=0, seed=seed) for seed in range(runs)]
    misses = [plan.x - best["x"] for plan in plans]
    gaps = [miss @ examples.VOLATILITY_HESSIAN @ miss / 2 for miss in misses]
    covered = sum(plan.success and gap <= plan.gap for gap, plan in zip(gaps, plans, strict=True))
    print(f"the gap's 95% bound held in {covered} of {runs} runs")


if __name__ == "__main__":
    parts = {"race": race, "exponents": exponents, "bounds": bounds}
    for name in sys.argv[1:] or parts:
        parts[name]()
