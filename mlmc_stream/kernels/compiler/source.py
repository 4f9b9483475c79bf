"""Print a graph as the body of a numba function whose innermost loops run over samples.

Work is cut into stages, since a table can be read only once it is complete. Within a stage, terms
of one shape share a loop. What is the same for all samples is computed outside the sample loop.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from mlmc_stream.kernels.compiler.graph import ZERO, Buffer, Node, Shape, indices, term, walk
from mlmc_stream.kernels.compiler.operations import OPERATIONS
from mlmc_stream.kernels.compiler.primitives import LANE_MULTIPLE, STRIDE


class Place(NamedTuple):
    """Where an array lies. With a stride, each of its entries is a row of samples."""

    pointer: str
    start: int
    stride: int = 0


class Store(NamedTuple):
    """Run a term into an array, with the operator "=" or "+="."""

    place: Place
    term: Node
    operator: str = "="


class Source(NamedTuple):
    """A function's body, and the rows of scratch memory that it needs."""

    body: str
    spill_rows: int
    table_rows: int


@dataclass
class _Loop:
    """`head` runs once for each combination of the counters, and `body` then for each sample."""

    counters: list[tuple[str, int]]
    head: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    names: dict[object, str] = field(default_factory=dict)


def print_routine(stores: Sequence[Store], places: Mapping[Buffer, Place]) -> Source:
    return _Printer(places).print(stores)


class _Printer:
    def __init__(self, places: Mapping[Buffer, Place]) -> None:
        self._places = places
        self._serial = count()
        self._stages: defaultdict[Node, int] = defaultdict(int)
        self._loops: dict[tuple[int, Shape, bool], _Loop] = {}
        self._homes: dict[Node, _Loop] = {}
        self._spills: dict[Node, str] = {}
        self._tables: dict[Node, Place] = {}
        self._table_rows = 0

    def print(self, stores: Sequence[Store]) -> Source:
        for node in walk(store.term for store in stores):
            stage = max((self._stages[arg] for arg in node.args), default=0)
            self._stages[node] = stage + (node.op == "table")
            if node.op == "table":
                self._fill(node)
            elif not (node.is_open or node.op in ("buffer", "term") or _is_free(node)):
                self._homes[node] = self._loop(stage, ())
                self._define(node, self._homes[node])
        for store in stores:
            self._store(store, self._stages[store.term])
        # Told that the count is a multiple of a vector, LLVM emits no loop for a remainder.
        lines = ["assume_no_overlap()", f"lanes = count & -{LANE_MULTIPLE}"]
        for _, loop in sorted(self._loops.items()):
            lines += _lines(loop, lane=f"lane{next(self._serial)}")
        body = "".join(f"    {line}\n" for line in lines)
        return Source(body, len(self._spills), self._table_rows)

    def _loop(self, stage: int, shape: Shape, scatters: bool = False) -> _Loop:
        if (stage, shape, scatters) not in self._loops:
            counters = [(f"i{next(self._serial)}", size) for size in shape]
            self._loops[stage, shape, scatters] = _Loop(counters)
        return self._loops[stage, shape, scatters]

    def _fill(self, table: Node) -> None:
        place = Place("tables", self._table_rows * STRIDE, STRIDE * table.varying)
        self._tables[table] = place
        self._table_rows += table.value if table.varying else math.ceil(table.value / STRIDE)
        shape = (table.value,) if table.value > 1 else ()
        self._store(Store(place, term(shape, indices(shape)[0] if shape else 0, ZERO)), stage=-1)
        for part in table.args:
            self._store(Store(place, part, "+="), self._stages[part])

    def _store(self, store: Store, stage: int) -> None:
        position, value = store.term.args
        # Writes to places that differ by sample cannot vectorise, so they get a loop of their own.
        loop = self._loop(stage, store.term.value, position.varying)
        for node in walk(store.term.args, lambda node: node.is_open and node not in loop.names):
            self._define(node, loop)
        target = self._entry(store.place, position, loop)
        line = f"{target} {store.operator} {self._name(value, loop)}"
        (loop.body if store.place.stride else loop.head).append(line)

    def _define(self, node: Node, loop: _Loop) -> str:
        if node.op == "index":
            text = f"float({loop.counters[node.value[0]][0]})"
        elif node.op == "load":
            source, position = node.args
            place = self._tables.get(source) or self._places[source.value]
            text = self._entry(place, position, loop)
        else:
            text = OPERATIONS[node.op].template.format(*(self._name(a, loop) for a in node.args))
        return self._assign(node, text, loop, node.varying)

    def _assign(self, key: object, text: str, loop: _Loop, varying: bool) -> str:
        loop.names[key] = f"v{next(self._serial)}"
        (loop.body if varying else loop.head).append(f"{loop.names[key]} = {text}")
        return loop.names[key]

    def _name(self, node: Node, loop: _Loop) -> str:
        """How this loop refers to a node, which another loop may have computed."""
        if node.op == "constant":
            return f"({node.value!r})".replace("inf", "math.inf").replace("nan", "math.nan")
        if node in loop.names:
            return loop.names[node]
        if _is_free(node):
            return self._define(node, loop)
        home = self._homes[node]
        if not node.varying:
            return home.names[node]
        if node not in self._spills:
            self._spills[node] = f"spills[{len(self._spills) * STRIDE} + @]"
            home.body.append(f"{self._spills[node]} = {home.names[node]}")
        return self._assign(node, self._spills[node], loop, varying=True)

    def _entry(self, place: Place, position: Node, loop: _Loop) -> str:
        step, lane = place.stride or 1, " + @" if place.stride else ""
        if position.op == "constant":
            return f"{place.pointer}[{place.start + int(position.value) * step}{lane}]"
        if (position, step) not in loop.names:
            # AVX2 converts floats to integers of 32 bits only.
            text = f"np.int32({self._name(position, loop)}) * {step}"
            self._assign((position, step), text, loop, position.varying)
        return f"{place.pointer}[{loop.names[position, step]} + {place.start}{lane}]"


def _is_free(node: Node) -> bool:
    """Whether it costs no more to get again than to keep."""
    is_row = node.op == "load" and node.varying and node.args[1].op == "constant"
    return is_row or node.op == "constant"


def _lines(loop: _Loop, lane: str) -> list[str]:
    lines = list(loop.head)
    if loop.body:
        lines.append(f"for {lane} in range(lanes):")
        lines += [f"    {line}".replace("@", lane) for line in loop.body]
    for counter, size in reversed(loop.counters):
        lines = [f"for {counter} in range({size}):", *(f"    {line}" for line in lines)]
    return lines
