"""A user's factory. E Σ(x − target − Z)² is least at x = min(target, cap)."""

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
