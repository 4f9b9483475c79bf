"""How often `diagnose` raises each deliberate fault, and a false finding on a sound model."""

import argparse
import time
from collections import Counter

import mlmc_stream as ms
from benchmarks.output import progress, table
from tests.methods.diagnosis.models import FAULTY, HEALTHY

# A path of the dispatch model takes as long as a few hundred steps of the others.
_DEAR = {"dispatch": 0.03, "dispatch, CVaR": 0.03, "one sample a call": 0.02}


def findings(name, problem, seeds, work):
    """The runs that raised each code, the runs that raised any, and CPU seconds a run."""
    progress(name)
    work = work and work * _DEAR.get(name, 1)
    ms.diagnose(problem, work=100, workers=0)
    started = time.process_time()
    runs = [ms.diagnose(problem, work=work, seed=seed, workers=0).findings for seed in seeds]
    codes = Counter(finding.code for run in runs for finding in run)
    return codes, sum(map(bool, runs)), (time.process_time() - started) / len(seeds)


def listed(codes):
    return ", ".join(f"{code} {count}" for code, count in codes.items() if count) or "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--work", type=float, help="left out, the pilot has its default size")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="just these models")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)

    sound, faulty = [], []
    for name, build in HEALTHY.items():
        if name in (options.only or [name]):
            codes, alarms, seconds = findings(name, build(), seeds, options.work)
            sound.append((name, alarms, listed(codes), f"{seconds:.2f}"))
    table(["Sound model", f"False alarms in {len(seeds)}", "Codes", "CPU s"], sound)
    for name, (code, problem) in FAULTY.items():
        if name in (options.only or [name]):
            codes, _, _ = findings(name, problem, seeds, options.work)
            faulty.append((name, f"`{code}`", codes.pop(code, 0), listed(codes)))
    table(["Fault", "Code", f"Raised in {len(seeds)}", "Other codes"], faulty)


if __name__ == "__main__":
    main()
