"""A problem: a model, its decision variables with their limits, and a risk measure."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.absorbed import Absorbed
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import finite_number, whole_number
from mlmc_stream.core.data import checked_data, require_same_shapes, updated_data
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.limits import read_bounds, read_constraints, read_point
from mlmc_stream.core.polytope import Polytope
from mlmc_stream.core.protocols import Data, FeasibleSet, Model
from mlmc_stream.core.results import Plan
from mlmc_stream.core.risk import Mean, Risk, checked_risk

_MEAN = Mean()


class Revision(NamedTuple):
    """A problem for new data, and how to carry a plan of the old variables over to its own.

    `shift` does so for any other figure that each variable has, by interpolation. With it, the
    optimiser keeps what it has learnt of the variables. `guess(x, scale)` moves a carried plan to
    where the optimiser should start, given how freely each variable has been moving.
    """

    problem: "Problem"
    carry: Callable[[Floats], Floats] | None = None
    shift: Callable[[Floats], Floats] | None = None
    guess: Callable[[Floats, Floats], Floats] | None = None


class Problem:
    """Minimise risk(loss(x)) over the x that meet the bounds and constraints.

    For a model with stages, `risk` may be a list with one measure a stage, outermost first.
    `data` holds named values that the model's functions receive as keywords. The rest are hooks
    for applications:

    - `convex` promises that the objective is convex in x.
    - `feasible_set` replaces `constraints` by a set with its own projection.
    - `on_update(**data)` sees all the data after an update. It may raise to refuse them, or return
      a new `Problem` or a `Revision`.
    - `complete_update(changes, x)` sees an update before that, with the newest plan's x. It returns
      the changes to make and to store, so whatever depends on the past can be kept in the data.
    - `steady` keeps `descent`'s plans after an update as they were, until a new one is shown to
      save more than this share of the objective, beyond noise.
    - `details(plan, **data)` returns what `Plan.details` should hold.
    """

    def __init__(
        self,
        model: Model,
        x0: ArrayLike = (),
        bounds: Any = None,
        constraints: Any = (),
        risk: Risk | Sequence[Risk] = _MEAN,
        data: Data | None = None,
        names: Sequence[str] | None = None,
        *,
        convex: bool = False,
        feasible_set: FeasibleSet | None = None,
        on_update: Callable[..., "Problem | Revision | None"] | None = None,
        details: Callable[..., Mapping[str, Any]] | None = None,
        complete_update: Callable[[Data, Floats], Data] | None = None,
        steady: float | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(
                f"model must be a model such as ms.Simulator(sample), not {type(model).__name__}."
            )
        risks = tuple(risk) if isinstance(risk, list | tuple) and risk else (risk,)
        measures = tuple(map(checked_risk, risks))
        if isinstance(risk, list | tuple):
            model = model.nested(measures)
        for output, mean in model.controls.items():
            whole_number("Each output in controls", output, least=1)
            if not callable(mean):
                finite_number(f"The mean of control {output}", mean)
        self.model = model
        self.x0 = read_point("x0", x0)
        self.risk = risk
        self.outer_risk = measures[0]
        """The measure that is applied to the loss of `self.model`."""
        self.data = checked_data(data)
        self.names = _read_names(names, self.x0.size)
        self.lower, self.upper = read_bounds(bounds, self.x0.size, self.names)
        self.constraints = read_constraints(constraints, self.x0.size)
        self.has_own_set = feasible_set is not None
        if feasible_set is None:
            feasible_set = Polytope(self.lower, self.upper, *self.constraints.rows)
        elif self.constraints.is_risk.size:
            raise InputError("Give either constraints or a feasible_set, not both.")
        elif not callable(getattr(feasible_set, "project", None)):
            raise InputError("feasible_set must have a method project(x, steps).")
        self.feasible_set = feasible_set
        self.convex = convex
        self.on_update = on_update
        self.details = details
        self.complete_update = complete_update
        self.steady = None if steady is None else finite_number("steady", steady)
        self.absorbed: Absorbed | None = None
        if absorbing := model.absorb(self):
            self.absorbed = Absorbed(self.outer_risk, self.constraints)
            linear = self.constraints.is_risk[~self.constraints.is_risk]
            self.constraints = self.constraints._replace(risks=(), is_risk=linear)
            self.model, self.outer_risk = absorbing, _MEAN
        self.model.check(self.x0, self.data, self._risks)

    @property
    def _risks(self) -> tuple[Risk, ...]:
        return self.outer_risk, *(constraint.risk for constraint in self.constraints.risks)

    def completed(self, changes: Data, x: Floats) -> Data:
        """The changes that an update makes while x is the newest plan."""
        if self.complete_update is None:
            return changes
        updated_data(self.data, changes)
        with _refusing():
            return self.complete_update(changes, x.copy())

    def revised(self, changes: Data) -> Revision:
        """The problem after `completed` changes. Bad ones raise InputError; self never changes."""
        data = updated_data(self.data, changes)
        if self.on_update is None:
            require_same_shapes(self.data, data)
        with _refusing():
            answer = self.on_update(**data) if self.on_update else None
        if answer is None:
            self.model.check(self.x0, data, self._risks)
            answer = copy.copy(self)
            answer.data = data
        revision = answer if isinstance(answer, Revision) else Revision(answer)
        if not isinstance(revision.problem, Problem):
            raise InputError(
                f"on_update must return None, a Problem or a Revision, not {answer!r}."
            )
        return revision

    def describe(self, plan: Plan) -> dict[str, Any]:
        """The application's details of a plan."""
        return dict(self.details(plan, **self.data)) if self.details else {}

    def project(self, x: Floats, steps: Floats) -> Floats:
        """The nearest feasible point, with a check of a projection that the user supplied."""
        point = read_point("The projection", self.feasible_set.project(x, steps), x.size)
        inside = np.clip(point, self.lower, self.upper)
        if not np.allclose(point, inside, rtol=1e-7, atol=1e-9):
            raise InputError("feasible_set.project returned a point outside the bounds.")
        return inside


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"The update was refused: {error}") from error


def _read_names(names: Sequence[str] | None, dimension: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or len(names) != dimension:
        raise InputError(f"names must hold one name for each of the {dimension} variables.")
    return tuple(map(str, names))
