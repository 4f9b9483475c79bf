"""The service as a process: its socket, its signals and its orderly end."""

import gc
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import anyio
import uvicorn

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.options import Workers
from mlmc_stream.runtime.cpus import usable_cpus
from mlmc_stream.service import limits
from mlmc_stream.service.app import create_app
from mlmc_stream.service.catalogue import Catalogue
from mlmc_stream.service.jobs import Jobs, open_jobs
from mlmc_stream.service.store import Store
from mlmc_stream.service.tokens import service_token

logger = logging.getLogger(__name__)

_FINISH_REQUESTS_SECONDS = 5
# The event loop may wait this long for the interpreter's lock after each system call.
_SWITCH_SECONDS = 0.0005


class Settings(NamedTuple):
    state: Path
    host: str
    port: int
    workers: Workers = None
    data_folder: Path | None = None
    allowed: Sequence[str] = ()
    most_jobs: int = limits.JOBS


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn would raise the signal again once it has stopped, before the jobs are saved.
        yield


def serve(settings: Settings) -> None:
    """Run the service on this, the main thread, until SIGTERM or SIGINT."""
    with Store(settings.state.absolute()) as store, _listen(settings) as listener:
        token = service_token(settings.state)
        catalogue = Catalogue(settings.allowed, settings.data_folder)
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # A full collection over all the imports would stall every request.
        anyio.run(_serve, settings, store, catalogue, token, listener)


async def _serve(
    settings: Settings, store: Store, catalogue: Catalogue, token: str, listener: socket.socket
) -> None:
    workers = usable_cpus() if settings.workers is None else settings.workers
    host, port, *_ = listener.getsockname()
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_jobs(store, catalogue, workers, settings.most_jobs) as jobs:
            config = uvicorn.Config(
                create_app(jobs, token, is_loopback=ipaddress.ip_address(host).is_loopback),
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=_FINISH_REQUESTS_SECONDS,
            )
            server = _Server(config)
            jobs.shared.tasks.start_soon(_stop_on_signal, signals, server, jobs)
            logger.info("Serving at http://%s:%d", f"[{host}]" if ":" in host else host, port)
            await server.serve([listener])
    logger.info("Stopped.")


async def _stop_on_signal(signals: AsyncIterator[int], server: _Server, jobs: Jobs) -> None:
    async for _ in signals:
        server.force_exit, server.should_exit = server.should_exit, True
        jobs.drain()


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        if not settings.host:  # The socket would take that for every interface.
            raise InputError("--host must name an address.")
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise InputError(f"Cannot listen on {settings.host}:{settings.port}: {reason}.") from None
    # Connections inherit this. Without it, the second part of an answer can be 40 ms late.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if sys.platform == "linux":
        # Closing does not end a connection whose reader has stalled with data still unsent.
        milliseconds = int(1000 * limits.STALLED_READER_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener
