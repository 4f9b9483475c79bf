"""What a request may name: bundled kinds, allowed factories, and files under the data folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from mlmc_stream.api import optimiser_options
from mlmc_stream.apps import KINDS
from mlmc_stream.apps.assignments import Location
from mlmc_stream.apps.document import parse_document
from mlmc_stream.apps.factories import build_problem, find_factory
from mlmc_stream.apps.parameters import Origin
from mlmc_stream.core.checks import positive_number
from mlmc_stream.core.errors import InputError, unknown_name
from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Data
from mlmc_stream.service import limits


class Task(NamedTuple):
    """A problem, and how to solve it."""

    problem: Problem
    options: Options
    deadline: float | None


@dataclass(frozen=True)
class _Confined(Origin):
    """Modules come from `folder`, and files only from `data_folder`."""

    data_folder: Path | None = None

    def locate(self, text: str, location: Location) -> Path:
        what = f"The parameter {'.'.join(location)!r}"
        if self.data_folder is None:
            raise InputError(f"{what} names a file, but the service has no --data-dir.")
        if "\0" not in text:
            path = Path(os.path.realpath(self.data_folder / text))
            if path.is_relative_to(self.data_folder):
                return path
        raise InputError(f"{what} names a file outside the service's --data-dir.")


class Catalogue:
    """The allowed factories are imported at once, from the working folder or the import path."""

    def __init__(self, allowed: Sequence[str], data_folder: Path | None) -> None:
        if data_folder is not None and not os.path.isdir(data_folder):  # noqa: PTH112
            raise InputError(f"--data-dir names {data_folder}, which is not a folder.")
        self._origin = _Confined(Path.cwd(), data_folder=data_folder and data_folder.resolve())
        self._kinds = {*KINDS, *allowed}
        for kind in allowed:
            find_factory(kind, self._origin.folder)

    def build(self, content: Mapping[str, Any], changes: Data, seed: int | None = None) -> Task:
        """The task of a problem document after the updates so far. This may take long."""
        document = parse_document(content)
        if document.kind not in self._kinds:
            if ":" not in document.kind:
                raise unknown_name("kind", document.kind, self._kinds)
            message = f"The service was not started with --allow for the kind {document.kind!r}."
            raise limits.Refusal(HTTPStatus.FORBIDDEN, message)
        deadline = positive_number("deadline", document.solve.deadline)
        given = document.solve.options("minimize") | {"workers": None}
        if seed is not None:
            given["seed"] = seed
        problem = admitted(build_problem(document.kind, document.parameters, self._origin))
        options = optimiser_options(problem, **given)
        return Task(admitted(_replayed(problem, dict(changes))), options, deadline)


def admitted(problem: Problem) -> Problem:
    """The problem, within the service's limits."""
    if problem.x0.size > limits.VARIABLES:
        raise InputError(
            f"The problem has {problem.x0.size:,} variables; the limit is {limits.VARIABLES:,}."
        )
    if problem.model.timeout is None:
        problem.model.timeout = limits.CALL_SECONDS
    return problem


def _replayed(problem: Problem, changes: dict[str, Any]) -> Problem:
    """In several steps if need be, since an update may have brought in new keys."""
    while changes:
        known = [key for key in changes if key in problem.data] or list(changes)
        problem = problem.revised({key: changes.pop(key) for key in known}).problem
    return problem
