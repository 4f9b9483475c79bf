"""The KEY=VALUE texts of `--set`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any

from mlmc_stream.core.errors import InputError

Location = tuple[str, ...]
"""The keys that lead to a value in nested tables."""


def assign(
    parameters: Mapping[str, Any], assignments: Sequence[str]
) -> tuple[dict[str, Any], dict[Location, str]]:
    """A copy of the parameters with the assignments made, and the text typed for each."""
    result = deepcopy(dict(parameters))
    typed = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        location = _parse_key(key)
        if not (equals and location):
            raise InputError(f"--set takes KEY=VALUE, such as hours=12, not {assignment!r}.")
        table = result
        for name in location[:-1]:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise InputError(f"Cannot set {key!r}, because {name!r} is not a table.")
        table[location[-1]] = _parse_value(key, text)
        typed[location] = text
    return result, typed


def _parse_key(key: str) -> Location:
    """The parts of a dotted TOML key, or none if it is malformed."""
    try:
        table = tomllib.loads(f"{key} = 0")
    except tomllib.TOMLDecodeError:
        return ()
    location = []
    while isinstance(table, dict) and table:
        name, table = table.popitem()
        location.append(name)
    return tuple(location)


def _parse_value(key: str, text: str) -> Any:
    with suppress(ValueError, RecursionError):
        (value,) = tomllib.loads(f"value = {text}").values()
        # TOML would drop the end of `plant#2` as a comment.
        if "#" not in text or isinstance(value, str | list | dict):
            return value
    if text.startswith(("[", "{", '"', "'")):
        raise InputError(
            f"The value of {key!r} is not valid TOML: write lists as "
            f'["a", "b"] and tables as {{a = 1}}, not {text}.'
        )
    # TOML insists on the seconds.
    if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return text
