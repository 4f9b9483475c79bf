"""Where an optimiser starts, and a first guess at how far each variable must move."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import FINE, MEAN, VALUE, Moments
from mlmc_stream.core.problem import Problem
from mlmc_stream.methods.warm_start import WarmStart


def first_scale(problem: Problem, x: Floats) -> Floats:
    """From the bounds, unless they are so wide as to mean nothing."""
    size = np.where(x == 0, 1.0, np.abs(x))
    span = problem.upper - problem.lower
    scale: Floats = np.where(span < 1e3 * np.maximum(size, 1), 0.3 * span, 0.1 * size)
    return scale


def start_scale(problem: Problem, start: WarmStart, x: Floats) -> Floats:
    """A variable that had come to rest must be able to move again."""
    scale = first_scale(problem, x)
    if start.scale is None:
        return scale
    if start.is_shifted:
        return np.maximum(2 * start.scale, scale / 50)
    return np.maximum(start.scale, np.minimum(scale / 10, 100 * start.scale))


def scale_from_samples(problem: Problem, x: Floats, samples: Moments) -> Floats:
    """About the move of each variable that changes the loss by its own spread."""
    means, deviations = samples.table[FINE, MEAN], np.sqrt(samples.variance(FINE))
    spread = max(deviations[VALUE], 0.05 * abs(means[VALUE]))
    slopes = np.hypot(means, deviations)[samples.gradient_columns]
    guess = first_scale(problem, x)
    if not spread:
        return guess
    natural = spread / (slopes + 1e-300)
    has_range = guess == 0.3 * (problem.upper - problem.lower)
    within_range = np.clip(3 * natural, guess / 10, guess)
    scale: Floats = np.where(has_range, within_range, np.clip(natural, 1e-9 * guess, 30 * guess))
    return scale


def feasible_start(problem: Problem, start: WarmStart) -> Floats:
    scale = first_scale(problem, start.x)
    return problem.project(start.x, np.where(scale > 0, scale, 1.0) ** 2)
