"""What the scheduler needs from an estimator or an optimiser."""

from enum import IntEnum
from typing import Protocol, TypeVar

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.results import Progress
from mlmc_stream.methods.warm_start import WarmStart

Result_co = TypeVar("Result_co", covariant=True)


class Purpose(IntEnum):
    """The part of a stream key that keeps noise for different uses independent."""

    ESTIMATE = 0
    STEP = 1
    CORRECT = 2
    ROUND = 3
    CURVATURE = 4
    TRIAL = 5
    DIAGNOSIS = 6
    CHALLENGE = 7
    AUDIT = 8


class Method(Protocol[Result_co]):
    """A state machine. It asks for batches through its ledger, and is told them in that order.

    What it asks depends only on what it has been told, so timing cannot change its answer.
    """

    ledger: Ledger

    @property
    def result(self) -> Result_co | None:
        """The newest result. Its status is "running" until the method has finished."""
        ...

    @property
    def warm_start(self) -> WarmStart:
        """The state to go on from, in another solve or another process."""
        ...

    def tell(self, batch: Batch, moments: Moments) -> None: ...

    def finish(self, status: str) -> bool:
        """End now with the best result so far. False, and no change, if there is none yet."""
        ...

    def progress(self) -> Progress: ...
