"""Join a short run of routines and their adjoints into one loop, which keeps all in registers."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from mlmc_stream.kernels.compiler.graph import ONE, ZERO, Node, rewrite, term, walk
from mlmc_stream.kernels.compiler.primitives import STRIDE
from mlmc_stream.kernels.compiler.source import Place, Store

Rows = defaultdict[int, Node]

# Beyond this, trips through memory matter little and compiling the model twice does.
_MOST_NODES = 400


def inlined(run: Sequence[Sequence[Sequence[Store]]], dimension: int) -> list[Store]:
    """One routine that stores the outputs and the gradient of the first; empty if none would pay.

    `run` has, for each routine in turn, its stores and those of its adjoint.
    """
    nodes = walk(store.term for pair in run for stores in pair for store in stores)
    has_loops = any(node.op == "term" and node.value for node in nodes)
    has_lookups = any(node.op == "term" and node.args[0].op != "constant" for node in nodes)
    if has_loops or has_lookups or len(nodes) + dimension > _MOST_NODES:
        return []
    states = [_rows()]
    for forward, _ in run:
        states.append(_results(forward, "after", _reader(state=states[-1])))
    seeds, gradient = _rows(), _rows()
    seeds[0] = ONE
    for (_, backward), state in reversed(list(zip(run, states, strict=False))):
        read = _reader(state=state, seeds=seeds)
        for row, slope in _results(backward, "gradient", read).items():
            gradient[row] += slope
        seeds = _results(backward, "after", read)
    results = {"after": states[-1], "gradient": {row: gradient[row] for row in range(dimension)}}
    return [
        Store(Place(pointer, 0, STRIDE), term((), row, value))
        for pointer, rows in results.items()
        for row, value in rows.items()
    ]


def _rows() -> Rows:
    return defaultdict(lambda: ZERO)


def _reader(**known: Rows) -> Callable[[Node], Node]:
    """Replaces loads from these kinds of buffer by what was stored there."""

    def rule(node: Node, _: list[Node]) -> Node | None:
        buffer = node.args[0].value if node.op == "load" and node.args[0].op == "buffer" else None
        return known[buffer.kind][buffer.item] if buffer and buffer.kind in known else None

    return lambda node: rewrite([node], rule)[0]


def _results(stores: Sequence[Store], pointer: str, read: Callable[[Node], Node]) -> Rows:
    rows = _rows()
    for place, part, _ in stores:
        if place.pointer == pointer:
            rows[int(part.args[0].value)] += read(part.args[1])
    return rows
