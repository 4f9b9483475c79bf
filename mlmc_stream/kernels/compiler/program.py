"""Link the routines of a model: lay out their memory, add their adjoints, and compile them.

A routine maps the state `before`, and `noise`, to the state `after`. The first one makes the
initial state and the last one the outputs. Its adjoint takes `seeds`, the derivatives of the loss
in its results, writes those in `before` to `after`, and adds those in x to `gradient`.
`shared` holds what all samples have in common: the clock, then x, then data and tables.
"""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.cache import CachedDispatcher
from mlmc_stream.kernels.compiler.derivatives import adjoint
from mlmc_stream.kernels.compiler.factoring import factored
from mlmc_stream.kernels.compiler.graph import (
    Buffer,
    Node,
    indices,
    load,
    substitute,
    table,
    term,
    walk,
)
from mlmc_stream.kernels.compiler.inlining import inlined
from mlmc_stream.kernels.compiler.interpret import buffer_values
from mlmc_stream.kernels.compiler.primitives import (
    POINTERS,
    STRIDE,
    WIDTH,
    argument_types,
    namespace,
)
from mlmc_stream.kernels.compiler.source import Place, Source, Store, print_routine
from mlmc_stream.kernels.compiler.tracing import KEEP_LOOPS
from mlmc_stream.kernels.jit import borrowing

Routine = tuple[Node, ...]

CLOCK = TIME, STEP_LENGTH, FINENESS = tuple(Buffer("clock", slot) for slot in range(3))
"""Set by the caller before each routine. Fineness is what smoothing is tied to."""
CLOCK_SIZE = len(CLOCK)
MAX_LINES = 10_000
MAX_ROWS = 100_000


def state(component: int) -> Buffer:
    return Buffer("state", component, varying=True)


def noise(row: int) -> Buffer:
    return Buffer("noise", row, varying=True)


def variables(dimension: int) -> Buffer:
    return Buffer("x", size=dimension)


def influenced(x: Buffer, updates: Sequence[Routine]) -> set[Buffer]:
    """x, and the components of the state that it reaches through these routines."""
    active, size = {x}, 0
    while size < len(active):
        size = len(active)
        for update in updates:
            active |= {state(i) for i, new in enumerate(update) if new.leaves & active}
    return active


class Rows(NamedTuple):
    """How many rows of samples a caller must provide."""

    state: int
    gradient: int
    spills: int
    tables: int


class Program:
    """The routines of one model, for one length of x and one shape of the data.

    `short_run` numbers routines that make a whole path and can share their clock and noise.
    """

    def __init__(
        self, routines: Sequence[Routine], x: Buffer, short_run: Sequence[int] = ()
    ) -> None:
        self._x = x
        self._active = influenced(x, routines[:-1])
        self._places: dict[Buffer, Place] = {}
        self._slopes = {x: Place("gradient", 0, STRIDE)}
        self._shared_size = 0
        for buffer in (*CLOCK, x):
            self._place(buffer)
        routines, self._hoisted = _hoist(routines)
        gradient_rows = x.size
        for buffer, hoisted in self._hoisted.items():
            if x in hoisted.leaves:
                self._active.add(buffer)
                self._slopes[buffer] = Place("gradient", gradient_rows * STRIDE, STRIDE)
                gradient_rows += buffer.size
        last = len(routines) - 1
        pairs = [
            [self._prepared(self._forward(routine, number == 0))]
            + [self._prepared(self._backward(routine, number == 0, number == last))] * bool(x.size)
            for number, routine in enumerate(routines)
        ]
        self._sources = [[print_routine(stores, self._places) for stores in pair] for pair in pairs]
        sources = [source for pair in self._sources for source in pair]
        lines = sum(source.body.count("\n") for source in sources)
        self._whole: Source | None = None
        may_inline = short_run and x.size and not self._hoisted
        if may_inline and (whole := inlined([pairs[number] for number in short_run], x.size)):
            self._whole = print_routine(whole, self._places)
            sources.append(self._whole)
        scratch = (max(s.spill_rows for s in sources), max(s.table_rows for s in sources))
        self.rows = Rows(max(map(len, routines)), gradient_rows, *scratch)
        _require_small(lines, sum(self.rows))

    @cached_property
    def whole_address(self) -> int:
        """The machine code of the short run with its first output's gradient, or else 0."""
        return _compiled(self._whole.body)[1] if self._whole else 0

    @cached_property
    def addresses(self) -> NDArray[np.int64]:
        """By routine, the machine code of it and of its adjoint. The first use compiles."""
        return np.array([[_compiled(s.body)[1] for s in pair] for pair in self._sources], np.int64)

    def shared(self, inputs: Mapping[Buffer, ArrayLike]) -> Floats:
        """The shared numbers for these data. The caller fills in the clock and x."""
        numbers = np.zeros(self._shared_size)
        for buffer, (pointer, start, _) in self._places.items():
            if pointer == "shared" and buffer.kind not in ("clock", "x", "hoisted"):
                numbers[start : start + buffer.size] = buffer_values(buffer, inputs)
        return numbers

    def _place(self, buffer: Buffer) -> Place:
        if buffer not in self._places:
            if buffer.varying:
                pointer = "before" if buffer.kind == "state" else buffer.kind
                stride = WIDTH if buffer.kind == "noise" else STRIDE
                self._places[buffer] = Place(pointer, int(buffer.item) * stride, stride)
            else:
                self._places[buffer] = Place("shared", self._shared_size)
                self._shared_size += buffer.size
        return self._places[buffer]

    def _prepared(self, stores: Sequence[Store]) -> list[Store]:
        """The stores with less arithmetic, and a place made for all that they read."""
        terms = factored([store.term for store in stores])
        stores = [store._replace(term=new) for store, new in zip(stores, terms, strict=True)]
        for node in walk(terms):
            if node.op == "buffer":
                self._place(node.value)
        return stores

    def _forward(self, routine: Routine, is_first: bool) -> list[Store]:
        stores = [_result(row, value) for row, value in enumerate(routine)]
        for buffer, hoisted in self._hoisted.items() if is_first else ():
            stores.append(Store(self._place(buffer), _copy(hoisted, buffer.size)))
        return stores

    def _backward(self, routine: Routine, is_first: bool, is_last: bool) -> list[Store]:
        seeds = [(value, load(Buffer("seeds", i, varying=True))) for i, value in enumerate(routine)]
        for buffer, hoisted in self._hoisted.items() if is_first else ():
            if buffer in self._slopes:
                received = Buffer("gradient", buffer.item, buffer.size, varying=True)
                self._places[received] = self._slopes[buffer]
                seeds.append((hoisted, _copy(received, buffer.size)))
        terms = adjoint(seeds, self._active, may_be_zero=is_last and len(routine) > 1)
        stores = []
        for buffer, place in self._slopes.items():
            stores += [Store(place, part, "+=") for part in terms.get(buffer, ())]
        rows = sorted(int(buffer.item) for buffer in self._active if buffer.kind == "state")
        for row in () if is_first else rows:
            stores.append(_result(row, load(table(1, terms.get(state(row), ())))))
        return stores


def _result(row: int, value: Node) -> Store:
    return Store(Place("after", 0, STRIDE), term((), row, value))


def _copy(source: Node | Buffer, size: int) -> Node:
    (index,) = indices((size,))
    return term((size,), index, load(source, index))


def _hoist(routines: Sequence[Routine]) -> tuple[list[Routine], dict[Buffer, Node]]:
    """Move tables of x and data alone to the first routine: their adjoint then runs once a path."""

    def is_fixed(node: Node) -> bool:
        return node.op == "table" and not node.varying and node.leaves.isdisjoint(CLOCK)

    later = walk((node for routine in routines[1:] for node in routine), lambda n: not is_fixed(n))
    loads = [node for node in later if node.op == "load" and is_fixed(node.args[0])]
    tables = dict.fromkeys(node.args[0] for node in loads)
    hoisted = {Buffer("hoisted", i, node.value): node for i, node in enumerate(tables)}
    buffers = {node: load(buffer).args[0] for buffer, node in hoisted.items()}
    return [routines[0], *(substitute(routine, buffers) for routine in routines[1:])], hoisted


def _require_small(lines: int, rows: int) -> None:
    if lines > MAX_LINES:
        raise InputError(
            f"The model comes to {lines:,} operations, over the limit of {MAX_LINES:,}: "
            f"{KEEP_LOOPS}."
        )
    if rows > MAX_ROWS:
        raise InputError(
            f"The model holds {rows:,} numbers for each sample, over the limit of {MAX_ROWS:,}."
        )


@cache
def _compiled(body: str) -> tuple[Any, int]:
    """A routine's dispatcher, which keeps its code alive, and the address of that code."""
    # The name is all that tells two routines apart in the process's table of symbols.
    name = f"routine_{blake2b(body.encode(), digest_size=12).hexdigest()}"
    names = namespace()
    exec(f"def {name}({', '.join(POINTERS)}, count):\n{body}", names)
    helper: Any = borrowing(names[name])
    options = {"forceinline": False, "no_cpython_wrapper": True}
    dispatcher = CachedDispatcher(names[name], {}, helper.targetoptions | options)
    dispatcher.compile(argument_types())
    result = dispatcher.overloads[argument_types()]
    return dispatcher, result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
