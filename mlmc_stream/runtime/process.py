"""Start and end one worker process. Nothing here belongs to an event loop."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from mlmc_stream.runtime.keeper import Ending

_THREAD_LIMITS = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_BOOTSTRAP = (
    "import sys; numbers = list(map(int, sys.argv[1:4])); sys.path[:] = sys.argv[4:]; "
    "del sys.argv[1:]; from mlmc_stream.runtime.keeper import main; main(*numbers)"
)
_STANDARD_ERROR = 2


def worker_environment() -> dict[str, str]:
    environment = {**os.environ, **dict.fromkeys(_THREAD_LIMITS, "1")}
    # Dask's nanny sets this, which has every large array fetch its pages from the system anew.
    if environment.get("MALLOC_TRIM_THRESHOLD_") == "65536":
        del environment["MALLOC_TRIM_THRESHOLD_"]
    return environment


class Process:
    """A worker under its keeper. Messages go over `channel`; `lifeline` brings its `Ending`."""

    def __init__(self) -> None:
        self.environment = worker_environment()
        self.pid: int | None = None
        """Known once the worker has said that it is ready."""
        self._owner = os.getpid()
        self.channel, far_channel = socket.socketpair()
        self.lifeline, far_lifeline = socket.socketpair()
        self.channel.setblocking(False)
        self.lifeline.setblocking(False)
        self._reaper = threading.Thread(
            target=self._launch, args=(far_lifeline, far_channel), name="mlmc-worker", daemon=True
        )
        self._reaper.start()

    def _launch(self, lifeline: socket.socket, channel: socket.socket) -> None:
        descriptors = lifeline.fileno(), channel.fileno()
        arguments = map(str, (self._owner, *descriptors, *sys.path))
        with lifeline, channel:
            try:
                keeper = subprocess.Popen(
                    [sys.executable, "-u", "-c", _BOOTSTRAP, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=_STANDARD_ERROR,
                    env=self.environment,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
            except OSError as error:
                Ending(repr(error)).send(lifeline.fileno())
                return
        keeper.wait()

    def end(self) -> None:
        """Have the keeper kill the worker and its children. This does not wait."""
        if os.getpid() == self._owner:  # A fork shares the sockets, but the worker is not its own.
            with suppress(OSError):
                self.lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.end()
        self.channel.close()
        self.lifeline.close()

    def join(self, seconds: float) -> None:
        self._reaper.join(seconds)
