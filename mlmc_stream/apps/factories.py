"""Find the factory that a document's `kind` names, and call it."""

import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from mlmc_stream.apps import KINDS
from mlmc_stream.apps.parameters import Origin, check_parameters
from mlmc_stream.core.errors import Error, InputError, unknown_name
from mlmc_stream.core.problem import Problem
from mlmc_stream.runtime.blas import single_threaded


def build_problem(kind: str, parameters: Mapping[str, Any], origin: Origin) -> Problem:
    factory = find_factory(kind, origin.folder)
    keywords = check_parameters(factory, parameters, origin)
    try:
        # The bundled ones do small algebra, which BLAS's threads only slow down.
        with single_threaded() if kind in KINDS else nullcontext():
            problem = factory(**keywords)
    except Exception as error:
        # A bundled factory explains bad input itself: anything else is a fault, with a traceback.
        if isinstance(error, Error) or kind in KINDS:
            raise
        raise _raised(f"The factory {kind}", error, kind.partition(":")[0]) from error
    if not isinstance(problem, Problem):
        found = "None" if problem is None else f"a {type(problem).__name__}"
        raise InputError(f"The factory {kind} must return an mlmc_stream.Problem, not {found}.")
    return problem


def find_factory(kind: str, folder: Path) -> Callable[..., Any]:
    """A bundled factory, or "module:factory" from `folder` or else the import path."""
    if ":" not in kind and kind not in KINDS:
        raise unknown_name("kind", kind, [*KINDS, "module:factory"])
    module_name, _, name = KINDS.get(kind, kind).partition(":")
    parts = module_name.split(".")
    if not (all(parts) and name.isidentifier()) or parts[-1] == "py" or "/" in module_name:
        raise InputError(
            f'The kind must be "module:factory", such as "plant:build" for the function build '
            f"in plant.py, not {kind!r}."
        )
    module = import_module(module_name) if kind in KINDS else _import(module_name, folder)
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise unknown_name(f"function of {module_name}", name, functions)
    factory = getattr(module, name)
    if not callable(factory):
        raise InputError(f"{kind} must be a function that returns an mlmc_stream.Problem.")
    return cast(Callable[..., Any], factory)


def _import(name: str, folder: Path) -> ModuleType:
    package = name.partition(".")[0]
    if beside := PathFinder.find_spec(package, [str(folder)]):
        loaded = getattr(sys.modules.get(package), "__file__", None)
        if beside.origin and package in sys.modules and not _same_file(loaded, beside.origin):
            raise InputError(f"Rename {beside.origin}: another module is called {package!r}.")
        # It stays on the path: the model may import its neighbours later, also in a worker.
        sys.path[:] = dict.fromkeys([str(folder), *sys.path])
    try:
        return import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {name!r} in {folder} or on the import path."
            ) from None
        raise _raised(f"Importing {name}", error, name) from error


def _same_file(first: str | None, second: str) -> bool:
    return first is not None and Path(first).resolve() == Path(second).resolve()


def _raised(action: str, error: Exception, module: str) -> InputError:
    """One sentence for an exception in the user's code, with the last line reached in `module`."""
    places = [
        f" at {frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == module
    ]
    message = " ".join(str(error).split()).rstrip(".")
    place = places[-1] if places else ""
    return InputError(f"{action} raised {type(error).__name__}{place}: {message or 'no message'}.")
