"""A user's model: E[(x − target − Z)²] is least at x = target, where it is 1."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import mlmc_stream as ms


def build(target: float = 2.0, behaviour: str = "", gate: str = ""):
    if gate:
        print("loading", file=sys.stderr, flush=True)
        deadline = time.monotonic() + 60
        while not Path(gate).exists() and time.monotonic() < deadline:
            time.sleep(0.02)
    if behaviour == "chatty":
        print("from the factory")
        subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)

    def sample(x, level, n, rng):
        if behaviour == "broken":
            raise ZeroDivisionError("the pump stalled")
        if behaviour == "chatty":
            print("from the model")
            os.write(1, b"from a descriptor\n")
            ctypes.CDLL(None).puts(b"from C")
        miss = x[0] - target - rng.standard_normal(n)
        return ms.Pair(miss**2, fine_gradient=2 * miss[:, None])

    model = ms.Simulator(sample, cost=lambda level: 1.0, max_level=0)
    return ms.Problem(model, x0=[0.0], bounds=[(-10, 10)], names=["=valve"])
