"""Statistics of a path in continuous time, from the Brownian bridge between its steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mlmc_stream.core.checks import finite_number, whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.compiler.graph import Node, apply

# Keeps a step without noise from dividing by zero.
_LEAST_VARIANCE = 1e-100


@dataclass(frozen=True)
class Track:
    """A statistic of one component of the state."""

    component: int = 0

    def __post_init__(self) -> None:
        component = whole_number("A tracked component", self.component, least=0)
        object.__setattr__(self, "component", component or 0)


@dataclass(frozen=True)
class Minimum(Track):
    """The least value that a component takes, between steps too."""

    op: ClassVar[str] = "minimum"


@dataclass(frozen=True)
class Maximum(Track):
    """The greatest value that a component takes, between steps too."""

    op: ClassVar[str] = "maximum"


@dataclass(frozen=True)
class Survival(Track):
    """The probability, given the steps, that a component never touches a barrier.

    `barrier` is a number, the name of one in the data, or a function of (x, **data).
    """

    barrier: float | str | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        is_computed = isinstance(self.barrier, str) or callable(self.barrier)
        if not is_computed and finite_number("The barrier", self.barrier) is None:
            raise InputError("Survival needs a barrier, as in ms.Survival(0, 85.0).")


def bridge_extreme(
    op: str, start: Node, end: Node, variance: Node, normals: Sequence[Node]
) -> Node:
    """A sample of a bridge's extreme. The squares of two normals add up to −2·log(uniform)."""
    rise = end - start
    chi_square = normals[0] * normals[0] + normals[1] * normals[1]
    reach = apply("sqrt", rise * rise + variance * chi_square)
    return 0.5 * (start + end + (reach if op == "maximum" else -reach))


def bridge_survival(start_room: Node, end_room: Node, variance: Node) -> Node:
    """The chance that a bridge between these distances from a barrier does not touch it."""
    product = apply("maximum", start_room, 0) * apply("maximum", end_room, 0)
    return 1 - apply("exp", -2 * product / (variance + _LEAST_VARIANCE))
