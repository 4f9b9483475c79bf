"""Time to a true optimality gap: ms.minimize on an ms.SDE beside single-level JAX with optax Adam.

Both use float64 Milstein paths with 2^(l+1) steps on level l, warm, on one core, in CPU time. A
contender reaches a gap if the median over seeds of its true gap is no larger. Adam's level,
learning rate, batch and number of steps are tuned against the true optimum at no charge, and it
averages the second half of its iterates. mlmc-stream gets the same free knowledge, of the least
`work` or loosest `tol` that is enough. It is also timed with the gap as `tol`, which it proves.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from benchmarks import one_core  # noqa: F401

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.optimize import LinearConstraint

import mlmc_stream as ms
from benchmarks.output import progress, table
from tests import known

jax.config.update("jax_enable_x64", True)
WORKS = np.geomspace(1e4, 1e7, 25).round(-3)
MOST_SECONDS = 10.0
RATES = tuple(float(f"{rate:.1g}") for rate in np.geomspace(0.01, 100, 13))
CHUNK_SAMPLES = 512
# The level and batch that --tune found best. The learning rate is searched in every run.
TUNED = {
    ("Linear-quadratic", 1e-3): (4, 32),
    ("Linear-quadratic", 1e-4): (6, 64),
    ("Newsvendor", 1e-3): (2, 16),
    ("Newsvendor", 1e-4): (2, 16),
    ("Newsvendor", 1e-5): (4, 8),
}


class Result(NamedTuple):
    seconds: float
    setting: str

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:,.1f} ms ({self.setting})"


NOT_REACHED = Result(MOST_SECONDS, "not reached")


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


def adam_at(case: Case, gap: float, seeds: int, level: int, batch: int, best: Result) -> Result:
    """This setting at its best learning rate, if that beats `best`."""
    adam = Adam(case, level, batch)
    for runs in zip(*map(adam.gaps, range(seeds)), strict=False):
        seconds = runs[0][0] * adam.seconds
        medians = np.median([gaps for _, gaps in runs], axis=0)
        if seconds < best.seconds and np.nanmin(medians) <= gap:
            rate = RATES[np.nanargmin(medians)]
            return Result(seconds, f"level {level}, batch {batch}, rate {rate:g}")
        if 1.25 * seconds >= best.seconds:
            break
    return best


def tuned_adam(case: Case, gap: float, seeds: int, start: tuple[int, int], tune: bool) -> Result:
    """With `tune`, move to a neighbouring level or batch for as long as one is faster."""
    best, waiting, tried = NOT_REACHED, [start], set()
    while waiting:
        level, batch = setting = waiting.pop()
        if setting in tried or level < 0 or not 1 <= batch <= CHUNK_SAMPLES:
            continue
        tried.add(setting)
        before, best = best, adam_at(case, gap, seeds, level, batch, best)
        progress(f"  after level {level}, batch {batch}: {best}")
        if tune and (best is not before or setting == start):
            waiting = [(level + 1, batch), (level, batch * 2), (level, batch // 2)]
            waiting.append((level - 1, batch))
    return best


def ours(case: Case, seeds: int, **options: float) -> tuple[float, float]:
    """The median time and the median true gap."""
    runs = []
    for seed in range(seeds):
        started = time.process_time()
        plan = ms.minimize(case.problem, seed=seed, workers=0, **options)
        runs.append((time.process_time() - started, case.gap(plan.x)))
    seconds, gap = np.median(runs, axis=0)
    return seconds, gap


def tuned_ours(case: Case, gap: float, seeds: int) -> Result:
    best = NOT_REACHED
    for name, values in (
        ("work", WORKS),
        ("tol", [gap * factor for factor in (100, 30, 10, 3, 1)]),
    ):
        for value in values:
            seconds, achieved = ours(case, seeds, **{name: value})
            if achieved <= gap:
                best = min(best, Result(seconds, f"{name} {value:.2g}"))
                break
    return best


def row(name: str, case: Case, gap: float, seeds: int, tune: bool) -> list[str]:
    progress(f"{name}, {gap:g}")
    adam = tuned_adam(case, gap, seeds, TUNED[name, gap], tune)
    ours(case, 1, tol=gap)
    tuned = tuned_ours(case, gap, seeds)
    seconds, achieved = ours(case, seeds, tol=gap)
    proven = Result(seconds, f"true gap {achieved:.1e}")
    gains = [f"{adam.seconds / each.seconds:.3g}×" for each in (tuned, proven)]
    return [name, f"{gap:g}", str(adam), str(tuned), gains[0], str(proven), gains[1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--tune", action="store_true", help="search Adam's level and batch again")
    options = parser.parse_args()
    cases = {"Linear-quadratic": linear_quadratic(), "Newsvendor": newsvendor()}
    rows = [row(name, cases[name], gap, options.seeds, options.tune) for name, gap in TUNED]
    header = "Problem", "True gap", "Adam, tuned", "mlmc-stream, tuned", "Speed-up"
    table([*header, "mlmc-stream, proving the gap", "Speed-up"], rows)


if __name__ == "__main__":
    main()
