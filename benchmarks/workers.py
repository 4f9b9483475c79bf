"""What workers gain and cost, how much of a run is the user's function, and memory over a run."""

import time

import numpy as np
import psutil

import mlmc_stream as ms
from benchmarks import small_models
from benchmarks.output import progress, table
from mlmc_stream.apps.dispatch import dispatch
from mlmc_stream.runtime.reserve import end_spares

LONG_SECONDS = 4.0
_in_function = [0.0]


def hedge_sample(x, level, n, rng):
    """The squared error of a static hedge of an Asian call, on 8·2^level Euler steps."""
    steps = 8 * 2**level
    moves = 0.2 * rng.standard_normal((steps, n)) / np.sqrt(steps)
    values, gradients = [None, None], [None, None]
    for side in range(1 + (level > 0)):
        prices = np.cumprod(1 + moves.reshape(-1, 1 + side, n).sum(axis=1), axis=0)
        holdings = np.column_stack([np.ones(n), prices[-1] - 1])
        miss = holdings @ x - np.maximum(prices.mean(axis=0) - 1, 0)
        values[side], gradients[side] = miss**2, 2 * miss[:, None] * holdings
    return ms.Pair(*values, *gradients)


def timed_sample(*arguments):
    started = time.thread_time()
    pair = hedge_sample(*arguments)
    _in_function[0] += time.thread_time() - started
    return pair


def jobs():
    """Each takes `work` and `workers`."""
    model = ms.Simulator(timed_sample, lambda level: 2.0**level)
    hedge, call = ms.Problem(model, [0.0, 0.0], [(-2, 2)] * 2, convex=True), small_models.call()
    day = dispatch()
    return {
        "`Simulator`, `estimate`": lambda **how: ms.estimate(hedge, seed=1, **how),
        "`Simulator`, `newton`": lambda **how: ms.minimize(hedge, method="newton", seed=1, **how),
        "`Simulator`, `descent`": lambda **how: ms.minimize(hedge, method="descent", seed=1, **how),
        "`SDE`, `estimate`": lambda **how: ms.estimate(call, seed=1, **how),
        "dispatch, `descent`": lambda **how: ms.minimize(day, seed=1, **how),
    }


def seconds(job, **how):
    started = time.perf_counter()
    job(**how)
    return time.perf_counter() - started


def work_for(job, wanted):
    """The work that takes about that long in this process."""
    job(work=1e3, workers=0)
    return max(job(budget=wanted, workers=0).work, 100)


def scaling(job, work, repeats=3):
    job(work=work / 200, workers=2)
    times = [[seconds(job, work=work, workers=w) for w in (1, 2)] for _ in range(repeats)]
    one, two = np.median(times, axis=0)
    return f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}×"


def default_against_none(job, work, repeats):
    """The ratio of their times, with workers in reserve and then with none."""
    job(work=min(work, 1e3), workers=1)
    figures = []
    for prepare in (lambda: None, end_spares):
        # In pairs, since the machine's speed drifts.
        pairs = []
        for _ in range(repeats):
            prepare()
            pairs.append([seconds(job, work=work, workers=workers) for workers in (0, None)])
        figures.append(f"{np.median([default / alone for alone, default in pairs]):.2f}")
    return f"{np.median(pairs, axis=0)[0]:.3f}", *figures


def share_in_function(job, work):
    before, started = _in_function[0], time.process_time()
    job(work=work, workers=0)
    return f"{(_in_function[0] - before) / (time.process_time() - started):.1%}"


def megabytes():
    """Of this process, and of the largest worker."""
    own = psutil.Process()
    children = [child.memory_info().rss for child in own.children(recursive=True)]
    return own.memory_info().rss / 1e6, max(children, default=0) / 1e6


def memory(job, budget=10):
    history = []

    def note(report):
        if not history or report.seconds > history[-1][0].seconds + 0.5:
            history.append((report, megabytes()))

    job(budget=budget, workers=2, on_progress=note)
    (_, early), (last, late) = history[len(history) // 4], history[-1]
    sizes = (f"{before:.0f} → {after:.0f}" for before, after in zip(early, late, strict=True))
    print(f"Dispatch on two workers for {budget} s, with memory after a quarter and at the end:\n")
    table(["Sampling", "Coordinator, MB", "Worker, MB"], [[f"{last.utilisation:.0%}", *sizes]])


if __name__ == "__main__":
    gains, defaults, shares = [], [], []
    for name, job in jobs().items():
        progress(name)
        work = work_for(job, 1.0)
        gains.append([name, *scaling(job, LONG_SECONDS * work)])
        if name.endswith("`descent`"):  # Its steps grow as it goes.
            gains.append([name, *scaling(job, 10 * LONG_SECONDS * work, repeats=1)])
        if name.startswith("`Simulator`"):
            shares.append([name, *(share_in_function(job, size * work) for size in (0.1, 3))])
        if name.endswith("`descent`") or name.startswith("`SDE`"):
            for size, repeats in ((0.02, 9), (0.4, 5), (LONG_SECONDS / 2, 3)):
                defaults.append([name, *default_against_none(job, size * work, repeats)])
    table(["Long job", "One worker, s", "Two workers, s", "Gain"], gains)
    header = ["Job", "`workers=0`, s", "Default ÷ that, workers in reserve", "With none in reserve"]
    table(header, defaults)
    table(["Share of the CPU time in the user's function", "Job of 0.1 s", "Job of 3 s"], shares)
    memory(job)
