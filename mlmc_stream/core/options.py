"""The options of the verbs, checked."""

import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from mlmc_stream.core.checks import positive_number, whole_number
from mlmc_stream.core.errors import InputError, unknown_name

if TYPE_CHECKING:
    from distributed import Client

LEVEL_LIMIT = 30
WORKER_LIMIT = 1024
METHODS = ("auto", "newton", "descent", "sgd", "adam")

LearningRate = float | Callable[[int], float]


@dataclass(frozen=True)
class SchedulerAddress:
    """A Dask scheduler for which the library opens and closes a client of its own."""

    address: str


Workers: TypeAlias = "int | Client | SchedulerAddress | None"


@dataclass(frozen=True)
class Options:
    """One solve's settings. `seed` is always set."""

    seed: int
    rmse: float | None = None
    of: str = "value"
    tol: float | None = None
    budget: float | None = None
    work: float | None = None
    workers: Workers = None
    method: str = "auto"
    learning_rate: LearningRate | None = None
    samples_per_level: tuple[int, ...] | None = None

    @property
    def is_capped(self) -> bool:
        return self.budget is not None or self.work is not None


def read_options(max_level: int | None, **given: Any) -> Options:
    for name in given.keys() & {"rmse", "tol", "budget", "work"}:
        given[name] = positive_number(name, given[name])
    seed = whole_number("seed", given.get("seed"), least=0, most=2**63 - 1)
    given["seed"] = secrets.randbits(32) if seed is None else seed
    given["workers"] = _read_workers(given.get("workers"))
    given["samples_per_level"] = _read_samples(given.get("samples_per_level"), max_level)
    options = Options(**given)
    if options.of not in ("value", "gradient"):
        raise unknown_name("choice for `of`", str(options.of), ("value", "gradient"))
    if options.method not in METHODS:
        raise unknown_name("method", str(options.method), METHODS)
    if (options.learning_rate is None) == (options.method in ("sgd", "adam")):
        raise InputError("The methods 'sgd' and 'adam' need a learning_rate; the others take none.")
    if not callable(options.learning_rate):
        positive_number("learning_rate", options.learning_rate)
    return options


def _read_workers(given: Any) -> Workers:
    dask = sys.modules.get("distributed")
    if isinstance(given, SchedulerAddress) or (dask and isinstance(given, dask.Client)):
        return given
    if hasattr(given, "scheduler_address") or (isinstance(given, str) and ":" in given):
        raise InputError(f"To sample on Dask, pass workers=distributed.Client({given!r}).")
    return whole_number("workers", given, least=0, most=WORKER_LIMIT)


def _read_samples(given: Sequence[int] | None, max_level: int | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise InputError(f"samples_per_level must list one count for each level, not {given!r}.")
    counts = tuple(whole_number("Each of samples_per_level", n, least=0) or 0 for n in given)
    if not any(counts) or not all(counts[next(i for i, n in enumerate(counts) if n) :]):
        raise InputError(
            f"samples_per_level may be 0 only on the coarsest levels, not as in {list(counts)}."
        )
    last = LEVEL_LIMIT if max_level is None else min(max_level, LEVEL_LIMIT)
    if len(counts) - 1 > last:
        raise InputError(f"samples_per_level lists {len(counts)} levels, but the last is {last}.")
    return counts
