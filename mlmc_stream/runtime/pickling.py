"""Pickle the user's own code by value, so that a worker runs what this process would run.

An import in the worker would read the file as it is now, and miss whatever was changed in memory.
Each of the user's modules is rebuilt there as a copy that holds the globals which the pickled
functions use, or all of them if the code refers to the module itself.
"""

import dis
import functools
import hashlib
import importlib.util
import io
import marshal
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mlmc_stream.runtime import pickling_numba
from mlmc_stream.runtime.own_modules import is_own_path, own_modules, own_place

Modules = dict[str, ModuleType]
_IDENTITY = ("__package__", "__file__", "__path__")
_IMPORT_STATE = {*_IDENTITY, "__builtins__", "__loader__", "__spec__", "__warningregistry__"}
_MARSHAL_WITHOUT_REFERENCES = 2  # Later versions give bytes that vary with reference counts.
_CachedFunction = type(functools.cache(len))
_registry_lock = threading.Lock()


def _renew_lock() -> None:
    global _registry_lock
    _registry_lock = threading.Lock()


if os.name == "posix":
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def by_value() -> Iterator[Modules]:
    """Have cloudpickle copy the functions and classes of the user's modules, which are yielded."""
    with _registry_lock:
        own = own_modules()
        registered = cloudpickle.list_registry_pickle_by_value()
        named = {name: module for name, module in own.items() if module.__name__ == name}
        added = [module for name, module in named.items() if name not in registered]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield own
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Use inside `by_value`. Unpickling puts the copies of the user's modules in `sys.modules`."""

    def __init__(self, own: Modules) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.own = own
        self.copied_code = False
        self._copies: dict[int, _Call] = {}
        self._attributes_used: set[tuple[int, str]] = set()
        self._left_out: dict[tuple[int, str], Exception] = {}

    def dumps(self, thing: object) -> bytes:
        self.dump(thing)
        for attribute in self._attributes_used & self._left_out.keys():
            raise self._left_out[attribute]
        return self.file.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is CodeType:
            # cloudpickle drops the file's name, which the model's traceback needs.
            return marshal.loads, (marshal.dumps(thing, _MARSHAL_WITHOUT_REFERENCES),)
        if issubclass(kind, ModuleType) and self._is_own(thing):
            return self._reduce_module(thing)
        if kind is _CachedFunction or pickling_numba.is_compiled(thing):
            if self._is_installed(thing):
                return thing.__qualname__
            if kind is _CachedFunction:
                return _cache, (thing.__wrapped__, thing.cache_parameters())
            return pickling_numba.reduce_compiled(thing, self._fingerprint)
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented:
            return reduced
        if pickling_numba.is_jitclass(thing):
            return pickling_numba.reduce_jitclass(thing)
        if issubclass(kind, type) and len(reduced) > 2:
            # Without its tracking id, the last argument but one, a class is built anew. With it,
            # cloudpickle would patch the class that another model in the worker is still using.
            self.copied_code = True
            build, (*arguments, _, extra), *state = reduced
            return build, (*arguments, None, extra), *state
        if kind is FunctionType:
            # Use the copy's dictionary as globals, so that `module.name = value` is seen inside.
            build, (code, _, *rest), *state = reduced
            namespace = _Call(_globals, self._copy(thing.__globals__), self._imports(thing))
            return pickling_numba.with_overloads(thing, (build, (code, namespace, *rest), *state))
        return reduced

    def _is_own(self, module: ModuleType) -> bool:
        if sys.modules.get(module.__name__) is module:
            return module.__name__ in self.own
        return (own_place(module) or "").endswith(".py")

    def _is_installed(self, function: Any) -> bool:
        home, name = function.__module__, getattr(function, "__qualname__", "")
        if home == "__main__" or home in self.own:
            return False
        return getattr(sys.modules.get(home), name, None) is function

    def _copy(self, namespace: dict[str, Any]) -> _Call:
        """The one module that stands for a dictionary of globals."""
        self.copied_code = True
        if id(namespace) not in self._copies:
            name = namespace.get("__name__", "__main__")
            identity = {key: namespace[key] for key in _IDENTITY if key in namespace}
            if "__path__" in identity:
                identity["__path__"] = list(identity["__path__"])
            current = name in self.own and vars(self.own[name]) is namespace
            self._copies[id(namespace)] = _Call(_new_module, name, identity, current)
        return self._copies[id(namespace)]

    def _reduce_module(self, module: ModuleType) -> tuple[Any, ...]:
        attributes, reasons = {}, {}
        for name, value in list(vars(module).items()):
            if name not in _IMPORT_STATE:
                try:
                    _Trial(self.own).dump(value)
                    attributes[name] = value
                except Exception as error:  # A lock or an open file matters only if it is used.
                    self._left_out[id(module), name] = error
                    reasons[name] = str(error)
        copy = [self._copy(vars(module))]
        return operator.getitem, (copy, 0), (attributes, reasons), None, None, _fill

    def _fingerprint(self, function: Any) -> str:
        return hashlib.sha256(_Fingerprint(self.own).dumps(function)).hexdigest()

    def _imports(self, function: FunctionType) -> list[ModuleType]:
        """The user's modules that a function may import when it runs."""
        names: set[str] = set()
        for code in _nested_code(function.__code__):
            if {"import_module", "__import__"}.intersection(code.co_names):
                return list(self.own.values())
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for index, step in enumerate(steps):
                if step.opname == "IMPORT_NAME":
                    relative = "." * steps[index - 2].argval + step.argval
                    package = function.__globals__.get("__package__")
                    with suppress(ImportError):
                        names.add(importlib.util.resolve_name(relative, package))
                elif step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
                    owner, following = function.__globals__[step.argval], steps[index + 1]
                    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                        self._attributes_used.add((id(owner), following.argval))
        packages = {name.partition(".")[0] for name in names}
        if any(_is_unloaded_and_own(package) for package in packages):
            return list(self.own.values())  # The worker reads its file, which may import any.
        return [module for name, module in self.own.items() if name.partition(".")[0] in packages]


class _Fingerprint(Pickler):
    """Gives other bytes whenever a compiled function, or anything that it uses, has changed."""

    def _fingerprint(self, function: Any) -> str:
        return ""


class _Trial(_Fingerprint):
    """Finds out whether one global can be pickled."""

    def _reduce_module(self, module: ModuleType) -> tuple[Any, ...]:
        return str, ()


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _is_unloaded_and_own(name: str) -> bool:
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    return spec is not None and spec.has_location and is_own_path(str(spec.origin))


def _new_module(name: str, identity: dict[str, Any], listed: bool) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(identity)
    if listed:
        sys.modules[name] = module
    return module


def _globals(module: ModuleType, imported: list[ModuleType]) -> dict[str, Any]:
    """`imported` is here only so that it is unpickled."""
    return vars(module)


def _fill(module: ModuleType, state: tuple[dict[str, Any], dict[str, str]]) -> None:
    attributes, reasons = state

    def missing(name: str) -> None:
        why = (
            f", which cannot be pickled ({reasons[name]}): pass workers=0"
            if name in reasons
            else ""
        )
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}{why}")

    vars(module).update({"__getattr__": missing, **attributes} if reasons else attributes)


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
