"""The problem document: which factory to call, with what, and how to solve the result."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from mlmc_stream.apps.assignments import assign
from mlmc_stream.apps.examples import EXAMPLES
from mlmc_stream.apps.factories import build_problem
from mlmc_stream.apps.parameters import Origin, explain
from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.core.problem import Problem

MAX_FILE_BYTES = 16 * 2**20

Verb = Literal["minimize", "estimate", "diagnose"]
_SHARED_OPTIONS = {"budget", "work", "seed", "workers"}
_OWN_OPTIONS: dict[Verb, set[str]] = {
    "minimize": {"tol", "method", "learning_rate", "samples_per_level"},
    "estimate": {"rmse", "of", "x", "samples_per_level"},
    "diagnose": {"rmse", "x"},
}
_STOPS = {"work", "tol", "rmse"}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Solve(_Table):
    """The options of all verbs. Only types are checked here; each verb checks its ranges."""

    tol: float | None = None
    rmse: float | None = None
    budget: float | None = None
    work: float | None = None
    seed: int | None = None
    workers: int | None = None
    samples_per_level: list[int] | None = None
    method: str | None = None
    learning_rate: float | None = None
    of: str | None = None
    x: list[float] | None = None
    deadline: float | None = None
    """For the service: seconds within which an update must be answered by a plan."""

    def options(self, verb: Verb) -> dict[str, Any]:
        """The options that are set and belong to this verb."""
        return self.model_dump(include=_SHARED_OPTIONS | _OWN_OPTIONS[verb], exclude_none=True)


class Document(_Table):
    """`kind` is a bundled application or "module:factory"; the factory takes `parameters`."""

    kind: str
    parameters: dict[str, Any] = {}
    solve: Solve = Solve()


def parse_document(content: Mapping[str, Any]) -> Document:
    """Check decoded TOML or JSON against the schema."""
    try:
        return Document.model_validate(content)
    except ValidationError as error:
        for fault in error.errors():
            if fault["type"] == "extra_forbidden":
                *table, key = fault["loc"]
                what, schema = ("[solve] option", Solve) if table else ("key", Document)
                raise _unknown_key(what, str(key), schema) from None
        raise explain(error, "key", content) from None


def _unknown_key(what: str, key: str, schema: type[BaseModel]) -> InputError:
    if key in Solve.model_fields:
        return InputError(f"The key {key!r} belongs in the [solve] table.")
    return unknown_name(what, key, schema.model_fields)


@dataclass(frozen=True)
class ProblemFile:
    """A document as read from disk, with the command line's assignments applied."""

    name: str
    document: Document
    origin: Origin
    bundled: bool

    def build(self) -> Problem:
        return build_problem(self.document.kind, self.document.parameters, self.origin)

    def options(self, verb: Verb, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The verb's options, with the flags that are not None taking precedence."""
        options = self.document.solve.options(verb)
        given = {name: value for name, value in flags.items() if value is not None}
        # An example has a budget only so that it stops when nothing else says when to.
        if self.bundled and _STOPS & given.keys():
            options.pop("budget", None)
        return options | given


def read_problem_file(problem: str, assignments: Sequence[str] = ()) -> ProblemFile:
    """Read a TOML file, or else the bundled example of that name, and apply KEY=VALUE texts."""
    bundled = problem in EXAMPLES and not Path(problem).is_file()
    path = EXAMPLES[problem] if bundled else Path(problem)
    content = _read_toml(path)
    try:
        document = parse_document(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    parameters, typed = assign(document.parameters, assignments)
    document = document.model_copy(update={"parameters": parameters})
    return ProblemFile(path.stem, document, Origin(path.absolute().parent, typed), bundled)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        if path.name == str(path) and not path.suffix:
            raise unknown_name("problem file or example", path.name, EXAMPLES) from None
        raise InputError(f"The problem file {path} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot read the problem file {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the {MAX_FILE_BYTES >> 20} MB limit of a problem file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
