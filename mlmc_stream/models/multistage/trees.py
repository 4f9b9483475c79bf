"""The inner risk of given outer samples, on a tree of each level and on its half-trees."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.protocols import Stream
from mlmc_stream.kernels.random import stream_key
from mlmc_stream.kernels.sobol import (
    direction_table,
    fill_sobol_normals,
    first_points,
    scramble_key,
)
from mlmc_stream.kernels.trees import START, walk_trees
from mlmc_stream.models.multistage.branching import Layer
from mlmc_stream.models.multistage.stages import Stages, addresses_of, linked

MAX_BYTES = 2**30
# Rows whose length is a power of two would all fall in a few cache sets.
_PADDING = 8


class Risks(NamedTuple):
    """By (variant, sample, output): the whole tree, then any half-trees."""

    values: Floats
    gradients: Floats


class Trees:
    """A model with its data. `is_sobol` says how the children of inner nodes are drawn."""

    def __init__(
        self, stages: Stages, layers: tuple[Layer, ...], shared: Floats, is_sobol: bool
    ) -> None:
        self.layers, self.is_sobol = layers, is_sobol
        self._stages, self._shared, program = stages, shared, linked(stages)
        self._addresses = addresses_of(stages)
        self._rows = program.rows
        self._sizes = np.array([*program.rows, stages.noise])
        self._measures = np.array([(layer.level, layer.weight) for layer in layers], dtype=float)
        self._routines = list(
            pairwise([0, *(layer.period + 1 for layer in layers[1:]), len(stages.routines)])
        )

    def outer_noise(self, n: int, stream: Stream) -> Floats:
        shape = self.layers[1].period * self._stages.noise, n
        if not stream.sobol:
            return stream.generator().standard_normal(shape)
        noise, key = np.empty(shape), scramble_key(stream)
        for dimension, row in enumerate(noise):
            fill_sobol_normals(direction_table(), key, dimension, stream.offset, row)
        return noise

    def risks(
        self,
        x: Floats,
        doublings: int,
        halves: bool,
        noise: Floats,
        names: Ints,
        stream: Stream,
        gradients: int,
    ) -> Risks:
        """On the smallest tree, doubled that often. A stream and a name fix a tree's noise."""
        stages, n = self._stages, len(names)
        wanted, first_slope = stages.wanted(gradients), 1 + self._rows.state
        rows = first_slope + self._rows.gradient if wanted else 1
        layers, size = [], 0
        for number, (layer, routines) in enumerate(zip(self.layers, self._routines, strict=True)):
            children = layer.children << doublings if number else n
            below = len(self.layers) - 1 - number
            variants = 1 + 2**below if halves and below else 1
            layers.append((*routines, children, variants, size, children + _PADDING))
            size += variants * stages.outputs * rows * (children + _PADDING)
        widest = max(layer.children for layer in self.layers) << doublings
        dimensions = (len(stages.routines) - 2) * stages.noise * self.is_sobol
        if 8 * size + (24 + 4 * dimensions) * widest > MAX_BYTES:
            raise InputError(
                f"A tree with {widest:,} children at a node needs more than "
                f"{MAX_BYTES >> 30} GB: ask for less accuracy."
            )
        table = np.empty(size)
        walk_trees(
            self._addresses,
            self._sizes,
            np.array(layers),
            self._measures,
            first_points(dimensions, widest),
            self._shared,
            x,
            np.ascontiguousarray(noise),
            names,
            stream_key(stream._replace(level=doublings)),
            (stages.outputs, wanted, rows),
            table,
        )
        top = table[: layers[1][START]].reshape(-1, stages.outputs, rows, n + _PADDING)
        top = top[..., :n].transpose(0, 3, 1, 2)
        return Risks(top[..., 0], top[:, :, :wanted, first_slope : first_slope + x.size])
