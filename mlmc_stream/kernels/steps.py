"""The arithmetic of one step of `descent`, fused because it runs thousands of times a second."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.jit import kernel

# Rows of the state.
ITERATE, AVERAGE, ORIGIN, SCALE, SCALE_CAP, MEAN_SQUARE, REACTION, STEPS, TARGET = range(9)
STATE_ROWS = 9
_FLOOR = 0.03


@kernel
def propose(state: Floats, gradient: Floats, step: int, growth: float) -> None:
    """Fill STEPS and TARGET. `growth` is the batch size relative to the first.

    A variable moves by about scale/√step: its gradient is divided by the root mean square of the
    part that the constraints do not absorb.
    """
    iterate, scale, steps, target = state[ITERATE], state[SCALE], state[STEPS], state[TARGET]
    mean_square, reaction = state[MEAN_SQUARE], state[REACTION]
    weight = 2 / (step + 1)
    typical, free = 0.0, 0
    for i in range(gradient.size):
        square = np.sqrt(growth) * (gradient[i] - reaction[i]) ** 2
        mean_square[i] += weight * (square - mean_square[i])
        steps[i] = np.sqrt(mean_square[i])
    for i in range(gradient.size):
        typical += steps[i] * scale[i]
        free += scale[i] > 0
    typical /= max(free, 1)
    for i in range(gradient.size):
        size = max(scale[i], 1e-100)
        floor = _FLOOR * typical / size + 1e-3 * abs(reaction[i]) + 1e-100
        steps[i] = size / ((steps[i] + floor) * np.sqrt(step))
        target[i] = iterate[i] - steps[i] * gradient[i]


@kernel
def settle(state: Floats, projected: Floats, step: int, weight: float, lead: float) -> Floats:
    """Accept the projected point, update the average, and return the next point to sample."""
    iterate, average, origin = state[ITERATE], state[AVERAGE], state[ORIGIN]
    scale, cap, reaction = state[SCALE], state[SCALE_CAP], state[REACTION]
    steps, target = state[STEPS], state[TARGET]
    point = np.empty(projected.size)
    fade, pull = 1 - 1 / (step + 8), 2 / (step + 8)
    for i in range(projected.size):
        iterate[i] = projected[i]
        average[i] += weight * (projected[i] - average[i])
        reaction[i] += pull * ((projected[i] - target[i]) / steps[i] - reaction[i])
        scale[i] = min(max(abs(average[i] - origin[i]), fade * scale[i]), cap[i])
        point[i] = average[i] + lead * (projected[i] - average[i])
    return point
