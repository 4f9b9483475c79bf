"""A hash of everything that the machine code of a kernel depends on.

It is taken from the objects in memory, which are what numba compiles: bytecode, options, and each
constant and callee that the code names, however far away. A hash of source files would be wrong
when a file changes after its import, and would change with every comment.
"""

import dis
import sys
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from inspect import CO_OPTIMIZED
from itertools import chain
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite
import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.templates import builtin_registry

# What these provide changes only with the versions in `_toolchain`.
_LIBRARIES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DEBUG_NRT",
    "JIT_COVERAGE",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)
_first_digests: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class UncacheableError(Exception):
    """A kernel depends on something that cannot be recognised in another process."""


def fingerprint(dispatcher: Any, signature: Any = ()) -> str:
    """32 hex digits that name the code of this kernel for these argument types on this machine."""
    walk = _Walk()
    return _digest(_toolchain(), walk.describe(dispatcher), walk.describe(signature))


def _digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def _toolchain() -> object:
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    processor = cpu_target.target_context.codegen().magic_tuple()
    return versions, processor, [getattr(numba.config, name, None) for name in _SETTINGS]


def _in_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=4096)
def _named_steps(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Kept, since many kernels share their helpers."""
    inner = (_named_steps(one) for one in code.co_consts if isinstance(one, CodeType))
    own = (step for step in dis.get_instructions(code) if isinstance(step.argval, str))
    return tuple(chain(own, *inner))


def _overloads(function: FunctionType) -> list[object]:
    """The implementations that `numba.extending.overload` has registered for a function."""
    # Not asked of the typing context, which takes a tenth of a second to set up.
    kinds = [kind for value, kind in builtin_registry.globals if value is function]
    templates = [template for kind in kinds for template in kind.templates]
    if not all(hasattr(template, "_overload_func") for template in templates):
        raise UncacheableError(f"{function.__qualname__} is lowered by hand")
    return [(template._overload_func, template._jit_options) for template in templates]


class _Walk:
    """Turns objects into nested plain values whose repr is the same in every process."""

    def __init__(self) -> None:
        self._functions: dict[FunctionType, str] = {}

    def describe(self, value: Any) -> object:
        match value:
            case Enum():
                return self._class(type(value)), value.name
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                layout = value.dtype, value.shape, value.strides
                return type(value).__name__, layout, blake2b(value.tobytes()).digest()
            case int() | float() | complex() | str() | bytes() | NoneType() | EllipsisType():
                return value
            case slice() | np.dtype() | np.ufunc():
                return value
            case tuple() | list():
                return self._class(type(value)), [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in value)
            case dict():
                return self.describe(list(value.items()))
            case CodeType():
                flags = value.co_flags | CO_OPTIMIZED  # numba clears this one under a profiler.
                arguments = value.co_argcount, value.co_kwonlyargcount, flags
                names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
                body = value.co_code, value.co_exceptiontable, self.describe(value.co_consts)
                return arguments, names, body
            case Dispatcher():
                return self._dispatcher(value)
            case _Intrinsic():
                return self.describe(value._defn)
            case numba.types.Type():
                return self._numba_type(value)
            case type():
                return self._class(value)
            case _ if callable(value) and _in_library(getattr(value, "__module__", None)):
                return self._library_callable(value)
            case FunctionType():
                return self._function(value)
        raise UncacheableError(f"it uses a {type(value).__name__}")

    def _dispatcher(self, dispatcher: Any) -> str:
        function = dispatcher.py_func
        if function.__closure__ or "<" in function.__qualname__:
            # numba names symbols after the function, so two that share a name could be confused.
            raise UncacheableError(f"{function.__qualname__} is not defined at the top of a module")
        options = self.describe([dispatcher.targetoptions, dispatcher.locals])
        is_first_visit = function not in self._functions
        digest = _digest(self._function(function), options)
        if is_first_visit and _first_digests.setdefault(dispatcher, digest) != digest:
            # Code compiled earlier in this process holds the old value, and may be linked in.
            raise UncacheableError(f"something that {function.__qualname__} uses was reassigned")
        return digest

    def _function(self, function: FunctionType) -> str:
        if function not in self._functions:
            # The name stands in for the digest while a recursive function is being described.
            name = self._functions[function] = f"{function.__module__}.{function.__qualname__}"
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            parts = [function.__code__, function.__defaults__, function.__kwdefaults__, cells]
            described = self.describe([*parts, _overloads(function)])
            self._functions[function] = _digest(name, described, self._globals(function))
        return self._functions[function]

    def _globals(self, function: FunctionType) -> object:
        named = _named_steps(function.__code__)
        loaded = {step.argval for step in named if step.opname == "LOAD_GLOBAL"}
        attributes = {step.argval for step in named}
        seen: set[ModuleType] = set()

        def entries(namespace: dict[str, Any], names: set[str]) -> object:
            return [(name, entry(namespace[name])) for name in sorted(names & namespace.keys())]

        def entry(value: Any) -> object:
            if not isinstance(value, ModuleType):
                return self.describe(value)
            if value in seen or _in_library(value.__name__):
                return value.__name__
            seen.add(value)
            return value.__name__, entries(vars(value), attributes)

        return entries(function.__globals__, loaded)

    def _library_callable(self, value: Any) -> object:
        if not hasattr(value, "__qualname__") or hasattr(value, "py_func"):
            raise UncacheableError(f"it uses {value!r}")
        return value.__module__, value.__qualname__

    def _class(self, cls: type[Any]) -> object:
        name = cls.__module__, cls.__qualname__
        if issubclass(cls, Enum):
            return name, self.describe({member.name: member.value for member in cls})
        if hasattr(cls, "_fields"):
            return name, cls._fields, self.describe(cls._field_defaults)
        if _in_library(cls.__module__) or issubclass(cls, Exception):
            return name
        raise UncacheableError(f"it uses the class {cls.__qualname__}")

    def _numba_type(self, kind: Any) -> object:
        match kind:
            case numba.types.BaseTuple():
                # The name of a named tuple's type leaves out the names of its fields.
                return self.describe([getattr(kind, "instance_class", tuple), list(kind)])
            case numba.types.EnumMember():
                return self._class(kind.instance_class)
            case numba.types.List() | numba.types.ListType():
                return str(kind), self.describe(kind.dtype)
            case numba.types.Omitted():
                return "omitted", self.describe(kind.value)
            case (
                numba.types.Array()
                | numba.types.Number()
                | numba.types.Boolean()
                | numba.types.NoneType()
            ):
                return str(kind)
            case (
                numba.types.StringLiteral()
                | numba.types.UnicodeType()
                | numba.types.NumPyRandomGeneratorType()
            ):
                return str(kind)
        raise UncacheableError(f"it takes a {kind}")
