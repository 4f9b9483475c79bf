"""The blocking verbs: reproducible, sturdy, and easy to call."""

import math
import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.dispatch.factory import dispatch
from tests import known
from tests.runtime.pools import alive
from tests.runtime.toys import PATIENCE, bits, quadratic, slow

VERBS = {
    "estimate on rmse": lambda **how: ms.estimate(known.european(), rmse=0.03, **how),
    "estimate on work": lambda **how: ms.estimate(known.NESTED, work=3e5, **how),
    "estimate of CVaR": lambda **how: ms.estimate(known.NormalPortfolio().problem, 3e-4, **how),
    "minimize": lambda **how: ms.minimize(known.Newsvendor().problem, work=3e4, **how),
    "minimize CVaR": lambda **how: ms.minimize(known.NormalPortfolio().problem, work=1e5, **how),
    "dispatch": lambda **how: ms.minimize(dispatch(hours=4), work=5e3, **how),
}


@pytest.mark.parametrize("verb", VERBS)
def test_the_same_bits_with_any_number_of_workers(verb):
    here, *others = (bits(VERBS[verb](seed=7, workers=workers)) for workers in (0, 1, 2, 3, None))
    assert others == [here] * 4


def test_the_same_bits_when_workers_join_midway():
    problem, seen = slow(2e-5), []
    joined = ms.estimate(problem, work=3e4, seed=1, on_progress=seen.append)
    assert bits(joined) == bits(ms.estimate(quadratic(), work=3e4, seed=1, workers=0))
    assert seen[-1].work == joined.work


def test_a_job_that_proves_long_is_helped_by_a_worker_in_reserve(tmp_path, monkeypatch):
    def note(x, n, rng):
        (tmp_path / str(os.getpid())).touch()
        if len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.02)

    monkeypatch.setattr("mlmc_stream.runtime.session.usable_cpus", lambda: 2)
    how, limits = {"samples_per_level": [20_000], "seed": 1}, {"batch_size": 10}
    ms.estimate(quadratic(), work=10, workers=1)
    helped = ms.estimate(quadratic(note, model=limits), **how)
    assert len(list(tmp_path.iterdir())) == 2
    assert bits(helped) == bits(ms.estimate(quadratic(model=limits), workers=0, **how))


def test_a_worker_killed_in_mid_batch_leaves_the_answer_unchanged(tmp_path):
    def die_once(x, n, rng):
        if x[0] > 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    seen = []
    plan = ms.minimize(quadratic(die_once), work=1e4, seed=1, workers=2, on_progress=seen.append)
    assert seen[-1].restarts >= 1
    assert bits(plan) == bits(ms.minimize(quadratic(), work=1e4, seed=1, workers=0))


def test_a_call_past_its_timeout_is_ended_with_its_children(tmp_path):
    def hang(x, n, rng):
        child = subprocess.Popen(["sleep", "100"])
        (tmp_path / str(child.pid)).touch()
        child.wait()

    with pytest.raises(ms.ModelError, match=r"timeout of 0\.2 s on level 0"):
        ms.estimate(quadratic(hang, model={"timeout": 0.2}), rmse=0.1)
    assert [alive(int(file.name)) for file in tmp_path.iterdir()] == [False, False]


def test_a_batch_that_keeps_killing_workers_ends_the_run():
    problem = quadratic(lambda *_: os._exit(3))
    with pytest.raises(ms.ModelError, match=r"killed its worker 3 times \(exit status 3\)"):
        ms.minimize(problem, work=1e4, workers=1)


def test_a_crash_in_a_call_of_many_samples_says_how_to_count_it_as_a_failure():
    problem = quadratic(lambda *_: os._exit(3), model={"failure_loss": 1.0})
    with pytest.raises(ms.ModelError, match=r"(?s)killed its worker.*status 3.*batch_size=1"):
        ms.estimate(problem, rmse=0.1, workers=1)


@pytest.mark.parametrize(("ending", "unlucky"), [("hang", 0), ("exit", 5)])
def test_a_sample_that_ends_its_worker_counts_as_the_failure_loss(ending, unlucky):
    doomed = ms.Stream(1, offset=unlucky).generator().random()

    def problem(how):
        def sample(x, level, n, rng):
            if (draw := rng.random()) == doomed:
                draw = {"hang": lambda: time.sleep(100), "exit": lambda: os._exit(1)}.get(
                    how, lambda: math.nan
                )()
            return ms.Pair([[draw, 1.0]], fine_gradient=[[draw]])

        limits = {"batch_size": 1, "timeout": 0.3, "failure_loss": 50.0}
        return ms.Problem(ms.Simulator(sample, max_level=0, **limits), [0.0])

    ended = ms.estimate(problem(ending), samples_per_level=[10], seed=1, workers=1)
    assert ended.levels[0].failed == 1
    assert 5 < ended.value < 6
    assert bits(ended) == bits(ms.estimate(problem(""), samples_per_level=[10], seed=1, workers=0))


def faulty(fault):
    def sample(x, level, n, rng):
        values = rng.standard_normal(n)
        if level == 1 and fault == "raise":
            raise ZeroDivisionError("the pump stalled")
        if level == 1:
            values = values * np.nan if fault == "nan" else np.append(values, 0)
        return ms.Pair(values, values if level else None)

    return ms.Problem(ms.Simulator(sample), [1.5, 2.0])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("fault", "words"), [("raise", "the pump stalled"), ("nan", "NaN"), ("shape", "shape")]
)
def test_a_faulty_model_is_named_with_its_level_and_x(fault, words, workers):
    for verb in (ms.estimate, ms.minimize):
        with pytest.raises(ms.ModelError, match=words) as caught:
            verb(faulty(fault), work=1e5, workers=workers)
        assert (caught.value.level, caught.value.x) == (1, [1.5, 2.0])
        assert (__file__ in caught.value.traceback) == (fault == "raise")


def test_an_observer_that_raises_ends_the_run_with_its_own_error():
    with pytest.raises(ZeroDivisionError):
        ms.minimize(quadratic(), work=1e4, on_progress=lambda progress: 1 / 0)


async def test_the_blocking_verbs_work_inside_a_running_event_loop():
    assert ms.estimate(quadratic(), rmse=0.05, workers=1).value == pytest.approx(5, abs=0.3)
    assert ms.minimize(quadratic(), work=3e4, seed=1).x == pytest.approx([2], abs=0.1)


@pytest.mark.parametrize("work", [50, 999, 12_345])
def test_work_is_never_exceeded(work):
    for verb in (ms.estimate, ms.minimize):
        result = verb(known.Newsvendor().problem, work=work, seed=1, workers=0)
        assert (result.status, 0 < result.work <= work) == ("budget", True)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("verb", [ms.estimate, ms.minimize])
def test_a_slow_model_is_asked_for_no_more_than_the_budget_holds(verb, workers):
    result = verb(slow(0.01), budget=0.5, workers=workers)
    assert result.status == "budget"
    # The first batch, of four samples, comes before the clock starts.
    assert 4 < result.work <= 4 + 0.5 / 0.01


SCRIPT = """
import sys, time, mlmc_stream as ms
print("imported", flush=True)
pause = float(sys.argv[1])
model = ms.Simulator(
    lambda x, level, n, rng: ms.Pair((x[0] - 2 - rng.standard_normal(n)) ** 2), max_level=0
)
problem = ms.Problem(model, [0.0], [(-10, 10)])
told = []
def report(progress):
    if progress.work > 1e5 and not told:
        told.append(print("going", flush=True))
"""


@pytest.fixture
def script(tmp_path):
    """Starts a script with no `__main__` guard."""
    started = []

    def start(ending):
        (tmp_path / "script.py").write_text(SCRIPT + textwrap.dedent(ending))
        command = [sys.executable, tmp_path / "script.py", "0"]
        # A background job's children would inherit an ignored SIGINT.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        signal.signal(signal.SIGINT, previous)
        assert started[0].stdout.readline() == "imported\n"
        return started[0]

    yield start
    with started[0]:
        started[0].kill()


def test_ctrl_c_in_an_unguarded_script_of_lambdas_gives_the_best_so_far(script):
    process = script("""
        for verb in (ms.estimate, ms.minimize):
            try:
                verb(problem, budget=100, workers=1, on_progress=report)
            except ms.Interrupted as stop:
                result = stop.result
                figure = result.value if verb is ms.estimate else result.fun
                print(result.status, result.success, round(figure), flush=True)
                told.clear()
    """)
    for expected in (5, 1):
        assert process.stdout.readline() == "going\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == f"interrupted False {expected}\n"
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == ("", 0)


def test_no_worker_outlives_a_killed_parent(script):
    process = script("ms.estimate(problem, budget=100, workers=1, on_progress=report)")
    assert process.stdout.readline() == "going\n"
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    deadline = time.monotonic() + PATIENCE
    while any(alive(member.pid) for member in family):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert family
