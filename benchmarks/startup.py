"""The start of the command against imports that it cannot avoid, and small jobs once warm."""

import compileall
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress, table
from mlmc_stream.apps.document import read_problem_file

REPEATS = 4
COMMAND = ["-m", "mlmc_stream"]
# The verb, the kind of problem or the example, and when to stop.
JOBS = [
    ("estimate", "call", {"rmse": 0.05}),
    ("estimate", "newsvendor", {"rmse": 0.003}),
    ("solve", "newsvendor", {"tol": 0.001}),
    ("solve", "portfolio", {"work": 2000}),
    ("solve", "hedging", {"work": 2000}),
    ("solve", "inventory", {"work": 2000}),
    ("solve", "dispatch", {"work": 200}),
]


def process_seconds(arguments):
    """The wall time and the CPU time of one process."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, sum(after[:2]) - sum(before[:2])


def against(imports, arguments):
    """Medians of runs that alternate with those of the imports alone, after one that compiles."""
    process_seconds(arguments)
    pairs = [[process_seconds(arguments), process_seconds(["-c", imports])] for _ in range(REPEATS)]
    ours, least = np.median(pairs, axis=0)
    return f"{ours[0]:.2f}", f"{least[0]:.2f}", *(f"{ratio:.2f}×" for ratio in ours / least)


def warm_milliseconds(verb, file, stop):
    problem_file = read_problem_file(file)
    name = "minimize" if verb == "solve" else verb
    problem, options = problem_file.build(), problem_file.options(name, stop)
    seconds = []
    for seed in range(12):
        started = time.perf_counter()
        getattr(ms, name)(problem, **options | {"seed": seed})
        seconds.append(time.perf_counter() - started)
    return f"{1e3 * np.median(seconds[1:]):.1f}"


def rows(folder):
    yield "`--help`", *against("import typer.rich_utils", [*COMMAND, "--help"]), ""
    for verb, name, stop in JOBS:
        progress(f"{verb} {name}")
        file = name
        if name in ("call", "newsvendor"):
            file = f"{folder}/{name}.toml"
            Path(file).write_text(f'kind = "benchmarks.small_models:{name}"')
        flags = [word for key, value in stop.items() for word in (f"--{key}", str(value))]
        cold = against("import numba, scipy.optimize", [*COMMAND, verb, file, *flags, "--seed=1"])
        yield f"`{' '.join([verb, name, *flags])}`", *cold, warm_milliseconds(verb, file, stop)


if __name__ == "__main__":
    compileall.compile_dir(Path(ms.__file__).parent, quiet=2)  # As an installer does.
    header = ["`mlmc-stream`", "Seconds", "Imports alone", "Ratio", "Ratio of CPU time", "Warm, ms"]
    with tempfile.TemporaryDirectory() as folder:
        table(header, list(rows(folder)))
