"""Walk scenario trees depth first, with risk and its gradient computed on the way back.

A layer is a run of routines that starts with a branching. The samples of a block are children of
one node, so memory holds one node's children for each layer, whatever the size of the tree.

A child's results fill one column of its layer's table, by (variant, output, row). Variant 0 is the
whole subtree. Any others are its half-trees: each takes the first or the second half of the
children on each layer below. Row 0 is the risk, and the rest its derivatives in the parent's state
and in x.
"""

from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.compiler.primitives import LANE_MULTIPLE, STRIDE, WIDTH, call_routine
from mlmc_stream.kernels.compiler.program import CLOCK_SIZE
from mlmc_stream.kernels.jit import borrowing, inline, kernel
from mlmc_stream.kernels.node_risk import fill_weights, sum_rows
from mlmc_stream.kernels.normal import to_quantiles
from mlmc_stream.kernels.random import Word, philox
from mlmc_stream.kernels.sobol import Directions, fill_scrambled
from mlmc_stream.kernels.tilt import reflect, to_tilted_quantiles
from mlmc_stream.kernels.ziggurat import ROUND, Generators, fill_ziggurat, seeded

FIRST, END, CHILDREN, VARIANTS, START, PITCH = range(6)
"""The columns of `layers`: its routines, its size, and the place and row length of its table."""
LEVEL, WEIGHT, TILT = range(3)
"""The columns of `measures`: its CVaR, and the strength of its tilt."""
_BYTES = 8


class _Memory(NamedTuple):
    """Offsets into the workspace, which starts with two sets of seeds, and counts of rows."""

    base: Any
    shared: Any
    gradient: int
    spills: int
    tables: int
    noise: int
    tape: int
    state_rows: int
    gradient_rows: int
    noise_rows: int


@borrowing
def _copy(source: Floats, start: int, target: Floats, at: int, count: int) -> None:
    for i in range(count):
        target[Word(at + i)] = source[Word(start + i)]


@borrowing
def _fill(target: Floats, at: int, count: int, value: float) -> None:
    for i in range(count):
        target[Word(at + i)] = value


@inline
def _state(memory: _Memory, routine: int, layer: int) -> int:
    """Where the state before a routine is. Each layer starts from a copy of its parent's."""
    return memory.tape + (routine + layer) * memory.state_rows * STRIDE


@inline
def _noise(memory: _Memory, routine: int) -> int:
    return memory.noise + max(routine - 1, 0) * memory.noise_rows * WIDTH


@inline
def _call(
    memory: _Memory, address: int, routine: int, layer: int, after: int, seeds: int, count: int
) -> None:
    pointers = (
        memory.shared,
        memory.base + _BYTES * _state(memory, routine, layer),
        memory.base + _BYTES * after,
        memory.base + _BYTES * _noise(memory, routine),
        memory.base + _BYTES * seeds,
        memory.base + _BYTES * memory.gradient,
        memory.base + _BYTES * memory.spills,
        memory.base + _BYTES * memory.tables,
    )
    call_routine(address, pointers, (count + LANE_MULTIPLE - 1) & -LANE_MULTIPLE)


@borrowing
def _draw(
    points: Directions,
    key: Word,
    first: int,
    generators: Generators,
    tilt: float,
    mirror: Floats,
    masses: Floats,
    out: Floats,
) -> None:
    """A row of noise for each entry of `mirror`. The row after each is free to serve as scratch."""
    n = masses.size
    for row in range(mirror.size):
        own = out[row * WIDTH :]
        if row >= len(points):
            fill_ziggurat(generators, own[: (n + ROUND - 1) & -ROUND])
            continue
        seeds, _ = philox(Word(row), Word(0), key)
        fill_scrambled(points[row, first : first + n], seeds, own[:n])
        if tilt and row == 0:
            to_tilted_quantiles(own[:n], tilt, masses, own[WIDTH:])
        else:
            to_quantiles(own[:n], own[WIDTH:])
    if tilt:
        reflect(out, WIDTH, n, mirror)


@borrowing
def _gather(
    table: Floats,
    layers: Ints,
    layer: int,
    measures: Floats,
    masses: Floats,
    shape: tuple[int, int, int],
    column: int,
    scratch: Floats,
) -> None:
    """Reduce a node's children, which are on `layer`, to its own column on the layer above."""
    outputs, wanted, rows = shape
    children, pitch, step = layers[layer, CHILDREN], layers[layer, PITCH], layers[layer - 1, PITCH]
    for variant in range(layers[layer - 1, VARIANTS]):
        size = children // 2 if variant else children
        first = size * ((variant - 1) & 1) if variant else 0
        own = min((variant + 1) // 2, layers[layer, VARIANTS] - 1)
        weights = scratch[:size]
        for output in range(outputs):
            start = layers[layer, START] + (own * outputs + output) * rows * pitch + first
            if output < 2:
                level, weight = measures[layer, LEVEL], 0.0 if output else measures[layer, WEIGHT]
                values, spare = table[start : start + size], scratch[size:]
                if measures[layer, TILT]:
                    fill_weights(values, level, weight, spare, weights, masses[first:][:size])
                else:
                    fill_weights(values, level, weight, spare, weights, None)
            at = layers[layer - 1, START] + (variant * outputs + output) * rows * step + column
            sum_rows(table, start, pitch, rows if output < wanted else 1, weights, at, step)


@borrowing
def _sweep_back(
    work: Floats,
    memory: _Memory,
    addresses: Ints,
    layers: Ints,
    layer: int,
    table: Floats,
    at: int,
    output: int,
    count: int,
) -> None:
    """Turn the derivatives in a block's own states, at `table[at]`, into those in its parent's."""
    pitch, states = layers[layer, PITCH], memory.state_rows
    is_leaf = layer == len(layers) - 1
    for row in range(states + memory.gradient_rows):
        home = row * STRIDE if row < states else memory.gradient + (row - states) * STRIDE
        if is_leaf:
            _fill(work, home, count, 1.0 if row == output else 0.0)
        else:
            _copy(table, at + row * pitch, work, home, count)
    seeds, after = 0, states * STRIDE
    for routine in range(layers[layer, END] - 1, layers[layer, FIRST] - 1, -1):
        _call(memory, addresses[routine, 1], routine, layer, after, seeds, count)
        seeds, after = after, seeds
    for row in range(states + memory.gradient_rows):
        home = seeds + row * STRIDE if row < states else memory.gradient + (row - states) * STRIDE
        _copy(work, home, table, at + row * pitch, count)


@kernel
def walk_trees(
    addresses: Ints,
    sizes: Ints,
    layers: Ints,
    measures: Floats,
    mirrors: Floats,
    points: Directions,
    template: Floats,
    x: Floats,
    outer_noise: Floats,
    names: Ints,
    key: int,
    shape: tuple[int, int, int],
    table: Floats,
) -> None:
    """Fill layer 0's table, which has a column for each column of `outer_noise`.

    `sizes` has the program's rows and then the normals of a step. `mirrors` has an entry for each
    normal of a path, and `shape` the outputs, those that need gradients, and the rows of each.
    A tree's noise depends on `key` and its name alone. Dimensions beyond `points` are random.
    """
    state_rows, gradient_rows, spill_rows, table_rows, noise_rows = sizes
    outputs, wanted, rows = shape
    depth, routines = len(layers), len(addresses)
    gradient = 2 * state_rows * STRIDE
    spills = gradient + gradient_rows * STRIDE
    tables = spills + spill_rows * STRIDE
    noise = tables + table_rows * STRIDE
    tape = noise + routines * noise_rows * WIDTH
    # Numba frees an array after its last use by name, so all that routines reach lies in `work`.
    shared = tape + (routines + depth) * state_rows * STRIDE
    work = np.zeros(shared + template.size)
    _copy(template, 0, work, shared, template.size)
    _copy(x, 0, work, shared + CLOCK_SIZE, x.size)
    base = np.int64(work.ctypes.data)
    common = base + _BYTES * shared
    memory = _Memory(
        base, common, gradient, spills, tables, noise, tape, state_rows, gradient_rows, noise_rows
    )
    widest = layers[1:, CHILDREN].max()
    scratch, masses = np.empty(3 * widest), np.empty((depth - 1, widest))
    # By layer: the first child of the open block, the lane being visited, and the node's key.
    firsts, lanes, keys = (
        np.zeros(depth, np.int64),
        np.zeros(depth, np.int64),
        np.zeros(depth, Word),
    )
    generators, layer, nodes, name, is_new = seeded(key), 0, 0, 0, True

    while layer >= 0:
        first, begin, end = firsts[layer], layers[layer, FIRST], layers[layer, END]
        count = min(WIDTH, layers[layer, CHILDREN] - first)
        if is_new:
            lanes[layer], is_new = 0, False
            at = _noise(memory, begin)
            if layer:
                mirror = mirrors[(begin - 1) * noise_rows : (end - 1) * noise_rows]
                tilt, own = measures[layer, TILT], masses[layer - 1, first : first + count]
                _draw(points, keys[layer], first, generators, tilt, mirror, own, work[at:])
            for row in range(0 if layer else len(outer_noise)):
                _copy(outer_noise[row], first, work, at + row * WIDTH, count)
            for row in range(state_rows if layer else 0):
                parent = work[_state(memory, begin, layer - 1) + row * STRIDE + lanes[layer - 1]]
                _fill(work, _state(memory, begin, layer) + row * STRIDE, count, parent)
            for routine in range(begin, end):
                after = _state(memory, routine + 1, layer)
                _call(memory, addresses[routine, 0], routine, layer, after, 0, count)
        if layer < depth - 1 and lanes[layer] < count:
            if layer == 0:
                nodes, name = 0, names[first + lanes[0]]
            layer, nodes, is_new = layer + 1, nodes + 1, True
            firsts[layer], keys[layer] = 0, philox(Word(nodes), Word(name), Word(key))[0]
            if layer == 1 and len(points) < (routines - 2) * noise_rows:
                generators = seeded(np.int64(keys[1] >> Word(1)))
            continue
        pitch = layers[layer, PITCH]
        for channel in range(layers[layer, VARIANTS] * outputs):
            output, at = channel % outputs, layers[layer, START] + channel * rows * pitch + first
            if layer == depth - 1:
                _copy(work, _state(memory, end, layer) + output * STRIDE, table, at, count)
            if output < wanted:
                _sweep_back(
                    work, memory, addresses, layers, layer, table, at + pitch, output, count
                )
        firsts[layer] += WIDTH
        is_new = firsts[layer] < layers[layer, CHILDREN]
        if not is_new:
            layer -= 1
            if layer >= 0:
                column = firsts[layer] + lanes[layer]
                _gather(table, layers, layer + 1, measures, masses[layer], shape, column, scratch)
                lanes[layer] += 1
