"""A user's factories. E Σ(x − target − Z)² is least at x = min(target, cap)."""

import os
import sys
import time
from pathlib import Path

import numpy as np

import mlmc_stream as ms


def valve(
    target: float = 2.0,
    cap: float = 10.0,
    size: int = 1,
    fault: str = "",
    effort: int = 1,
    offset: Path | None = None,
):
    """`offset` is a file with a number to add to the target; `effort` makes a sample dearer."""
    shift = float(offset.read_text()) if offset else 0.0

    def sample(x, level, n, rng, target, fault, **_):
        if fault == "raise":
            raise ZeroDivisionError("the pump stalled")
        if fault == "crash":
            os._exit(1)
        if fault == "hang":
            time.sleep(100)
        noise = sum(rng.standard_normal((n, x.size)) for _ in range(effort)) / effort**0.5
        miss = x - target - shift - noise
        return ms.Pair((miss**2).sum(axis=1), fine_gradient=2 * miss)

    def problem(**data):
        if data["fault"] == "refuse":
            raise KeyError("valve")
        if data["fault"] == "exit":
            sys.exit(3)
        return ms.Problem(
            ms.Simulator(sample, lambda level: 1.0, max_level=0),
            np.zeros(data["size"]),
            [(-10, data["cap"])] * data["size"],
            data=data,
            on_update=problem,
            details=lambda plan, cap, **_: {"headroom": cap - plan.x},
        )

    return problem(target=target, cap=cap, size=size, fault=fault, note="")


def cascade(target: float = 2.0, fault: str = ""):
    """Level l is off by 2^−l·(1 + Z + x − target) and costs 2^l, so α = 1, β = 2 and γ = 1."""

    def sample(x, level, n, rng, target, fault):
        def term(level, noise):
            miss = x - target - noise[:, :1]
            error = 1 + noise[:, 1] + x - target
            return miss[:, 0] ** 2 + error / 2**level, 2 * miss + 1 / 2**level

        noise = rng.standard_normal((n, 2))
        fine, fine_gradient = term(level, noise)
        if level == 0:
            return ms.Pair(fine, fine_gradient=fine_gradient)
        if fault == "uncoupled":
            noise = rng.standard_normal((n, 2))
        coarse, coarse_gradient = term(level - 1, noise)
        return ms.Pair(fine, coarse + 50 * (fault == "offset"), fine_gradient, coarse_gradient)

    model = ms.Simulator(sample, lambda level: 2.0**level)
    data = {"target": target, "fault": fault}
    return ms.Problem(model, [0.0], [(-10, 10)], data=data, convex=True)


def tracker():
    """It keeps, as NumPy's own types, the plan that each update found."""

    def complete_update(changes, x):
        return {**changes, "last": x, "is_high": x[0] > 1}

    def sample(x, level, n, rng, target, **_):
        miss = x - target - rng.standard_normal((n, 1))
        return ms.Pair(miss[:, 0] ** 2, fine_gradient=2 * miss)

    model = ms.Simulator(sample, lambda level: 1.0, max_level=0)
    data = {"target": 2.0, "last": np.zeros(1), "is_high": False}
    return ms.Problem(model, [0.0], [(-10, 10)], data=data, complete_update=complete_update)
