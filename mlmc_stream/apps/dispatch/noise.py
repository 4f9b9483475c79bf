"""Paths of wind, sun and load, sampled at every `stride`-th instant from a random first one."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import Uncertainty
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.jit import borrowing, kernel
from mlmc_stream.kernels.random import fill_normals, fill_uniforms

LONGEST_STRIDE = 12
_MEAN, _SPREAD, _LOW, _HIGH = range(4)


class Noise(NamedTuple):
    """The exact transition over 1 to LONGEST_STRIDE instants, and the map from z to MW."""

    shapes: Floats
    """(instants, 4, factors): mean, spread, low and high."""
    decays: Floats
    choleskys: Floats
    scales: Floats
    is_balanced: bool = False
    """Whether the shocks of a batch add up to zero. Its paths are then not independent."""


def noise_of(uncertainty: Uncertainty) -> Noise:
    decay = uncertainty.decay
    gaps = np.arange(LONGEST_STRIDE)[:, None, None]
    covariances = np.cumsum(uncertainty.innovation * np.outer(decay, decay) ** gaps, axis=0)
    shapes = [uncertainty.mean, uncertainty.spread, uncertainty.low, uncertainty.high]
    return Noise(
        np.stack(shapes, axis=1),
        decay ** (gaps[:, 0] + 1),
        np.linalg.cholesky(covariances).astype(float),
        np.array(uncertainty.scales, order="C"),
    )


@kernel
def draw_paths(noise: Noise, key: int, n: int, stride: int) -> tuple[Ints, Floats]:
    """`instants[slot, path]`, which is −1 past the end, and the factors' values at each.

    Each instant is as likely as any other, so time sums are unbiased. The paths take the first
    instants in turn, so that a batch misses no short interval.
    """
    instant_count, _, factors = noise.shapes.shape
    slots = (instant_count + stride - 1) // stride
    normals, uniforms = np.empty(factors * slots * n), np.empty(n + 1)
    fill_normals(key, 0, normals)
    fill_uniforms(key, 0, uniforms)
    offsets, regimes = np.empty(n, np.int64), np.empty(n, np.int64)
    for path in range(n):
        offsets[path] = (int(uniforms[n] * stride) + path) % stride
        regimes[path] = int(uniforms[path] * len(noise.scales))
    if noise.is_balanced and n > 1:
        _balance(normals.reshape(factors * slots, n))
    shocks = normals.reshape(factors, slots * n)
    _correlate(noise, shocks, offsets, stride)
    instants, values = np.empty((slots, n), np.int64), np.empty((slots, n, factors))
    _walk(noise, shocks, offsets, regimes, stride, instants, values)
    return instants, values


@borrowing
def _balance(normals: Floats) -> None:
    """Each stays standard normal, but the part of a mean's error that is linear in them goes."""
    n = normals.shape[1]
    stretch = np.sqrt(n / (n - 1))
    for row in normals:
        mean = 0.0
        for path in range(n):
            mean += row[path] / n
        for path in range(n):
            row[path] = stretch * (row[path] - mean)


@borrowing
def _correlate(noise: Noise, shocks: Floats, offsets: Ints, stride: int) -> None:
    """Turn normals into z for the first slot, and into innovations for the others, in place."""
    n = offsets.size
    for factor in range(len(shocks) - 1, -1, -1):
        for path in range(n):
            gap = offsets[path]
            z = 0.0
            for other in range(factor + 1):
                z += noise.choleskys[gap, factor, other] * shocks[other, path]
            shocks[factor, path] = z
        weights, mixed = noise.choleskys[stride - 1, factor], shocks[factor, n:]
        own = weights[factor]
        for i in range(mixed.size):
            mixed[i] *= own
        for other in range(factor):
            weight, source = weights[other], shocks[other, n:]
            for i in range(mixed.size):
                mixed[i] += weight * source[i]


@borrowing
def _walk(
    noise: Noise,
    shocks: Floats,
    offsets: Ints,
    regimes: Ints,
    stride: int,
    instants: Ints,
    values: Floats,
) -> None:
    slots, n, factors = values.shape
    for factor in range(factors):
        decay, before, after = noise.decays[stride - 1, factor], shocks[factor], shocks[factor, n:]
        for i in range(after.size):
            after[i] += decay * before[i]
    for slot in range(slots):
        for path in range(n):
            instant = offsets[path] + stride * slot
            if instant >= len(noise.shapes):
                instants[slot, path] = -1
                continue
            instants[slot, path] = instant
            shape, position = noise.shapes[np.uint64(instant)], np.uint64(slot * n + path)
            scales = noise.scales[np.uint64(regimes[path]), np.uint64(instant)]
            for factor in range(factors):
                z = scales[factor] * shocks[factor, position]
                value = shape[_MEAN, factor] + shape[_SPREAD, factor] * z
                value = min(max(value, shape[_LOW, factor]), shape[_HIGH, factor])
                values[slot, path, factor] = value
