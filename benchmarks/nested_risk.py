"""Nested CVaR: CPU time against plain nested Monte Carlo, and cost against accuracy by depth.

Run from the repository's root: python -m benchmarks.nested_risk [race|exponents|bounds]
"""

import math
import sys
import time

import numpy as np

import mlmc_stream as ms
from benchmarks.output import curves, progress, table
from tests.models.multistage import examples

LEVEL = 0.95
GRADIENT = np.array(examples.VOLATILITY["gradient"])
PLAIN_METHODS = "Plain: mean gradient of the worst 5%", "Plain: G·1(Z > u)/0.05, given the exact u"
TOLERANCES = {2: 0.016 / 2 ** np.arange(4), 3: 0.05 / 2 ** np.arange(4), 4: (0.16, 0.08, 0.04)}


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def root_mean_square(errors):
    return math.sqrt(np.square(errors).sum() / len(errors))


class Plain:
    """Random outer and inner samples on the same kernel."""

    def __init__(self):
        problem = examples.volatility("random")
        self.trees = problem.model.trees(problem.x0.size, problem.data)
        self.x = problem.x0
        self.sample(0, 16, ms.Stream(0))
        self.squared_bias = self.moments(2, 2_000_000)[0]
        self.variances = self.moments(5, 100_000)[1]

    def sample(self, doublings, n, stream):
        noise = self.trees.outer_noise(n, stream)
        return self.trees.risks(self.x, doublings, False, noise, np.arange(n), stream, 1)

    def moments(self, doublings, n):
        """The squared bias, and the variance of one outer sample under each method."""
        streams = (ms.Stream(1, offset=offset) for offset in range(0, n, 4000))
        parts = zip(*(self.sample(doublings, 4000, stream) for stream in streams), strict=True)
        values, slopes = (np.concatenate(part, axis=1)[0, :, 0] for part in parts)
        slopes, edge = slopes[np.argsort(values)], math.ceil(LEVEL * n)
        centre = slopes[edge - n // 200 : edge + n // 200].mean(axis=0)
        weights = (np.arange(n) >= edge)[:, None] / (1 - LEVEL)
        variances = [((slopes - shift) * weights).var(axis=0).sum() for shift in (centre, 0)]
        error = slopes[edge:].mean(axis=0) - GRADIENT
        return error @ error - variances[0] / n, variances

    def leaf_seconds(self):
        return timed(self.sample, 5, 2000, ms.Stream(2))[1] / 2000 / 512

    def best(self, rmse, variance):
        """The inner size that takes the fewest leaves, and their number. The bias falls as 1/M."""
        sizes = 2 ** np.arange(6, 14, 0.125)
        room = np.maximum(rmse**2 - self.squared_bias * (64 / sizes) ** 2, 1e-100)
        leaves = variance / room * sizes
        return sizes[leaves.argmin()], leaves.min()


def race():
    plain, problem, rows = Plain(), examples.volatility(), []
    ms.estimate(problem, rmse=1.0, of="gradient", workers=0, seed=0)
    for share, seeds in ((0.01, 100), (0.003, 40)):
        rmse, errors, seconds, leaf_seconds = share * np.linalg.norm(GRADIENT), [], [], []
        for seed in range(seeds):
            run, own = timed(ms.estimate, problem, rmse, "gradient", workers=0, seed=seed)
            errors.append(run.gradient - GRADIENT)
            seconds.append(own)
            leaf_seconds.append(plain.leaf_seconds())
        ours, real = np.mean(seconds), share * root_mean_square(errors) / rmse
        name = f"`ms.estimate`, {seeds} seeds, real RMSE {real:.2%}"
        rows.append((f"{share:.1%}", name, "", f"{ours:.3f}", ""))
        for name, variance in zip(PLAIN_METHODS, plain.variances, strict=True):
            size, leaves = plain.best(rmse, variance)
            theirs = leaves * np.mean(leaf_seconds)
            rows.append(("", name, f"{size:.0f}", f"{theirs:.2f}", f"{theirs / ours:.0f}×"))
    table(["RMSE", "Method", "Best inner size", "CPU seconds", "Our speed-up"], rows)


def exponents(seeds=3):
    rows, fits, series = [], [], {}
    for stages, tolerances in TOLERANCES.items():
        problem, costs = examples.three_assets(stages), []
        ms.estimate(problem, samples_per_level=[32], workers=0)
        for rmse in tolerances:
            progress(f"T = {stages}, ε = {rmse}")
            runs = [timed(ms.estimate, problem, rmse, workers=0, seed=s) for s in range(seeds)]
            assert all(run.success for run, _ in runs)
            errors = [run.value - examples.EQUAL_WEIGHT_VALUES[stages] for run, _ in runs]
            seconds, work = np.mean([(seconds, run.work) for run, seconds in runs], axis=0)
            costs.append((seconds, work))
            real = root_mean_square(errors)
            rows.append((stages, rmse, f"{real:.2g}", f"{seconds:.2f}", f"{work:.1e}"))
        slopes = np.polyfit(np.log(tolerances), np.log(costs), 1)[0]
        fits.append((stages, *(f"ε^{slope:.1f}" for slope in slopes), f"ε^-{stages + 1}"))
        series[f"T = {stages}"] = tolerances, [seconds for seconds, _ in costs]
    table(["Stages", "ε", "Real RMSE", "CPU seconds", "Work"], rows)
    table(["Stages", "Fitted time", "Fitted work", "Plain nesting, in theory"], fits)
    curves("nested_risk", series, "RMSE ε of the value", "CPU seconds")


def bounds(runs=100):
    problem, best = examples.volatility(), examples.VOLATILITY_OPTIMUM
    estimates = [ms.estimate(problem, rmse=0.02, workers=0, seed=seed) for seed in range(runs)]
    values = sum(abs(e.value - examples.VOLATILITY["value"]) <= e.value_error for e in estimates)
    plans = [ms.minimize(problem, tol=0.01, workers=0, seed=seed) for seed in range(runs)]
    misses = [plan.x - best["x"] for plan in plans]
    true_gaps = [miss @ examples.VOLATILITY_HESSIAN @ miss / 2 for miss in misses]
    gaps = sum(plan.success and gap <= plan.gap for gap, plan in zip(true_gaps, plans, strict=True))
    rows = ("The value's interval, `rmse=0.02`", values), ("The gap, `tol=0.01`", gaps)
    table(["95% bound at T = 2", f"Held, of {runs} runs"], rows)


if __name__ == "__main__":
    parts = {"race": race, "exponents": exponents, "bounds": bounds}
    for name in sys.argv[1:] or parts:
        parts[name]()
