"""Scenarios drawn with NumPy from the definition of `Uncertainty`."""

import numpy as np


def draw_paths(case, scenarios, seed=0):
    """The MW of every factor, as (scenarios, instants, factors)."""
    noise, rng = case.uncertainty, np.random.default_rng(seed)
    root = np.linalg.cholesky(noise.innovation)
    state = np.zeros((scenarios, len(noise.names)))
    states = np.empty((scenarios, case.instants, len(noise.names)))
    for instant in range(case.instants):
        state = noise.decay * state + rng.standard_normal(state.shape) @ root.T
        states[:, instant] = state
    scales = rng.choice(noise.scales, scenarios)
    return np.clip(noise.mean + noise.spread * scales * states, noise.low, noise.high)


def draw_scenarios(case, scenarios, stride=12, seed=0):
    """Every `stride`th instant from a random offset: `instants, values, hours_each` of the LP."""
    offsets = np.random.default_rng([seed, 1]).integers(stride, size=(scenarios, 1))
    instants = offsets + np.arange(0, case.instants, stride)
    values = np.take_along_axis(draw_paths(case, scenarios, seed), instants[:, :, None], axis=1)
    return instants, values, stride / 12
