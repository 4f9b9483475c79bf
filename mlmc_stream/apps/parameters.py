"""Check a document's parameters against the signature of its factory."""

import inspect
import math
import os
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from mlmc_stream.apps.annotations import (
    alternatives,
    is_kind,
    item_type,
    literals,
    resolve,
    table_keys,
)
from mlmc_stream.apps.assignments import Location
from mlmc_stream.core.errors import InputError, unknown_name


@dataclass(frozen=True)
class Origin:
    """Where parameters were written: in a file in `folder`, but for those `typed` as flags."""

    folder: Path
    typed: Mapping[Location, str] = field(default_factory=dict)

    def locate(self, text: str, location: Location) -> Path:
        """The file that a parameter names. Every parameter annotated as a Path passes here."""
        was_typed = any(location[: len(start)] == start for start in self.typed)
        return (Path.cwd() if was_typed else self.folder) / os.path.expanduser(text)  # noqa: PTH111


def check_parameters(
    factory: Callable[..., Any], given: Mapping[str, Any], origin: Origin
) -> dict[str, Any]:
    """The keywords with which to call the factory, converted to the annotated types."""
    named, others, required = {}, None, []
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            others = resolve(parameter.annotation, factory)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            named[name] = resolve(parameter.annotation, factory)
            if parameter.default is parameter.empty:
                required.append(name)
    prepared = _prepare_table(given, named, others, (), origin)
    for name in required:
        if name not in given:
            raise InputError(f"The parameter {name!r} is required.")
    return {name: _convert(name, prepared[name], named.get(name, others)) for name in given}


def explain(error: ValidationError, what: str, content: Mapping[str, Any]) -> InputError:
    """One sentence for the deepest fault that pydantic found in `content`."""
    faults = [(_keys(fault, content), fault) for fault in error.errors()]
    keys, fault = max(faults, key=lambda item: len(item[0]))
    subject = f"{what} {'.'.join(keys)!r}" if keys else what
    if fault["type"] == "missing":
        return InputError(f"The {subject} is required.")
    if fault["type"] == "extra_forbidden":
        return InputError(f"The {subject} is not a known key.")
    reasons = dict.fromkeys(_reason(other["msg"]) for where, other in faults if where == keys)
    return _bad_value(subject, fault["input"], ", or ".join(reasons))


def _keys(fault: Mapping[str, Any], value: Any) -> Location:
    """A fault's location, without the names that pydantic adds for the members of a union."""
    keys = []
    for step in fault["loc"]:
        with suppress(LookupError, TypeError):
            value = value[step]
            keys.append(step)
    if fault["type"] == "missing":
        keys.append(fault["loc"][-1])
    return tuple(map(str, keys))


def _reason(message: str) -> str:
    message = message.removeprefix("Value error, ").removeprefix("Assertion failed, ")
    message = re.sub(", unable to (interpret|parse) .*", "", message)
    return (message[:1].lower() + message[1:]).replace("input should", "it should").rstrip(".")


def _bad_value(what: str, value: Any, reason: str) -> InputError:
    shown = value.isoformat() if isinstance(value, date) else reprlib.repr(value)
    return InputError(f"The {what} cannot be {shown}: {reason}.")


def _convert(name: str, value: Any, annotation: Any) -> Any:
    if annotation == ArrayLike or (isinstance(value, np.ndarray) and _takes_array(annotation)):
        return value
    try:
        adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(
            dict[str, annotation], config=ConfigDict(arbitrary_types_allowed=True)
        )
        return adapter.validate_python({name: value})[name]
    except PydanticUserError as error:
        reason = _reason(error.message.splitlines()[0])
        raise InputError(f"Cannot use the annotation of parameter {name!r}: {reason}.") from None
    except ValidationError as error:
        raise explain(error, "parameter", {name: value}) from None


def _prepare_table(
    table: Mapping[str, Any],
    named: Mapping[str, Any],
    others: Any,
    location: Location,
    origin: Origin,
) -> dict[str, Any]:
    prepared = {}
    for key, value in table.items():
        if key not in named and others is None:
            what = f"{'.'.join(location)} key" if location else "parameter"
            raise unknown_name(what, str(key), named)
        prepared[key] = _prepare(value, named.get(key, others), (*location, str(key)), origin)
    return prepared


def _prepare(value: Any, annotation: Any, location: Location, origin: Origin) -> Any:
    """Do what pydantic would not: find files and misspelt keys, and refuse its looser readings."""
    choices = alternatives(annotation)
    what = f"parameter {'.'.join(location)!r}"
    if isinstance(value, dict):
        tables = [keys for choice in choices if (keys := table_keys(choice))] or [({}, Any)]
        named, others = min(tables, key=lambda keys: _strangers(value, *keys))
        return _prepare_table(value, named, others, location, origin)
    if isinstance(value, list):
        if _takes_array(annotation):
            return _array(value, what)
        kind = next((c for c in choices if is_kind(c, Collection) and c is not str), Any)
        return [
            _prepare(item, item_type(kind, index), (*location, str(index)), origin)
            for index, item in enumerate(value)
        ]
    words = literals(choices)
    if isinstance(value, str) and value in words:
        return value
    types = [choice for choice in choices if not literals([choice])]

    def only(*allowed: type) -> bool:
        return bool(types) and all(kind in allowed for kind in types)

    if only(str, Path) and not isinstance(value, str):
        value = origin.typed.get(location, value)
    if isinstance(value, str | Path) and Path in types:
        return _existing_file(origin.locate(str(value), location), what, words)
    is_nan = isinstance(value, float) and math.isnan(value)
    if is_nan or (isinstance(value, bool) and only(int, float)):
        raise _bad_value(what, value, "it should be a number")
    if isinstance(value, int | float) and only(date, datetime):
        raise _bad_value(what, value, "it should be a date, such as 2020-07-13T00:00")
    return value


def _strangers(table: Mapping[str, Any], named: Mapping[str, Any], others: Any) -> int:
    return 0 if others is not None else len(table.keys() - named.keys())


def _takes_array(annotation: Any) -> bool:
    return any(is_kind(choice, np.ndarray) for choice in alternatives(annotation))


def _array(value: list[Any], what: str) -> Any:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise _bad_value(what, value, "it should be a rectangular array of numbers") from None


def _existing_file(path: Path, what: str, words: list[Any]) -> Path:
    # Path.exists raises on a name that is too long or in a closed folder.
    if not os.path.exists(path):  # noqa: PTH110
        instead = f" (it may also be {' or '.join(map(repr, words))})" if words else ""
        raise InputError(f"The {what} names {path}, which does not exist{instead}.")
    return path
