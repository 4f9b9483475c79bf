"""The inner risk of given outer samples, on a tree of each level and on its half-trees."""

import copy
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
from mlmc_stream.kernels.tilt import mirror_onto, tilted_normals
from mlmc_stream.kernels.trees import START, TILT, walk_trees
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
        self._measures = np.array([(layer.level, layer.weight, 0.0) for layer in layers])
        self.normals = (len(stages.routines) - 2) * stages.noise
        """Of one path."""
        self._mirrors = np.zeros(self.normals)
        firsts = [layer.period * stages.noise for layer in layers]
        self.spans = [slice(*ends) for ends in pairwise([*firsts, self.normals])]
        """Which of them each layer draws."""
        self._routines = list(
            pairwise([0, *(layer.period + 1 for layer in layers[1:]), len(stages.routines)])
        )

    def tilted(self, directions: Floats | None) -> "Trees":
        """Trees whose samples crowd along each layer's part of `directions`.

        A part is a unit vector, or zero for no tilt.
        """
        if directions is None:
            return self
        trees = copy.copy(self)
        trees._measures, trees._mirrors = self._measures.copy(), np.zeros(self.normals)
        for number, (layer, span) in enumerate(zip(self.layers, self.spans, strict=True)):
            if directions[span].any():
                trees._measures[number, TILT] = layer.tilt
                trees._mirrors[span] = mirror_onto(directions[span])
        return trees

    @property
    def has_inner_tilt(self) -> bool:
        return bool(self._measures[1:, TILT].any())

    def path_losses(self, x: Floats, noise: Floats) -> Floats:
        """For each column of normals, the loss of that one path."""
        whole = self.layers[0], Layer(self.normals // self._stages.noise, 1, 0.0, 0.0)
        paths = Trees(self._stages, whole, self._shared, is_sobol=False)
        names = np.arange(noise.shape[1])
        return paths.risks(x, 0, False, noise, names, Stream(0), 0).values[0, :, 0]

    def outer_noise(self, n: int, stream: Stream) -> Floats:
        shape = self.spans[0].stop, n
        if not stream.sobol:
            return stream.generator().standard_normal(shape)
        noise, key = np.empty(shape), scramble_key(stream)
        for dimension, row in enumerate(noise):
            fill_sobol_normals(direction_table(), key, dimension, stream.offset, row)
        return noise

    def crowded(self, noise: Floats, strength: float) -> tuple[Floats, Floats | None]:
        """Outer noise after that share of its tilt, and the mass of each sample if it has one."""
        if not (tilt := strength * self._measures[0, TILT]):
            return noise, None
        return tilted_normals(noise, tilt, self._mirrors[self.spans[0]])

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
        dimensions = self.normals * self.is_sobol
        if 8 * size + (16 + 8 * len(layers) + 4 * dimensions) * widest > MAX_BYTES:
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
            self._mirrors,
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
