"""Time the compiled building blocks beside the libraries that they replace."""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

from benchmarks import one_core  # noqa: F401

# isort: split
import daqp
import numpy as np

from benchmarks.output import table
from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.elementary import exp, log
from mlmc_stream.kernels.jit import kernel
from mlmc_stream.kernels.random import fill_normals, fill_uniforms

LENGTH = 3000
KNOTS, CHAINS = 25, 28
CAPACITY, RAMP = 100.0, 20.0


@kernel
def exponentials(x: Floats, out: Floats) -> None:
    for i in range(x.size):
        out[i] = exp(x[i])


@kernel
def logarithms(x: Floats, out: Floats) -> None:
    for i in range(x.size):
        out[i] = log(x[i])


def microseconds(call: Callable[[], object]) -> float:
    """The best of 30 rounds of 20 calls; the first round absorbs any compiling."""
    return 1e6 * min(timeit.repeat(call, number=20, repeat=30)) / 20


def vector_rows(rng: np.random.Generator) -> Iterator[tuple[str, ...]]:
    x, out = rng.uniform(0.01, 30, LENGTH), np.empty(LENGTH)
    tasks = {
        "Normals": (partial(fill_normals, 1, 0, out), partial(rng.standard_normal, out=out)),
        "Uniforms": (partial(fill_uniforms, 1, 0, out), partial(rng.random, out=out)),
        "exp": (partial(exponentials, x, out), partial(np.exp, x, out)),
        "log": (partial(logarithms, x, out), partial(np.log, x, out)),
    }
    for name, calls in tasks.items():
        ours, theirs = (LENGTH / microseconds(call) for call in calls)
        rates = f"{ours:.0f} million/s", "NumPy", f"{theirs:.0f} million/s"
        yield f"{name}, {LENGTH:,} a call", *rates, f"{ours / theirs:.1f}×"


def ramp_row(rng: np.random.Generator, spread: float) -> tuple[str, ...]:
    bounds, limits = np.full((KNOTS, CHAINS), CAPACITY), np.full((KNOTS - 1, CHAINS), RAMP)
    ramps = RampChains(0 * bounds, bounds, limits, limits)
    # Many points, since the branch predictor would learn a single one.
    points = rng.normal(CAPACITY / 2, spread, (200, KNOTS, CHAINS))
    steps = rng.uniform(0.1, 1, bounds.shape)
    # The solver gets each chain as a problem of its own, built before the clock starts.
    differences = np.diff(np.eye(KNOTS), axis=0)
    sides = np.repeat([[CAPACITY, RAMP], [0, -RAMP]], [KNOTS, KNOTS - 1], axis=1)
    hessians = [np.diag(1 / column) for column in steps.T]
    gradients = cycle([np.ascontiguousarray(-(x / steps).T) for x in points])
    flat_points, flat_steps = cycle([x.ravel() for x in points]), steps.ravel()

    def solve() -> list[Floats]:
        problems = zip(hessians, next(gradients), strict=True)
        return [daqp.solve(*problem, differences, *sides)[0] for problem in problems]

    def project() -> Floats:
        return ramps.project(next(flat_points), flat_steps)

    np.testing.assert_allclose(project(), np.transpose(solve()).ravel(), atol=1e-5)
    broken = (np.abs(np.diff(points.clip(0, CAPACITY), axis=1)) > RAMP).mean()
    task = f"Ramp projection, {CHAINS} units × {KNOTS} knots, {broken:.0%} of ramps broken"
    ours, theirs = microseconds(project), microseconds(solve)
    return task, f"{ours:.1f} µs", "DAQP", f"{theirs:.0f} µs", f"{theirs / ours:.1f}×"


def main() -> None:
    rng = np.random.default_rng(1)
    rows = [*vector_rows(rng), *(ramp_row(rng, spread) for spread in (1, 10, 30))]
    table(("Task", "mlmc-stream", "Peer", "Peer's figure", "Speed-up"), rows)


if __name__ == "__main__":
    main()
