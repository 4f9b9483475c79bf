"""One BLAS thread while the library computes in this process, as in its workers.

More would fight the workers for the processors, which was 25 times slower, and could change bits.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import can bring a new one."""
    return ThreadpoolController()


@contextmanager
def single_threaded() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    global _users
    with _lock:
        if not _users:
            # Not entered as a context, which would tie the limit to this thread.
            limiter = _controller(len(sys.modules)).limit(limits=1, user_api="blas")
            # Only the thread that last set a limit may set the next, until it lets go.
            OpenBLASController.clear_controlling_thread()
            _limit.callback(OpenBLASController.clear_controlling_thread)
            _limit.callback(limiter.restore_original_limits)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
