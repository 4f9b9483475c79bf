"""What the scheduler needs from anything that evaluates batches elsewhere."""

from collections.abc import Sequence
from typing import Protocol

from mlmc_stream.core.batch import Batch, Source
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.moments import Moments

Outcome = Moments | ModelError

TASKS_PER_WORKER = 2


class WorkerLost(ModelError):
    """The batch passed its timeout, or kept killing its worker."""


class Executor(Protocol):
    """A set of workers. Entered with `async with`, which owns them."""

    workers: int
    """How many there are now."""
    crumb_seconds: float
    """No task is made shorter than this, unless a worker would then go without."""

    @property
    def restarts(self) -> int:
        """Workers that died and were replaced."""
        ...

    def task_seconds(self, backlog: float) -> float:
        """How long a task should be, while so many seconds of sampling wait for a worker."""
        ...

    async def prepare(self, source: Source) -> None:
        """Return once every worker holds the source. Raise InputError if it cannot be sent."""
        ...

    async def run(self, batches: Sequence[Batch]) -> list[Outcome]:
        """Evaluate one task on one worker. The answer has an outcome for each batch, in order.

        After a ModelError the rest of the task may be skipped, and then repeats that error.
        """
        ...
