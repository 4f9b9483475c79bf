"""How numba's objects are rebuilt in a worker.

Left to themselves they start a pickler of numba's own, which sends the user's modules by name,
and they leave behind whatever was registered with the compiler.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba.core.serialize import ReduceMixin
from numba.core.typing.templates import builtin_registry
from numba.extending import overload

Reduced = tuple[Any, ...]


def is_compiled(thing: object) -> bool:
    """Whether this is a product of `jit`, `vectorize` or a similar decorator."""
    return issubclass(type(thing), ReduceMixin)


def reduce_compiled(function: Any, fingerprint: Callable[[Any], str]) -> Reduced:
    states = function._reduce_states()
    if "uuid" in states:
        # numba reuses the machine code of a function that it has unpickled under the same id, but
        # the values of globals are compiled in. So the id must follow them.
        states["uuid"] += fingerprint(function)
    return _rebuild, (function._reduce_class(), states)


def is_jitclass(thing: object) -> bool:
    return type(thing).__name__ == "JitClassType"  # Importing the type itself is slow.


def reduce_jitclass(kind: Any) -> Reduced:
    return _jitclass, (kind.__base__, list(kind.class_type.struct.items()))


def with_overloads(function: FunctionType, reduced: Reduced) -> Reduced:
    """Add what `overload` and `register_jitable` know of a function to cloudpickle's reduction."""
    overloads = [
        (template._overload_func, template._jit_options, template._strict)
        for registered, kind in builtin_registry.globals
        if registered is function
        for template in kind.templates
        if hasattr(template, "_overload_func")
    ]
    if not overloads:
        return reduced
    build, arguments, state, _, _, set_state = reduced
    return build, arguments, (set_state, state, overloads), None, None, _register


def _rebuild(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


def _jitclass(plain: type, fields: list[Any]) -> Any:
    from numba.experimental import jitclass

    return jitclass(plain, fields)


def _register(function: FunctionType, packed: Reduced) -> None:
    set_state, state, overloads = packed
    set_state(function, state)
    for implementation, options, strict in overloads:
        overload(function, options, strict)(implementation)
