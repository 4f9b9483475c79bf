"""A digest of a problem that is the same in every process, to tell whether a state still fits."""

import marshal
import sys
from dis import get_instructions
from functools import cache
from hashlib import blake2b
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.runtime.own_modules import is_own_path, own_place

_MARSHAL_WITHOUT_REFERENCES = 2


def identity(problem: Problem, options: Options, subject: object = None) -> str:
    """Covers the library's version, the user's code and whatever it holds, data and constraints.

    Other installed packages, and files or programs that the model reads, count by name alone.
    Version 0.1.0 stored only the part before the dot, which must stay as it is.
    """
    digest = _Digest()
    limits = problem.lower, problem.upper
    method = options.seed, options.method, options.of, options.samples_per_level
    digest.add([_library_version(), problem.model, problem.data, problem.risk, limits, method])
    digest.add(subject)
    if problem.constraints.risks and subject is None:
        digest.add(problem.constraints.risks)  # A search must never resume other risks' samples.
    first = digest.hash.hexdigest()
    digest.add(problem.constraints)
    while digest.indirect:
        digest.add(digest.indirect.pop())
    return f"{first}.{digest.hash.hexdigest()}"


class _Digest:
    def __init__(self) -> None:
        self.hash = blake2b(digest_size=16)
        self.indirect: list[object] = []
        """What functions reach through the user's modules. It is yet to be added."""
        # Holding the objects keeps their ids from being used again.
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, root: object) -> None:
        stack: list[Any] = [root]
        while stack:
            value = stack.pop()
            if type(value) in (bool, int, float, complex, str, bytes, NoneType):
                self.hash.update(marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES))
            elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
                stack += value.dtype.str, repr(value.shape), value.tobytes()
            elif isinstance(value, tuple):
                stack += len(value), *value
            elif id(value) in self._seen:
                stack.append(self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                stack += type(value).__qualname__, tuple(self._parts(value))

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case list():
                return value
            case dict():
                return list(value.items())
            case set() | frozenset():
                return sorted(value, key=repr)
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case FunctionType():
                return self._function(value)
            case ModuleType():
                file = Path(getattr(value, "__file__", None) or "")
                is_own = _is_own(value.__name__) and file.is_file()
                return [value.__name__, file.read_bytes() if is_own else None]
            case type():
                own = [kind for kind in value.__mro__ if _is_own(kind.__module__)]
                members = [item for kind in own for item in vars(kind).items()]
                return [value.__qualname__, *(item for item in members if _is_content(*item))]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
        try:
            if hasattr(value, "py_func"):
                return [value.py_func]  # A numba function reduces to a random name.
            reduced = value.__reduce_ex__(4)
        except Exception:
            return []
        if isinstance(reduced, str):
            return [reduced, getattr(value, "__wrapped__", None)]
        return [*reduced[:3], *(list(items) for items in reduced[3:5] if items)]

    def _function(self, function: FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        defaults = function.__defaults__, function.__kwdefaults__
        parts: list[Any] = [function.__qualname__, cells, defaults]
        if _is_own(function.__module__):
            names = _names(function.__code__)
            used = _named(function.__globals__, names)
            parts += function.__code__, used
            self.indirect += _attributes([*cells, *used], names), _imported_sources(function)
        return parts


def _named(namespace: dict[str, Any], names: set[str]) -> list[Any]:
    return [namespace[name] for name in sorted(names & namespace.keys())]


def _attributes(values: list[Any], names: set[str]) -> list[Any]:
    """What code with these names can read through the user's modules, as in `plant.prices.GAS`."""
    waiting, modules, found = list(values), set(), []
    while waiting:
        if own_place(module := waiting.pop()) and module not in modules:
            modules.add(module)
            attributes = _named(vars(module), names)
            found += attributes
            waiting += attributes
    return found


def _imported_sources(function: FunctionType) -> list[bytes]:
    """Of the user's modules and packages that it imports. They may not be loaded yet."""
    files: list[Path] = []
    steps = (step for code in _codes(function.__code__) for step in get_instructions(code))
    for name in sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"}):
        # A relative import's name is not on the path, and so leads to the function's own package.
        tops = name.partition(".")[0], function.__globals__.get("__package__") or ""
        found = (PathFinder.find_spec(top.partition(".")[0]) for top in tops if top)
        if (spec := next(filter(None, found), None)) and spec.name != "mlmc_stream":
            folders = filter(is_own_path, spec.submodule_search_locations or ())
            files += sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
            files += [Path(spec.origin)] if spec.origin and is_own_path(spec.origin) else []
    return [file.read_bytes() for file in files]


@cache
def _library_version() -> str:
    return version("mlmc-stream")


def _is_own(name: str) -> bool:
    """Whether the user may edit this module, as against an installed one."""
    return name == "__main__" or name not in sys.modules or bool(own_place(sys.modules[name]))


def _is_content(name: str, member: object) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _is_filled(cell: object) -> bool:
    return not repr(cell).endswith("empty>")


def _names(code: CodeType) -> set[str]:
    return {name for each in _codes(code) for name in each.co_names}


def _codes(code: CodeType) -> list[CodeType]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(each for constant in inner for each in _codes(constant))]
