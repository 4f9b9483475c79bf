"""Where a run keeps what must outlast its process: nowhere, in a file, or in the service."""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Data
from mlmc_stream.core.results import Plan
from mlmc_stream.runtime.state import State, unpack_state

_LARGEST_CHECKPOINT = 1 << 30


class Past(NamedTuple):
    """What an earlier process left: the data's version, its last plan's figures, and its state."""

    version: int = 0
    x: Floats | None = None
    outputs: int = 1
    is_solved: bool = False
    state: State | None = None

    def start_for(self, problem: Problem) -> Floats:
        """The last plan's x, unless the variables have changed."""
        return self.x if self.x is not None and self.x.size == problem.x0.size else problem.x0


class Journal:
    """This one keeps nothing. A run goes on only once a record has been made."""

    keeps_state = False
    past = Past()

    async def record_update(self, version: int, changes: Data, problem: Problem) -> None:
        """Raise to refuse the update."""

    async def record_plan(self, plan: Plan) -> None:
        """Plans come in the order of their versions."""

    async def record_state(self, state: bytes) -> None:
        """Called only if `keeps_state`."""

    def record_failure(self, error: Exception) -> None:
        """The solve of the newest data has failed."""

    def record_ready(self) -> None:
        """The model has compiled."""


class Checkpoint(Journal):
    """A file that is read and checked at once, and later replaced whole or not at all."""

    keeps_state = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the name of a file, not {path!r}.")
        # Resolved now, since the model may change the working folder.
        self._path = Path(os.path.realpath(path))
        self._draft = Path(f"{self._path}.draft")
        try:
            if (state := self._read()) is not None:
                self.past = Past(x=state.x, state=state)
            self._draft.touch()
            self._draft.unlink()
        except OSError as error:
            raise InputError(f"Cannot use the checkpoint {path}: {error.strerror}.") from None

    async def record_state(self, state: bytes) -> None:
        try:
            await anyio.to_thread.run_sync(self._write, state)
        except OSError as error:
            # Ending the run would lose more than the checkpoint.
            message = f"Cannot save the checkpoint {self._path}: {error.strerror}."
            warnings.warn(message, stacklevel=1)

    def _read(self) -> State | None:
        if not self._path.exists():
            return None
        if self._path.is_file() and (size := self._path.stat().st_size) <= _LARGEST_CHECKPOINT:
            state = unpack_state(self._path.read_bytes())
            if state or not size:
                return state
        raise InputError(
            f"{self._path} is damaged or is not a checkpoint: remove it, or name another file."
        )

    def _write(self, state: bytes) -> None:
        try:
            with self._draft.open("wb") as file:
                file.write(state)
                file.flush()
                os.fsync(file.fileno())
            self._draft.replace(self._path)
        finally:
            self._draft.unlink(missing_ok=True)
