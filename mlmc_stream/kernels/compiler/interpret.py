"""Run a graph with NumPy: slow, but with nothing to compile."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.compiler.graph import Buffer, Node, walk
from mlmc_stream.kernels.compiler.operations import OPERATIONS


def buffer_values(buffer: Buffer, inputs: Mapping[Buffer, ArrayLike]) -> Floats:
    """The numbers of a buffer. An array that the user's function refers to carries its own."""
    if isinstance(buffer.item, bytes):
        return np.frombuffer(buffer.item)
    return np.asarray(inputs[buffer], dtype=float).ravel()


def interpret(roots: Sequence[Node], inputs: Mapping[Buffer, ArrayLike], n: int) -> list[Floats]:
    """The roots' values. The last axis runs over n samples, and any before it over loops."""
    values: dict[Node, Any] = {}
    samples = np.arange(n)
    with np.errstate(all="ignore"):
        for node in walk(roots):
            args = [values[arg] for arg in node.args]
            match node.op:
                case "constant":
                    values[node] = np.float64(node.value)
                case "index":
                    axis, size = node.value
                    values[node] = np.arange(float(size)).reshape(size, *[1] * (axis + 1))
                case "buffer":
                    numbers = buffer_values(node.value, inputs).reshape(node.value.size, -1)
                    values[node] = np.broadcast_to(numbers, (node.value.size, n))
                case "load":
                    values[node] = args[0][np.asarray(args[1], dtype=int), samples]
                case "term":
                    values[node] = [np.broadcast_to(arg, (*node.value[::-1], n)) for arg in args]
                case "table":
                    values[node] = np.zeros((node.value, n))
                    for position, value in args:
                        np.add.at(values[node], (position.astype(int), samples), value)
                case _:
                    values[node] = OPERATIONS[node.op].evaluate(*args)
    return [values[root] + np.zeros(n) for root in roots]
