"""The small process that stands between the pool and one worker.

A worker stuck in compiled code can notice nothing, so its keeper does: when the pool lets go of
the lifeline or dies, when a call passes its deadline, and when the worker dies, the keeper kills
every process below it and tells the pool what the worker was doing.
"""

import ctypes
import math
import mmap
import os
import selectors
import signal
import struct
import sys
import time
import traceback
from contextlib import suppress
from typing import NamedTuple, NoReturn

import msgpack
import psutil

NO_TASK, NO_BATCH = 0, -1
_POSITION = struct.Struct("qq")
_DEADLINE = struct.Struct("d")
# A fork of the pool's process can hold the lifeline open after its death, so look for that too.
_PARENT_CHECK_SECONDS = 0.5
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Ending(NamedTuple):
    """How a worker ended, and the task and the index of the batch that it was working on."""

    cause: str
    timed_out: bool = False
    task: int = NO_TASK
    batch: int = NO_BATCH

    def send(self, lifeline: int) -> None:
        with suppress(OSError):
            os.write(lifeline, msgpack.packb(self))


class Logbook:
    """What a worker tells its keeper."""

    def __init__(self) -> None:
        self.position = mmap.mmap(-1, _POSITION.size)
        self.deadlines, self._announce = os.pipe()

    def begin(self, task: int, batch: int = NO_BATCH) -> None:
        _POSITION.pack_into(self.position, 0, task, batch)

    def watch(self, timeout: float | None) -> None:
        """Have this process killed after `timeout` seconds, or with None call that off."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        os.write(self._announce, _DEADLINE.pack(deadline))


def main(parent: int, lifeline: int, channel: int) -> NoReturn:
    """Run one worker on the socket `channel`. This interpreter is new, so it is safe to fork."""
    logbook = Logbook()
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphans stay below the keeper, where it finds them.
    worker = os.fork()
    if worker == 0:
        os.close(lifeline)
        _work(channel, logbook)
    os.close(channel)
    family = _Family(worker)
    timed_out = _wait(family, parent, lifeline, logbook.deadlines)
    family.kill()
    Ending(family.cause, timed_out, *_POSITION.unpack(logbook.position)).send(lifeline)
    os._exit(0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _work(channel: int, logbook: Logbook) -> NoReturn:
    status = 1
    try:
        os.setsid()
        os.set_inheritable(channel, False)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # Follows a thread; the keeper has only one.
        from mlmc_stream.runtime.worker import serve

        serve(channel, logbook)
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # Threads that the model left behind must not keep the process alive.


class _Family:
    """The worker and everything that it started."""

    def __init__(self, worker: int) -> None:
        self.worker = worker
        self.cause = ""

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.worker:
                    code = os.waitstatus_to_exitcode(ended[1])
                    names = {-number: number.name for number in signal.Signals}
                    self.cause = (
                        f"signal {names.get(code, -code)}" if code < 0 else f"exit status {code}"
                    )

    def kill(self) -> None:
        give_up = time.monotonic() + 5  # A process may be another user's, or stuck on a disk.
        while time.monotonic() < give_up:
            members = psutil.Process().children(recursive=True)
            with suppress(OSError):
                os.killpg(self.worker, signal.SIGKILL)
            if not members:
                return
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            time.sleep(0.005)
            self.reap()


def _wait(family: _Family, parent: int, lifeline: int, deadlines: int) -> bool:
    """Return when the worker has ended or must end, with whether a deadline is the reason."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    selector = selectors.DefaultSelector()
    for descriptor in (lifeline, deadlines, signals):
        selector.register(descriptor, selectors.EVENT_READ)
    deadline = math.inf
    family.reap()
    while not family.cause and os.getppid() == parent:
        patience = min(deadline - time.monotonic(), _PARENT_CHECK_SECONDS)
        readable = {key.fd for key, _ in selector.select(patience)}
        if lifeline in readable or (signals in readable and signal.SIGTERM in os.read(signals, 64)):
            break
        if deadlines in readable:
            (deadline,) = _DEADLINE.unpack(os.read(deadlines, 4096)[-_DEADLINE.size :])
        elif patience <= 0:
            return True
        family.reap()
    return False
