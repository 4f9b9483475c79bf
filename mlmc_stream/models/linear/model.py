"""The model: levels are the branching of scenario trees on which the recourse is optimised."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import whole_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Data, Exact, Frozen, Model, Pair, Sampler, Stream
from mlmc_stream.core.risk import Mean, Risk, RiskConstraint
from mlmc_stream.models.linear.decomposition import Decomposition
from mlmc_stream.models.linear.recourse import Choice, Recourse
from mlmc_stream.models.linear.size import BATCH, GROWN, MAX_SCENARIOS, Size
from mlmc_stream.models.linear.tree import Noise, Trees
from mlmc_stream.models.samples import Unusable

_PILOT_SCENARIOS = 2**10
# Any price above a constraint's multiplier is exact in the limit; a far higher one is only noisy.
_PENALTY_MARGIN = 3.0
# The solver sees a batch's trees a few at a time, so their coefficients take far less memory.
_LEAST_REPEATS, _MOST_BATCH_COEFFICIENTS = 2**7, 2**21
# With more variables in x, cuts take too many passes over the tree.
_MOST_CUT_VARIABLES = 50
# Kept outside the model, whose attributes are what a checkpoint knows it by.
_node_sizes: WeakKeyDictionary[Model, tuple[int, ...]] = WeakKeyDictionary()


class LinearStages(Model):
    """`step(t, s, z, lp, **data)` writes stage t of a linear programme and returns the next state.

    At t = 0 the state `s` is x. The noise `z` is `noise` independent standard normals, or one of
    `outcomes`, with their `probabilities`. Knowing it, the stage makes `lp.variables`, ties them
    with `lp.require` and adds to the loss with `lp.pay`. A finite tree of up to `exact_up_to`
    scenarios is solved exactly.
    """

    has_trees = True
    time_power = 1.5

    def __init__(
        self,
        step: Callable[..., Any],
        stages: int = 1,
        noise: int | None = None,
        outcomes: Any = None,
        probabilities: Any = None,
        exact_up_to: int = 5000,
    ) -> None:
        if not callable(step):
            raise InputError(f"step must be a function of (t, s, z, lp), not {step!r}.")
        self.step = step
        self.stages = whole_number("stages", stages, least=1, most=20) or 1
        self._noise = Noise(noise, outcomes, probabilities)
        most = whole_number("exact_up_to", exact_up_to, least=0, most=MAX_SCENARIOS) or 0
        listed = self._noise.outcomes
        self._is_small = listed is not None and len(listed) ** self.stages <= most
        self._risk: Risk = Mean()
        self._inner: tuple[Risk, ...] = ()
        self._constraints: tuple[RiskConstraint, ...] = ()
        # Set where a sample is a whole tree; otherwise it is one outcome of the first stage.
        self._choice: Choice | None = None
        self.max_level = 0 if self.stages == 1 else None

    def nested(self, risks: tuple[Risk, ...]) -> "LinearStages":
        if len(risks) != self.stages:
            raise InputError(f"risk lists {len(risks)} measures for {self.stages} stages.")
        model = copy.copy(self)
        model._inner = risks[1:]
        return model

    def absorb(self, problem: Problem) -> "LinearStages | None":
        risk, constraints = problem.outer_risk, problem.constraints.risks
        is_separable = self._is_separable(risk)
        ignores_limits = all(self.stages == 1 and not each.output for each in constraints)
        if is_separable and ignores_limits and not self._is_small:
            return None
        if problem.has_own_set:
            if is_separable:
                return None
            raise InputError("This risk needs bounds and constraints rather than a feasible_set.")
        model = copy.copy(self)
        model._risk, model._constraints, model.max_level = risk, constraints, None
        model._choice = Choice(problem.lower, problem.upper, problem.constraints.rows)
        return model

    def check(self, x0: Floats, data: Data, risks: Any) -> None:
        path = self._noise.sample(1, [1] * self.stages, np.random.default_rng(0))
        try:
            programme = self._recourse(data).with_risk(path, Choice(x0, x0), None).programme
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"step raised {type(error).__name__}: {error}") from error
        _node_sizes[self] = programme.node_sizes
        if not self._is_small:
            first = self._size(self.min_level)
            first.require_small(f"{self.stages} stages need trees of", "use fewer stages")

    @property
    def deepest_level(self) -> int:
        levels = range(super().deepest_level + 1)
        return max(n for n in levels if n <= self.min_level or self._size(n).copies_within(GROWN))

    def check_level(self, level: int) -> None:
        self._size(level).require_small(f"A tree of level {level} has", "use fewer levels")

    def exact(self, data: Data, x: Floats | None, work: float) -> Exact | None:
        if not self._is_small or self._choice is None:
            return None
        tree = self._noise.whole_tree(self.stages)
        size = Size.of(tree.branches, _node_sizes.get(self, ()))
        if (scenarios := size.scenarios) > work:
            return None
        size.require_small("The whole tree has", "lower exact_up_to, so that it is sampled")
        choice, found = self._choice if x is None else Choice(x, x), None
        with _as_input_error():
            if self._is_separable(self._risk) and not self._constraints:
                subtree = Size.of((1, *tree.branches[1:]), _node_sizes.get(self, ()))
                apart = Decomposition(self._recourse(data), tree, self._batch_of(subtree))
                if x is not None and not size.copies_within(BATCH):
                    found = apart.at(x).optima
                elif not size.copies_within(GROWN) and choice.lower.size <= _MOST_CUT_VARIABLES:
                    found = apart.best(choice, max(subtree.copies_within(BATCH), 1))
            found = found or self._recourse(data).solve(tree, choice)
        return Exact(found.x[0], found.figures[0], found.gradient[0], found.row_duals[0], scenarios)

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        """A sampled tree may be unable to meet a risk constraint, so it may pay to exceed it."""
        if previous or not self._constraints or self._choice is None:
            return previous
        each = 2 ** max(int(math.log2(_PILOT_SCENARIOS)) // self.stages, 1)
        tree = self._noise.sample(1, [each] * self.stages, np.random.default_rng(0))
        with _as_input_error():
            found = self._recourse(data).solve(tree, self._choice)
        multipliers = found.figures[0, -len(self._constraints) :]
        spreads = found.spreads[0] + 1e-3 * np.abs(found.figures[0, 1 : 1 + found.spreads.size])
        own = spreads[[constraint.output for constraint in self._constraints]]
        typical = (spreads[0] or 1.0) / np.where(own > 0, own, 1.0)
        return {"penalties": _PENALTY_MARGIN * np.maximum(multipliers, typical)}

    def cost(self, level: int) -> float:
        """The scenarios of one tree."""
        return float(math.prod(self._branches(level)))

    def batch_size(self, level: int) -> int:
        return self._batch_of(self._size(level))

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        recourse = self._recourse(data)
        penalties = self.freeze(np.zeros(0), data, frozen).get("penalties")
        # Unless it was absorbed, the threshold is the engine's and the objective is the loss.
        shown = slice(None) if self._choice else slice(-1)

        def solved(trees: Trees, x: Floats) -> tuple[Floats, Floats]:
            found = recourse.solve(trees, Choice(x, x), penalties)
            figures = found.figures if self._choice else np.delete(found.figures, 1, axis=1)
            return figures[:, shown], found.gradient

        def sampler(x: Floats, level: int, n: int, stream: Stream, gradients: int) -> Pair:
            self.check_level(level)
            trees = self._noise.sample(n, self._branches(level), stream.generator())
            fine, fine_gradient = solved(trees, x)
            if not level:
                return Pair(fine, None, fine_gradient)
            halves = trees.halves()
            count = halves.size // n
            coarse, gradient = (each.reshape(count, n, -1) for each in solved(halves, x))
            return Pair(fine, coarse, fine_gradient, gradient, replicas=count)

        return sampler

    def _batch_of(self, tree: Size) -> int:
        """Python writes each coefficient of a node once a batch, so wide nodes need more trees."""
        wanted = min(_LEAST_REPEATS * sum(_node_sizes.get(self, ())), _MOST_BATCH_COEFFICIENTS)
        return max(tree.copies_within(Size(BATCH.scenarios, max(BATCH.coefficients, wanted))), 1)

    def _size(self, level: int) -> Size:
        return Size.of(self._branches(level), _node_sizes.get(self, ()))

    def _branches(self, level: int) -> list[int]:
        branching = self.stages - (self._choice is None)
        first = {1: 32 if self._choice else 8, 2: 8, 3: 4}.get(branching, 2)
        return [1] * (self.stages - branching) + [first << level] * branching

    def _recourse(self, data: Data) -> Recourse:
        step = partial(self.step, **data)
        return Recourse(step, self._noise.is_scalar, self._risk, self._inner, self._constraints)

    def _is_separable(self, risk: Risk) -> bool:
        """Whether recourse that lowers the loss, given the first stage, is best under that risk."""
        return self.stages == 1 or bool(self._inner) or not getattr(risk, "weight", 0)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except Unusable as reason:
        raise InputError(f"The model {reason}.") from None
