"""CPU time and memory of many jobs at two sizes, and small jobs through each interface. Linux."""

import argparse
import ctypes
import gc
import itertools
import re
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

import mlmc_stream as ms
from benchmarks.output import progress, table
from benchmarks.scaled_jobs import jobs
from mlmc_stream.apps.document import read_problem_file
from mlmc_stream.runtime.blas import single_threaded
from tests.service.running import Service, document

REPEATS = 2
# A smaller rise is the allocator's noise, and would make a ratio meaningless.
LEAST_MEGABYTES = 2.0
EXAMPLES = {"portfolio": 20_000, "hedging": 50_000, "inventory": 100_000, "dispatch": 1000}
SERIAL = itertools.count()


def megabytes(process, field):
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1e3


def measured(job, process="self", clock=time.process_time):
    """CPU seconds, and the megabytes by which resident memory rose at its peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path(f"/proc/{process}/clear_refs").write_text("5")  # Resets the peak.
    before, started = megabytes(process, "VmRSS"), clock()
    with single_threaded():  # Idle BLAS threads spin, which would count as CPU time.
        job()
    return clock() - started, megabytes(process, "VmHWM") - before


def scaled(name, what, size, job, measure=measured):
    progress(f"{name}: {what}")
    seconds, memory = [], []
    for own in (size, 10 * size):
        runs = [measure(partial(job, own)) for _ in range(1 + REPEATS)][1:]  # The first compiles.
        seconds.append(min(run[0] for run in runs))
        memory.append(max(LEAST_MEGABYTES, *(run[1] for run in runs)))
    return (
        *(name, f"{size:,} {what}"),
        *(f"{1e3 * each:,.0f}" for each in seconds),
        f"{seconds[1] / seconds[0]:.1f}×",
        *(f"{each:.0f}" for each in memory),
        f"{memory[1] / memory[0]:.1f}×",
    )


def in_server(service):
    server = psutil.Process(service.process.pid)
    return partial(measured, process=server.pid, clock=lambda: sum(server.cpu_times()[:2]))


def served(service, job, count=1):
    """Submit that many at once, wait for their last plans, read the metrics, and remove them."""
    names = [f"job{next(SERIAL)}" for _ in range(count)]
    for name in names:
        service.client.submit(name, job)
    plans = [
        next(plan for plan in service.client.watch(name) if plan["status"] != "running")
        for name in names
    ]
    service.http.get("/metrics").raise_for_status()
    for name in names:
        service.client.remove(name)
    return plans[0]


def service_jobs(service):
    solve = {"work": 2000, "seed": 1, "method": "descent"}
    return [
        ("HTTP", "jobs", 5, lambda n: served(service, document(solve), n)),
        ("HTTP", "variables", 500, lambda n: served(service, document(solve, size=n))),
    ]


def command(name, work):
    flags = [f"--work={work}", "--seed=1", "--workers=0"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = [sys.executable, "-m", "mlmc_stream", "solve", name, *flags]
    subprocess.run(arguments, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def interfaces(service, name, work):
    progress(f"{name} through each interface")
    file, solve = read_problem_file(name), {"work": work, "seed": 1}
    posted = {"kind": name, "parameters": file.document.parameters, "solve": solve}

    def in_python():
        ms.minimize(file.build(), **solve, workers=0)

    ways = (
        lambda: measured(in_python)[0],
        lambda: in_server(service)(partial(served, service, posted))[0],
    )
    python, http = (min(way() for _ in range(1 + REPEATS)) for way in ways)
    seconds = python, command(name, work), http
    return f"`{name}`", f"{work:,}", *(f"{1e3 * each:,.0f}" for each in seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="just the jobs whose names match this pattern")
    is_chosen = re.compile(parser.parse_args().only).search
    with tempfile.TemporaryDirectory() as name, Service(Path(name), workers=0) as service:
        rows = [scaled(*job) for job in jobs(Path(name)) if is_chosen(job[0])]
        rows += [
            scaled(*job, in_server(service)) for job in service_jobs(service) if is_chosen(job[0])
        ]
        table(["Job", "1×", "CPU ms", "At 10×", "Ratio", "Peak MB", "At 10×", "Ratio"], rows)
        rows = [interfaces(service, *job) for job in EXAMPLES.items() if is_chosen(job[0])]
        table(["Example", "Work", "Python, CPU ms", "Command", "HTTP"], rows)


if __name__ == "__main__":
    main()
