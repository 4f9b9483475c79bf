"""Coupled Milstein steps a second, with gradient: ms.SDE beside JAX and NumPy, on one core.

Every contender draws its own normals and returns, for each sample, the fine and coarse payoffs
and their gradients, in float64. Each is timed warm, in CPU time, at the best of its settings.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from benchmarks import one_core  # noqa: F401

# isort: split
import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress, table

STRIKE = 100.0
SPOT_VOLATILITY_RATE = np.array([100.0, 0.2, 0.05])
LOCAL_LEVEL = 4
SECONDS = 0.15

Trials = Iterator[tuple[str, int, Callable[[], Any]]]
"""A setting in words, the samples of one call, and that call."""


def european() -> ms.Problem:
    model = ms.SDE(
        initial=lambda x: x[0],
        drift=lambda t, s, x: x[2] * s,
        diffusion=lambda t, s, x: x[1] * s,
        loss=lambda s, x: np.exp(-x[2]) * np.maximum(s - STRIKE, 0),
    )
    return ms.Problem(model, SPOT_VOLATILITY_RATE)


def local_diffusion(xp: Any, s: Any, x: Any) -> Any:
    """The volatility is a sum of bumps in the price, with one parameter for each."""
    distances = (s - np.linspace(50, 200, len(x))) * 0.05
    return s * (0.1 + xp.sum(x / (1 + distances**2)))


def local_volatility(parameters: int) -> ms.Problem:
    model = ms.SDE(
        initial=lambda x: 100.0,
        drift=lambda t, s, x: 0.05 * s,
        diffusion=lambda t, s, x: local_diffusion(np, s, x),
        loss=lambda s, x: np.maximum(s - STRIKE, 0),
    )
    return ms.Problem(model, np.full(parameters, 0.3 / parameters))


def ours(problem: ms.Problem, level: int, sizes: tuple[int, ...]) -> Trials:
    sampler = problem.model.bind(problem.data, {})
    for n in sizes:
        yield f"n = {n}", n, partial(sampler, problem.x0, level, n, ms.Stream(1), 1)


def numpy_european(level: int) -> Trials:
    """Derivatives worked out by hand, and all the steps of a path in one array operation."""
    spot, volatility, rate = SPOT_VOLATILITY_RATE
    rng = np.random.Generator(np.random.SFC64(1))

    def path(increments: Any) -> Any:
        step = 1 / len(increments)
        excess = increments * increments - step
        factors = (1 + rate * step) + volatility * increments + volatility**2 / 2 * excess
        price, inverses = spot * factors.prod(axis=0), 1 / factors
        paid = np.exp(-rate) * (price > STRIKE)
        value, slope = paid * (price - STRIKE), paid * price
        vega = slope * ((increments + volatility * excess) * inverses).sum(axis=0)
        return value, (slope / spot, vega, slope * step * inverses.sum(axis=0) - value)

    def sample(n: int) -> Any:
        fine = rng.standard_normal((2**level, n)) * 2 ** (-level / 2)
        return path(fine), level and path(fine[::2] + fine[1::2])

    for n in (2**power >> level for power in (12, 13, 14, 16)):
        yield f"n = {n}", n, partial(sample, n)


def jax_trials(
    problem: ms.Problem, level: int, sizes: tuple[int, ...], modes: tuple[str, ...]
) -> Trials:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    ready = jax.block_until_ready
    is_european = problem.x0.size == SPOT_VOLATILITY_RATE.size

    def payoff(x: Any, increments: Any, mode: str) -> Any:
        spot, rate = (x[0], x[2]) if is_european else (100.0, 0.05)
        step = 1 / len(increments)

        def advance(s: Any, increment: Any) -> Any:
            diffusion = (lambda s: x[1] * s) if is_european else partial(local_diffusion, jnp, x=x)
            b, slope = jax.jvp(diffusion, (s,), (1.0,))
            return s + rate * s * step + b * (increment + slope / 2 * (increment**2 - step)), None

        advance = jax.checkpoint(advance) if "checkpoint" in mode else advance
        price, _ = jax.lax.scan(advance, spot, increments, unroll=8 if "unrolled" in mode else 1)
        value = jnp.maximum(price - STRIKE, 0) * (jnp.exp(-rate) if is_european else 1)
        return value, value

    def pairs(mode: str, x: Any, normals: Any) -> Any:
        derive = jax.jacfwd if "forward" in mode else jax.grad
        paths = jax.vmap(derive(partial(payoff, mode=mode), has_aux=True), (None, 1))
        fine = normals * 2 ** (-level / 2)
        return paths(x, fine), level and paths(x, fine[::2] + fine[1::2])

    def sample(draw: Any, walk: Any, x: Any) -> Any:
        return ready(walk(x, draw()))

    def generator(n: int, name: str) -> Callable[[], Any]:
        """Normals have a jit of their own, which is faster than one fused with the paths."""
        draw = jax.jit(partial(jax.random.normal, shape=(2**level, n)))
        return partial(draw, jax.random.key(1, impl=name))

    for n in sizes:
        draws = {name: generator(n, name) for name in ("threefry2x32", "rbg")}
        name, draw = min(draws.items(), key=lambda item: seconds(lambda: ready(item[1]())))
        for mode in modes:
            walk, x = jax.jit(partial(pairs, mode)), jnp.array(problem.x0)
            yield f"n = {n}, {mode}, {name}", n, partial(sample, draw, walk, x)


def seconds(call: Callable[[], Any]) -> float:
    """The least CPU time of a call, after one that absorbs any compiling."""
    call()
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return min(times)


def row(task: str, level: int, *contenders: Trials | None) -> tuple[str, ...]:
    """The first contender is ours."""
    progress(task)
    bests = [
        trials and max((n * 2**level / seconds(call) / 1e6, words) for words, n, call in trials)
        for trials in contenders
    ]
    cells = [f"{best[0]:.3g} ({best[1]})" if best else "-" for best in bests]
    rates = [best[0] for best in bests if best]
    return task, *cells, f"{rates[0] / max(rates[1:]):.1f}×"


def start_up(verb: str) -> tuple[str, ...]:
    """The CPU time of a new process up to its first result, with an empty cache and again."""
    progress(f"First {verb}")
    command = [sys.executable, "-m", "benchmarks.sde_steps", verb]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"MLMC_STREAM_CACHE": cache}
        times = [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
    return f"`{verb}`", *(f"{seconds:.1f} s" for seconds in times)


def first_run(verb: str) -> None:
    if verb == "estimate":
        ms.estimate(european(), rmse=0.1, seed=1, workers=0)
    else:
        model = ms.SDE(
            initial=lambda x: 1.0,
            drift=lambda t, s, x: x[0] - s,
            diffusion=lambda t, s, x: 0.5 * s,
            loss=lambda s, x: (s - 2) ** 2,
        )
        ms.minimize(ms.Problem(model, [0.0]), tol=0.01, seed=1, workers=0)
    print(time.process_time())


def rows() -> Iterator[tuple[str, ...]]:
    problem = european()
    for level in (0, 3, 6):
        sizes = tuple(2**power >> level for power in (14, 16, 18))
        modes = tuple(map(" ".join, product(("forward", "reverse"), ("looped", "unrolled"))))
        peers = jax_trials(problem, level, sizes, modes), numpy_european(level)
        own = ours(problem, level, (2048, 8192, 32768, 131072 >> level))
        yield row(f"European call, level {level}", level, own, *peers)
    for parameters in (20, 200):
        problem = local_volatility(parameters)
        peer = jax_trials(problem, LOCAL_LEVEL, (64, 256, 2048), ("reverse", "reverse checkpoint"))
        task = f"Local volatility, {parameters} parameters, level {LOCAL_LEVEL}"
        yield row(task, LOCAL_LEVEL, ours(problem, LOCAL_LEVEL, (256, 2048)), peer, None)


def main() -> None:
    table(("Million fine steps a second", "`ms.SDE`", "JAX", "NumPy", "Speed-up"), rows())
    header = "First result of a process, imports included", "Empty cache", "From the cache"
    table(header, map(start_up, ("estimate", "minimize")))


if __name__ == "__main__":
    first_run(sys.argv[1]) if sys.argv[1:] else main()
