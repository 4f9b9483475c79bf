"""What the user's `step` is given as `lp`, and the walk that calls it for each stage."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlmc_stream.core.checks import whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.models.linear.affine import Affine, Relation, Vector, as_affine, vector, wrapped
from mlmc_stream.models.linear.programme import Programme

Step = Callable[[int, Any, Any, "Stage"], Any]


class Stage:
    """The decisions of one stage, which are taken once its noise is known."""

    def __init__(self, programme: Programme, depth: int, outputs: list[Affine]) -> None:
        self._programme, self._depth, self._outputs = programme, depth, outputs

    def variables(self, count: int, lower: Any = 0.0, upper: Any = np.inf) -> Vector:
        """An array of new variables. Each bound is one number or `count`, and may be random."""
        size = whole_number("The count of variables", count, least=1, most=100_000) or 1
        bounds = zip(_bounds(lower, size, -np.inf), _bounds(upper, size, np.inf), strict=True)
        return vector([self._programme.variable(self._depth, *pair) for pair in bounds])

    def require(self, *relations: Any) -> None:
        """Each is a comparison by <=, >= or ==, of expressions or of arrays of them."""
        for given in relations:
            for relation in np.asarray(given, dtype=object).ravel():
                if not isinstance(relation, Relation):
                    raise InputError("lp.require takes comparisons that hold a variable.")
                row = relation.expression.over(relation.expression.unit())
                self._programme.require(self._depth, row, relation.lower, relation.upper)

    def pay(self, amount: Any, output: int = 0) -> None:
        """Add to the loss, or to another output."""
        index = whole_number("output", output, least=0, most=1000) or 0
        self._outputs += [Affine()] * (index + 1 - len(self._outputs))
        self._outputs[index] = self._outputs[index].plus(as_affine(amount))


def walk(programme: Programme, step: Step, x: list[Affine], is_scalar: bool) -> list[Affine]:
    """Add every stage to the programme, and return the outputs at the leaves."""
    state, outputs = vector(x), [Affine()]
    for t, noise in enumerate(programme.trees.noise):
        z = vector([Affine(component) for component in np.moveaxis(noise, -1, 0)])
        state = step(t, wrapped(state), z[0] if is_scalar else z, Stage(programme, t + 1, outputs))
    return outputs


def _bounds(given: Any, count: int, default: float) -> list[Any]:
    entries = np.asarray(given, dtype=object).ravel()
    if entries.size not in (1, count):
        raise InputError(f"{count} variables need one bound or {count}, not {entries.size}.")
    bounds = [as_affine(default if entry is None else entry) for entry in entries]
    if any(bound.terms for bound in bounds):
        raise InputError("A bound cannot hold a variable: use lp.require for that.")
    return [bound.constant for bound in bounds] * (count // len(bounds))
