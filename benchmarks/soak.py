"""Keep the service saturated and watch what it uses: `python -m benchmarks.soak --seconds 900`."""

import argparse
import itertools
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.output import progress, table
from tests.service.running import Service, document, eventually, multilevel

JOBS = [f"job{number}" for number in range(20)]
UPDATES_PER_SECOND, READS_PER_SECOND = 20, 10
KILL_SECONDS, DEADLINE_SECONDS, IDLE_SECONDS = 30.0, 1.0, 10.0
REPORTS = 6


def ticks(period: float, seconds: float) -> Iterator[int]:
    """At the end of each period, on a schedule that slow work does not shift."""
    started = time.monotonic()
    for tick in range(int(seconds / period + 1e-9)):
        time.sleep(max(started + (tick + 1) * period - time.monotonic(), 0))
        yield tick


def timed(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - started)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


class Soak:
    def __init__(self, service: Service, seconds: float) -> None:
        self.service, self.seconds = service, seconds
        self.server = psutil.Process(service.process.pid)
        self.milliseconds: dict[str, list[float]] = {}
        self.statuses: Counter[str] = Counter()

    def workers(self) -> list[psutil.Process]:
        return [worker for keeper in self.server.children() for worker in keeper.children()]

    def update(self, name: str, target: float) -> None:
        client, started = self.service.client, time.perf_counter()
        version = client.update(name, target=target)
        acknowledged = time.perf_counter()
        self.statuses[client.plan(name, version)["status"]] += 1
        for what, end in (("acknowledged", acknowledged), ("answered", time.perf_counter())):
            self.milliseconds.setdefault(f"update {what}", []).append(1e3 * (end - started))

    def feed(self) -> None:
        with ThreadPoolExecutor(64) as threads:
            sent = [
                threads.submit(self.update, JOBS[tick % len(JOBS)], tick % 7)
                for tick in ticks(1 / UPDATES_PER_SECOND, self.seconds)
            ]
        for update in sent:
            update.result()

    def read(self, what: str, paths: list[str]) -> None:
        def get(path: str) -> None:
            self.service.http.get(path).raise_for_status()

        self.milliseconds[what] = [
            timed(partial(get, path))
            for _, path in zip(ticks(1 / READS_PER_SECOND, self.seconds), itertools.cycle(paths))
        ]

    def kill_workers(self) -> None:
        for tick in ticks(KILL_SECONDS, self.seconds - 1):
            with suppress(psutil.NoSuchProcess):
                workers = self.workers()
                workers[tick % len(workers)].kill()

    def stalled_reader(self) -> socket.socket:
        reader = socket.socket()
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.connect(("127.0.0.1", self.service.http.base_url.port))
        headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {self.service.token}\r\n"
        reader.sendall(f"GET /v1/jobs/{JOBS[0]}/events HTTP/1.1\r\n{headers}\r\n".encode())
        return reader

    def report(self) -> None:
        rows = []
        for tick in ticks(self.seconds / REPORTS, self.seconds):
            sizes = [0]
            with suppress(psutil.NoSuchProcess):
                sizes += [worker.memory_info().rss for worker in self.workers()]
            state = sum(file.stat().st_size for file in self.service.state.iterdir())
            seconds = f"{(tick + 1) * self.seconds / REPORTS:.0f}"
            memory = (f"{size / 1e6:.0f}" for size in (self.server.memory_info().rss, max(sizes)))
            counts = self.server.num_fds(), self.server.num_threads()
            rows.append((seconds, *memory, *counts, f"{state / 1e6:.1f}"))
            progress(f"{seconds} s")
        header = ["Seconds", "Server MB", "Largest worker MB", "Open files", "Threads", "State MB"]
        table(header, rows)

    def run(self) -> None:
        plans = [f"/v1/jobs/{name}/plan" for name in JOBS]
        reads = partial(self.read, "GET plan", plans), partial(self.read, "metrics", ["/metrics"])
        with closing(self.stalled_reader()), ThreadPoolExecutor(8) as threads:
            parts = self.feed, self.kill_workers, self.report, *reads
            for part in [threads.submit(part) for part in parts]:
                part.result()
        rows = [
            (what, f"{len(times):,}", *(f"{ms:.1f}" for ms in np.percentile(times, [50, 99, 100])))
            for what, times in sorted(self.milliseconds.items())
        ]
        table(["Request", "Count", "Median ms", "p99 ms", "Longest ms"], rows)
        late = sum(ms > 1e3 * DEADLINE_SECONDS for ms in self.milliseconds["update answered"])
        figures = late, self.statuses["degraded"], f"{self.idle_share():.1%}"
        table(["Late answers", "Degraded answers", "Share of a core once idle"], [figures])

    def idle_share(self) -> float:
        eventually(lambda: all(job["state"] == "idle" for job in self.service.client.jobs()))
        processes = [self.server, *self.service.family()]
        before = cpu_seconds(processes)
        time.sleep(IDLE_SECONDS)
        return (cpu_seconds(processes) - before) / IDLE_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--multilevel", action="store_true", help="Many series, and cheap samples.")
    arguments = parser.parse_args()
    with (
        TemporaryDirectory() as folder,
        Service(Path(folder), workers=arguments.workers) as service,
    ):
        # Each job's budget outlasts the time to its next update, so none is ever idle.
        solve = {"budget": 2.0, "deadline": DEADLINE_SECONDS}
        job = multilevel(solve) if arguments.multilevel else document(solve, size=20, effort=100)
        for name in JOBS:
            service.client.submit(name, job)
        for name in JOBS:
            service.client.plan(name)
        Soak(service, arguments.seconds).run()


if __name__ == "__main__":
    main()
