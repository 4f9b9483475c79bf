"""The promise that every update is answered in time, by a carried-over plan if need be."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic

import anyio
import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Plan
from mlmc_stream.methods.scales import first_scale
from mlmc_stream.runtime.turns import Share

DEGRADED = "degraded"
CARRIED_OVER = "The last plan, made feasible for the new data but not yet improved for them."

# Shares of the deadline: after the first, the method is asked for a plan; the second is kept back
# for storing and sending one.
_HURRY_SHARE, _MARGIN_SHARE = 0.35, 0.2


class Deadlines:
    """Keeps the run's `Share` up to date. Without `seconds`, nothing is ever due."""

    def __init__(self, seconds: float | None, share: Share) -> None:
        self.seconds = seconds
        self.describing_seconds = 0.0
        """How long the details of the last plan took."""
        self._share = share
        self._dues: deque[tuple[int, float]] = deque()
        self._changed = anyio.Event()

    def expect(self, version: int, received: float) -> None:
        if self.seconds is not None:
            self._dues.append((version, received + self.seconds))
            self._share.hurry = min(self._share.hurry, received + _HURRY_SHARE * self.seconds)
            self._note_change()

    def awaits(self, version: int) -> bool:
        """Whether a plan for this version would answer an update that has had none."""
        return bool(self._dues) and self._dues[0][0] <= version

    def answer(self, version: int) -> None:
        while self.awaits(version):
            self._dues.popleft()
        self._note_change()

    async def watch(self, carry_over: Callable[[], Awaitable[None]]) -> None:
        """Call `carry_over`, which must answer, whenever time is about to run out."""
        while self.seconds is not None:
            self._changed = anyio.Event()
            margin = _MARGIN_SHARE * self.seconds + 2 * self.describing_seconds
            if (left := self._share.due - margin - monotonic()) > 0:
                with anyio.move_on_after(left):
                    await self._changed.wait()
            else:
                await carry_over()

    def _note_change(self) -> None:
        self._share.due = self._dues[0][1] if self._dues else math.inf
        self._changed.set()


def unscored_plan(problem: Problem, x: Floats, outputs: int, seed: int) -> Plan:
    """The feasible point nearest to x. No sample has been drawn at it, so its figures are NaN."""
    scale = first_scale(problem, x)
    return Plan(
        x=problem.project(x, np.where(scale > 0, scale, 1.0) ** 2),
        fun=math.nan,
        fun_error=math.nan,
        gap=None,
        multipliers=None,
        outputs=np.full(outputs, math.nan),
        success=False,
        status=DEGRADED,
        message=CARRIED_OVER,
        levels=(),
        work=0.0,
        seed=seed,
        names=problem.names,
    )
