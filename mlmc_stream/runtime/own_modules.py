"""Tell the user's own modules, which change while a program runs, from installed ones."""

import sys
import sysconfig
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

_STANDARD_LIBRARY = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")]


@lru_cache(maxsize=1 << 15)
def is_own_path(path: str) -> bool:
    place = Path(path)
    if {"site-packages", "dist-packages"}.intersection(place.parts):
        return False
    place = place.resolve()
    return not any(map(place.is_relative_to, _STANDARD_LIBRARY))


def own_place(module: object) -> str | None:
    """The file, or a namespace package's folder, of a module that is not installed."""
    if not issubclass(type(module), ModuleType):
        return None
    # Any ordinary access would make a lazy module load.
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    name = namespace.get("__name__", "")
    if name == "__main__" or name.partition(".")[0] == "mlmc_stream":
        return None
    place = namespace.get("__file__")
    if place is None and namespace.get("__package__") and "__path__" in namespace:
        place = next(iter(namespace["__path__"]), None)
    return place if isinstance(place, str) and is_own_path(place) else None


def _own_places() -> dict[str, str]:
    loaded = sys.modules.copy()
    return {name: place for name, module in loaded.items() if (place := own_place(module))}


def _extensions(places: dict[str, str]) -> set[str]:
    return {name for name, place in places.items() if place.endswith(tuple(EXTENSION_SUFFIXES))}


def own_extensions() -> set[str]:
    """The names of the loaded compiled modules that are not installed."""
    return _extensions(_own_places())


def own_modules() -> dict[str, ModuleType]:
    """The user's loaded modules. A package with compiled parts counts as installed."""
    places = _own_places()
    compiled = {name.partition(".")[0] for name in _extensions(places)}
    return {name: sys.modules[name] for name in places if name.partition(".")[0] not in compiled}
