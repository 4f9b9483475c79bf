"""The share of their time that workers spend sampling on a long run, and each process's memory."""

import argparse

import psutil

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import dispatch


def megabytes():
    """Of this process, and of the largest worker."""
    own = psutil.Process()
    children = [child.memory_info().rss for child in own.children(recursive=True)]
    return own.memory_info().rss / 1e6, max(children, default=0) / 1e6


def watch(problem, workers, budget):
    history = []
    ms.minimize(
        problem,
        budget=budget,
        seed=1,
        workers=workers,
        on_progress=lambda progress: history.append(
            (progress, megabytes() if len(history) % 10 == 0 else history[-1][1])
        ),
    )
    early, last = history[len(history) // 4], history[-1]
    memory = [
        f"{before:.0f} → {after:.0f}" for before, after in zip(early[1], last[1], strict=True)
    ]
    # Utilisation is cumulative, so its second half follows by difference.
    half = history[len(history) // 2][0]
    busy = last[0].utilisation * last[0].seconds - half.utilisation * half.seconds
    share = f"{last[0].utilisation:.0%}, {busy / (last[0].seconds - half.seconds):.0%}"
    rate = last[0].work / last[0].seconds
    print(
        f"| {workers} | {share} | {rate:,.0f} | {' | '.join(memory)} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--workers", type=int, nargs="*", default=[0, 1, 2])
    arguments = parser.parse_args()
    day = dispatch(grid="rts-gmlc", start="2020-07-13T00:00")
    print(
        "| Workers | Sampling: all, second half | Work a second | Coordinator MB | Worker MB |\n"
        + "|---" * 5
        + "|"
    )
    for count in arguments.workers:
        watch(day, count, arguments.budget)
