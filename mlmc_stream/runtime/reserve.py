"""Idle workers that outlast their pool, because a new one takes a second or two to start."""

import atexit
import os
import socket
import threading
import time

from mlmc_stream.runtime.process import Process, worker_environment

IDLE_SECONDS = 60.0
"""A worker in reserve exits by itself after this long."""

_lock = threading.Lock()
_spares: list[Process] = []


def spare_workers() -> int:
    """How many workers a new pool would find ready."""
    with _lock:
        _prune()
        return sum(map(_has_started, _spares))


def give(process: Process) -> None:
    with _lock:
        _prune()
        _spares.append(process)


def take() -> Process | None:
    with _lock:
        _prune()
        _spares.sort(key=_has_started)
        return _spares.pop() if _spares else None


def end_spares(seconds: float = 0.2) -> None:
    """End every worker in reserve, and wait at most this long to see them go."""
    with _lock:
        ending = _spares.copy()
        _spares.clear()
    for process in ending:
        process.close()
    deadline = time.monotonic() + seconds
    for process in ending:
        process.join(deadline - time.monotonic())


def _prune() -> None:
    # Libraries read their settings as they load, so a worker suits only the environment it had.
    wanted = _settings(worker_environment())
    for process in _spares.copy():
        if _is_readable(process.lifeline) or _settings(process.environment) != wanted:
            _spares.remove(process)
            process.close()


def _settings(environment: dict[str, str]) -> dict[str, str]:
    # pytest changes this one for each test, which would make a suite start workers every time.
    return {**environment, "PYTEST_CURRENT_TEST": ""}


def _has_started(process: Process) -> bool:
    return process.pid is not None or _is_readable(process.channel)


def _is_readable(connection: socket.socket) -> bool:
    try:
        connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _forget_in_fork() -> None:
    global _lock
    _lock = threading.Lock()
    while _spares:
        _spares.pop().close()


atexit.register(end_spares)
if os.name == "posix":
    os.register_at_fork(after_in_child=_forget_in_fork)
