"""What passes from one solve to the next when the data change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.limits import read_point
from mlmc_stream.core.problem import Revision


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


def carried_over(start: WarmStart, revisions: Iterable[Revision]) -> WarmStart:
    """The state in the variables of the newest problem."""
    for problem, carry, shift in revisions:
        if carry is not None:
            x = read_point("The x carried over", carry(start.x.copy()), problem.x0.size)
            scale = shift(start.scale) if shift and start.scale is not None else None
            start = WarmStart(x, scale, start.step)
        elif start.x.size != problem.x0.size:
            start = WarmStart(problem.x0, None, start.step)
    return start
