"""Carry a source to a worker, together with the surroundings that its code expects."""

import hashlib
import importlib
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from mlmc_stream.core.batch import Source
from mlmc_stream.core.errors import InputError
from mlmc_stream.runtime.own_modules import is_own_path, own_modules
from mlmc_stream.runtime.pickling import Modules, Pickler, by_value
from mlmc_stream.runtime.process import worker_environment

_LARGEST_PICKLE = 2**32 - 1  # msgpack's limit


class Surroundings(NamedTuple):
    environment: dict[str, str] | None
    """None for a worker on another machine, which keeps its own and adds to its import path."""
    folder: str | None
    import_path: list[str]


def unsendable(cause: str) -> InputError:
    return InputError(
        f"The model or its data cannot be sent to a worker process ({cause}): create such objects "
        "inside the model's functions, or pass workers=0 to sample in this process."
    )


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def pickle_source(source: Source, is_local: bool) -> tuple[bytes, bytes, bytes | None]:
    """The surroundings, the model and the data. Data that hold code are pickled with the model.

    Apart, the model gives the same bytes for each version of the data, so a worker keeps it along
    with whatever it has compiled.
    """
    folder = None
    with suppress(FileNotFoundError):
        folder = os.getcwd()  # noqa: PTH109
    path = [entry for entry in sys.path if is_local or is_own_path(str(entry))]
    environment = worker_environment() if is_local else None
    surroundings = pickle.dumps(Surroundings(environment, folder, path))
    try:
        with by_value() as own:
            pickler = Pickler(own)
            data: bytes | None = pickler.dumps(source.data)
            if pickler.copied_code:
                data = None
            model = Pickler(own).dumps(source if data is None else source.model)
    except Exception as error:
        raise unsendable(_describe(error)) from error
    if max(len(model), len(data or b"")) > _LARGEST_PICKLE:
        raise unsendable("it is larger than 4 GiB")
    return surroundings, model, data


@dataclass(eq=False)
class Program:
    """An unpickled model, with the user's modules as it sees them."""

    surroundings: Surroundings
    modules: Modules = field(default_factory=dict)
    content: Any = None


class Stage:
    """The process-wide state of a worker, which belongs to one program at a time."""

    def __init__(self) -> None:
        self._programs: WeakValueDictionary[bytes, Program] = WeakValueDictionary()
        self._active: Program | None = None
        self._permanent = set(sys.modules)
        self._module_count = 0
        self._first_path = list(sys.path)

    def unpickle(
        self, surroundings: bytes, model: bytes, data: bytes | None
    ) -> tuple[Source, Program]:
        digest = hashlib.sha256(model).digest() + surroundings
        try:
            known = self._programs.get(digest)
            program = known or Program(pickle.loads(surroundings))
            self.activate(program)
            if known is None:
                importlib.invalidate_caches()
                program.content = pickle.loads(model)
                self._programs[digest] = program
            if data is None:
                return program.content, program
            return Source(program.content, pickle.loads(data)), program
        except Exception as error:
            raise unsendable(_describe(error)) from error

    def activate(self, program: Program) -> None:
        if program is self._active:
            return
        environment, folder, import_path = program.surroundings
        if environment is None:
            import_path = [*import_path, *self._first_path]
        elif self._active is None or environment != self._active.surroundings.environment:
            os.environ.clear()
            os.environ.update(environment)
        if folder is not None:
            with suppress(OSError):
                os.chdir(folder)
        self.clear()
        sys.path[:] = import_path
        sys.modules.update(program.modules)
        self._active, self._module_count = program, len(sys.modules)

    def clear(self) -> None:
        """Take the active program's modules out of `sys.modules`."""
        if self._active is None:
            return
        if len(sys.modules) != self._module_count:
            own = own_modules()
            self._active.modules = {name: own[name] for name in own.keys() - self._permanent}
        for name in self._active.modules:
            sys.modules.pop(name, None)
        self._active = None
