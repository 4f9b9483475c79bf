"""What passes from one solve to the next when the data change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.limits import read_point
from mlmc_stream.core.problem import Revision

_MOST_STEPS = 1000


class Learnt(NamedTuple):
    """What a step rule knows of each variable, one figure a row, and from how many steps."""

    state: Floats
    steps: int


class WarmStart(NamedTuple):
    x: Floats
    scale: Floats | None = None
    """How far each variable may still have to move."""
    step: int = 0
    """The first step number that no stream key has used."""
    same_data: bool = False
    """Set on resuming from a checkpoint of this very problem."""
    memory: tuple[Any, ...] | None = None
    """A method's own record of its progress. Other methods ignore it."""
    anchor: Any = None
    """Accurate samples of the last data. They hold the model, so a checkpoint leaves them out."""
    published: Floats | None = None
    """The plan in force, after an update."""
    learnt: Learnt | None = None
    is_shifted: bool = False
    """Whether the data moved on so little that `learnt` still holds."""


def carried_over(start: WarmStart, revisions: Iterable[Revision]) -> WarmStart:
    """The state in the variables of the newest problem."""
    for revision in revisions:
        problem = revision.problem
        if revision.carry is not None:
            x = read_point("The x carried over", revision.carry(start.x.copy()), problem.x0.size)
            start = _shifted(start, revision, x) or WarmStart(x, None, start.step)
        elif start.x.size != problem.x0.size:
            start = WarmStart(problem.x0, None, start.step)
    return start


def _shifted(start: WarmStart, revision: Revision, x: Floats) -> WarmStart | None:
    """The further the guess lies from the old plan, the fewer of the old steps still count."""
    shift, learnt = revision.shift, start.learnt
    if shift is None or learnt is None or start.scale is None:
        return None
    scale = read_point("The figures shifted", shift(start.scale), x.size)
    guess = read_point("The guess", revision.guess(x, scale), x.size) if revision.guess else x
    move = np.abs(guess - shift(start.x))
    steps = min(learnt.steps, _MOST_STEPS) / (1 + 4 * (move @ move) / (scale @ scale + 1e-300))
    # At least one, as a first step takes off a whole mean square, which can round to below 0.
    learnt = Learnt(np.array([*map(shift, learnt.state)]), max(int(steps), 1))
    return WarmStart(guess, np.maximum(scale, move), start.step, learnt=learnt, is_shifted=True)
