"""Time to a true optimality gap: ms.minimize on an ms.SDE beside single-level JAX with optax Adam.

Both use float64 Milstein paths with 2^(l+1) steps on level l, warm, on one core, in CPU time. A
contender reaches a gap if the median over seeds of its true gap is no larger. Adam's level,
learning rate, batch and number of steps are tuned against the true optimum at no charge, and it
averages the second half of its iterates. mlmc-stream gets the gap as `tol` and proves it; a second
column gives it the same free knowledge as Adam, of the loosest `tol` that is enough.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import one_core  # noqa: F401

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.optimize import LinearConstraint

import mlmc_stream as ms
from tests import known

jax.config.update("jax_enable_x64", True)
GAPS = 1e-3, 1e-4
MOST_SECONDS, FINEST_LEVEL = 10.0, 6
BATCHES, RATES = (16, 128), (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
CHUNK_SAMPLES = 512


class Case(NamedTuple):
    problem: ms.Problem
    gap: Callable[[Any], float]
    loss: Callable[[Any, Any], Any]
    """The mean loss in JAX, of x and Brownian increments of shape (steps, samples, components)."""
    project: Callable[[Any, Any], Any]
    """In the metric of Adam's steps, without which it would not converge on a constraint."""


def linear_quadratic() -> Case:
    exact = known.LinearQuadratic()
    mix, decay, goal = exact.mix, exact.decay, exact.goal
    model = ms.SDE(
        initial=lambda x: np.ones(10),
        drift=lambda t, s, x: mix @ x - decay * s,
        diffusion=lambda t, s, x: 0.5 * s,
        loss=lambda s, x: np.sum((s - goal) ** 2) / 2,
        steps=2,
    )

    def loss(x: Any, increments: Any) -> Any:
        # The state is linear in the control, so nothing needs differentiating along the path.
        step = 1 / len(increments)

        def advance(carry: Any, increment: Any) -> Any:
            factor = known.milstein_factors(increment, step, -decay, 0.5)
            return (carry[0] * factor, carry[1] * factor + step), None

        ones = jnp.ones_like(increments[0])
        (free, response), _ = jax.lax.scan(advance, (ones, 0 * ones), increments)
        return ((free + response * (mix @ x) - goal) ** 2).sum(axis=1).mean() / 2

    problem = ms.Problem(model, np.zeros(10))
    return Case(problem, lambda x: exact.value(x) - exact.best(), loss, lambda x, scales: x)


def newsvendor() -> Case:
    exact = known.Newsvendor()
    model = ms.SDE(
        initial=lambda x: exact.demand,
        drift=lambda t, s, x: 0.3 * s,
        diffusion=lambda t, s, x: exact.volatility * s,
        loss=lambda s, x: np.sum(x - exact.price * np.minimum(x, s)),
        steps=2,
    )

    def loss(x: Any, increments: Any) -> Any:
        factors = known.milstein_factors(increments, 1 / len(increments), 0.3, exact.volatility)
        return (x - exact.price * jnp.minimum(x, exact.demand * factors.prod(0))).sum(1).mean()

    def project(x: Any, scales: Any) -> Any:
        """The total is piecewise linear in the multiplier, so one table inverts it."""
        knots = jnp.sort(jnp.concatenate([x / scales, (x - 2.5) / scales]))[::-1]
        totals = jnp.clip(x - knots[:, None] * scales, 0, 2.5).sum(axis=1)
        return jnp.clip(x - jnp.maximum(jnp.interp(9.0, totals, knots), 0) * scales, 0, 2.5)

    budget = LinearConstraint(np.ones(5), ub=9)
    problem = ms.Problem(model, np.full(5, 0.1), [(0, 2.5)] * 5, budget)
    return Case(problem, lambda x: exact.value(x) - exact.best(), loss, project)


@cache
class Adam:
    """Runs in chunks of steps. Normals have a jit of their own, which is faster than fusing."""

    def __init__(self, case: Case, level: int, batch: int) -> None:
        self.case, self.start = case, jnp.array(case.problem.x0)
        shape = CHUNK_SAMPLES // batch, 2 ** (level + 1), batch, self.start.size
        self.draw = jax.jit(
            lambda key, chunk: jax.random.normal(jax.random.fold_in(key, chunk), shape)
        )
        self.scaling = optax.scale_by_adam()
        self.one_rate = jax.jit(self.chunk)
        self.seconds, self.generator = min(
            (self.time_of_chunk(name), name) for name in ("threefry2x32", "rbg")
        )
        self.all_rates = jax.jit(jax.vmap(self.chunk, (0, 0, None)))

    def chunk(self, rate: Any, carry: Any, normals: Any) -> Any:
        def step(carry: Any, own: Any) -> Any:
            x, state = carry
            gradient = jax.grad(self.case.loss)(x, own * len(own) ** -0.5)
            direction, state = self.scaling.update(gradient, state)
            move = rate / jnp.sqrt(1 + state.count / 50) * direction
            x = self.case.project(x - move, 1 / (jnp.sqrt(state.nu) + 1e-8))
            return (x, state), x

        carry, iterates = jax.lax.scan(step, carry, normals)
        return carry, iterates.mean(axis=0)

    def time_of_chunk(self, generator: str) -> float:
        key, times = jax.random.key(0, impl=generator), []
        carry = self.start, self.scaling.init(self.start)
        for index in range(8):
            started = time.process_time()
            jax.block_until_ready(self.one_rate(0.1, carry, self.draw(key, index)))
            times.append(time.process_time() - started)
        return min(times)

    def gaps(self, seed: int) -> Iterator[tuple[int, list[float]]]:
        """At counts of chunks that grow by a quarter, the true gap for each learning rate."""
        key, means, due = jax.random.key(seed, impl=self.generator), [], 1
        carry = jax.vmap(lambda _: (self.start, self.scaling.init(self.start)))(jnp.array(RATES))
        while True:
            carry, mean = self.all_rates(jnp.array(RATES), carry, self.draw(key, len(means)))
            means.append(np.asarray(mean))
            if len(means) >= due:
                yield len(means), list(map(self.case.gap, np.mean(means[len(means) // 2 :], 0)))
                due = max(due + 1, round(1.25 * due))


def tuned_adam(case: Case, gap: float, seeds: int) -> tuple[float, str]:
    """From the finest level down, until one is too coarse to improve on the best time."""
    best = MOST_SECONDS, "not reached"
    for level in range(FINEST_LEVEL, -1, -1):
        before = best
        for batch in BATCHES:
            adam = Adam(case, level, batch)
            for runs in zip(*map(adam.gaps, range(seeds)), strict=False):
                seconds = runs[0][0] * adam.seconds
                medians = np.median([gaps for _, gaps in runs], axis=0)
                if seconds < best[0] and medians.min() <= gap:
                    best = seconds, f"level {level}, batch {batch}, rate {RATES[medians.argmin()]}"
                if 1.25 * seconds >= best[0]:
                    break
        if best is before:
            break
    return best


def ours(case: Case, tol: float, seeds: int) -> tuple[float, float]:
    """The median time and the median true gap."""
    runs = []
    for seed in range(seeds):
        started = time.process_time()
        plan = ms.minimize(case.problem, tol=tol, seed=seed, workers=0)
        runs.append((time.process_time() - started, case.gap(plan.x)))
    seconds, gap = np.median(runs, axis=0)
    return seconds, gap


def row(name: str, case: Case, gap: float, seeds: int) -> str:
    ours(case, 0.1, 1)
    proven, achieved = loosest = ours(case, gap, seeds)
    for factor in (3, 10, 30):
        if (looser := ours(case, factor * gap, seeds))[1] <= gap:
            loosest = min(loosest, looser)
    theirs, setting = tuned_adam(case, gap, seeds)
    return (
        f"| {name} | {gap:g} | {theirs:.3f} s ({setting}) "
        f"| {proven:.2f} s (gap {achieved:.1e}), {theirs / proven:.2g}× "
        f"| {loosest[0]:.2f} s, {theirs / loosest[0]:.2g}× |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--gaps", type=float, nargs="+", default=GAPS)
    options = parser.parse_args()
    print("| Problem | Gap | Tuned Adam | mlmc-stream, proven | With tol tuned |")
    print("|---|---|---|---|---|")
    cases = {"Linear-quadratic": linear_quadratic(), "Newsvendor": newsvendor()}
    for (name, case), gap in product(cases.items(), options.gaps):
        print(row(name, case, gap, options.seeds), flush=True)


if __name__ == "__main__":
    main()
