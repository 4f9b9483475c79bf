"""The arithmetic of one step of `descent`, fused because it runs thousands of times a second.

A variable moves by about scale/√step. Its scale follows how far its average has lately moved, so it
grows while the gradient keeps its sign, and shrinks once curvature or a kink holds the variable.
"""

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.jit import kernel, reduction

# Rows of the state.
ITERATE, AVERAGE, SCALE, SCALE_CAP, STEPS, TARGET, ANCHOR, _AIMED = range(8)
_SQUARED_GRADIENT, _SQUARED_DRIFT, _SQUARED_MOVE, _SQUARED_AIM = range(8, 12)
_REACTION, _PRESSURE, _RECENT_GRADIENT = range(12, 15)
STATE_ROWS = 15
LEARNT = slice(_SQUARED_GRADIENT, STATE_ROWS)

_SCALE_PER_DRIFT = 7.0
# Scales change at most as these powers of the step number.
_GROWTH, _DECAY, _COLLAPSE = 8.0, 1.0, 6.0
# How far a variable's scale may be pulled towards the one that its gradient's size suggests.
_COUPLING = 3.0
_LEAST_FREEDOM = 0.03**2
# Pressure on a constraint is forgotten within about step/_PRESSURE_LEAK steps.
_PRESSURE_LEAK = 10
_STALE = 100.0
_TINY = 1e-100
# A trade moves a variable by this share of its scale, and at most so many times its plain step.
_TRADE_SHARE, _LONGEST_TRADE = 0.35, 15.0


@reduction
def propose(state: Floats, gradient: Floats, step: int, growth: float) -> None:
    """Fill STEPS and TARGET. `growth` is the batch size relative to the first.

    The gradient is divided by the root mean square of the part that constraints do not absorb.
    """
    iterate, scale, steps, target = state[ITERATE], state[SCALE], state[STEPS], state[TARGET]
    squared, reaction, cap = state[_SQUARED_GRADIENT], state[_REACTION], state[SCALE_CAP]
    weight, root_growth, decay = 6 / (step + 5), np.sqrt(growth), 1 / np.sqrt(step)
    typical = free = 0.0
    for i in range(gradient.size):
        squared[i] += weight * (root_growth * (gradient[i] - reaction[i]) ** 2 - squared[i])
        steps[i] = np.sqrt(squared[i])
        typical += steps[i] * scale[i]
        free += 1.0 if scale[i] > 0 else 0.0
    recent, lately = state[_RECENT_GRADIENT], 0.0
    for i in range(gradient.size):
        recent[i] += 0.2 * (abs(gradient[i]) - recent[i])
        lately += recent[i] * scale[i]
    # An excursion to huge gradients must not freeze x for the rest of the run.
    if typical > _STALE * lately * np.sqrt(root_growth) > 0:
        for i in range(gradient.size):
            squared[i] *= 0.25
            reaction[i] *= 0.5
    typical /= max(free, 1.0)
    for i in range(gradient.size):
        inverse = 1 / (steps[i] + 1e-3 * abs(reaction[i]) + _TINY)
        coupled = min(max(typical * inverse, scale[i] / _COUPLING), scale[i] * _COUPLING)
        steps[i] = max(min(coupled, cap[i]), _TINY) * inverse * decay
    # Keeping what the projection cut off stops noise from bouncing variables off their limits.
    aimed, pressure, kept = state[_AIMED], state[_PRESSURE], step / (step + _PRESSURE_LEAK)
    for i in range(gradient.size):
        aimed[i] = -steps[i] * gradient[i]
    for i in range(gradient.size):
        target[i] = iterate[i] + aimed[i] + kept * steps[i] * pressure[i]


@kernel
def trade(
    state: Floats, gradient: Floats, groups: Ints, spreads: Floats, weight: float, step: int
) -> None:
    """Add a move to TARGET that keeps the sum of each group, among variables that no limit holds.

    What a group's gradients have in common cancels, so the move is scaled by their differences,
    whose mean squares `spreads` keeps.
    """
    steps, scale, pressure = state[STEPS], state[SCALE], state[_PRESSURE]
    lengths, decay = np.zeros(groups.size), _TRADE_SHARE / np.sqrt(step)
    # This step's differences join `spreads` first, or a new and large one would throw x far.
    for stage in range(2):
        sums = np.zeros((groups.max() + 1, 2))
        for i, group in enumerate(groups):
            if group >= 0 and pressure[i] == 0:
                lengths[i] = min(
                    decay * scale[i] / np.sqrt(spreads[i] + _TINY), _LONGEST_TRADE * steps[i]
                )
                sums[group, 0] += lengths[i]
                sums[group, 1] += lengths[i] * gradient[i]
        for i, group in enumerate(groups):
            if lengths[i] > 0:
                difference = gradient[i] - sums[group, 1] / sums[group, 0]
                if stage == 0:
                    spreads[i] += weight * (difference**2 - spreads[i])
                else:
                    state[_AIMED, i] -= lengths[i] * difference
                    state[TARGET, i] -= lengths[i] * difference


@kernel
def accept(state: Floats, projected: Floats, step: int, weight: float, lead: float) -> Floats:
    """Move to the projected point, update the average and scales, and return where to sample."""
    iterate, average, anchor = state[ITERATE], state[AVERAGE], state[ANCHOR]
    scale, cap, steps, target = state[SCALE], state[SCALE_CAP], state[STEPS], state[TARGET]
    reaction, drift = state[_REACTION], state[_SQUARED_DRIFT]
    move, aim = state[_SQUARED_MOVE], state[_SQUARED_AIM]
    aimed, pressure = state[_AIMED], state[_PRESSURE]
    point = np.empty(projected.size)
    recent, pull = 4 / (step + 4), 2 / (step + 8)
    pace = 1 / (step + 8)
    # Short loops over few rows, or the compiler gives up on vectorising them.
    for i in range(point.size):
        aim[i] += recent * ((aimed[i] + steps[i] * reaction[i]) ** 2 - aim[i])
    for i in range(point.size):
        reaction[i] += pull * ((projected[i] - iterate[i] - aimed[i]) / steps[i] - reaction[i])
    for i in range(point.size):
        pressure[i] = (target[i] - projected[i]) / steps[i]
    for i in range(point.size):
        move[i] += recent * ((projected[i] - iterate[i]) ** 2 - move[i])
        iterate[i] = projected[i]
    for i in range(point.size):
        average[i] += weight * (projected[i] - average[i])
        point[i] = average[i] + lead * (projected[i] - average[i])
    for i in range(point.size):
        anchor[i] += recent * (average[i] - anchor[i])
        drift[i] += recent * ((average[i] - anchor[i]) ** 2 - drift[i])
    for i in range(point.size):
        # Where the projection cancels most of each step, a small drift is no sign of arrival.
        freedom = min(max(move[i] / (aim[i] + 1e-300), _LEAST_FREEDOM), 1.0)
        wanted = _SCALE_PER_DRIFT * np.sqrt(drift[i] / freedom)
        is_far_too_large = (freedom > 0.5) & (wanted < 0.2 * scale[i])
        least = scale[i] * (1 - pace * (_COLLAPSE if is_far_too_large else _DECAY))
        scale[i] = min(max(wanted, least), scale[i] * (1 + pace * _GROWTH), cap[i])
    return point


@kernel
def accumulate(means: Floats, gradient: Floats, point: Floats, weight: float) -> None:
    """Update the running means of the gradient, the point, and their product."""
    for i in range(point.size):
        means[0, i] += weight * (gradient[i] - means[0, i])
    for i in range(point.size):
        means[1, i] += weight * (point[i] - means[1, i])
    for i in range(point.size):
        means[2, i] += weight * (gradient[i] * point[i] - means[2, i])
