"""`checkpoint=`, and the state behind it."""

import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from scipy.optimize import LinearConstraint
from typer.testing import CliRunner

import mlmc_stream as ms
from mlmc_stream.cli.main import app
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.options import Options
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime import session, state
from mlmc_stream.runtime.identity import identity
from mlmc_stream.runtime.state import State, pack_state, unpack_state
from tests import known
from tests.runtime.pools import until
from tests.runtime.toys import quadratic


async def first_plan(problem, checkpoint):
    async with ms.stream(problem, workers=0, checkpoint=checkpoint) as run:
        return await anext(run)


async def test_a_run_resumes_with_its_seed_and_another_problem_from_the_last_plan(tmp_path):
    file = tmp_path / "run.checkpoint"
    saved = ms.minimize(quadratic(), work=3e4, checkpoint=file)
    content = file.read_bytes()
    assert unpack_state(content).resumed(identity(quadratic(), Options(saved.seed))).same_data
    for problem, x in [
        (quadratic(), pytest.approx(saved.x, abs=0.1)),
        (quadratic(target=-5.0), pytest.approx(saved.x)),
        (quadratic(bounds=[(-1, 1)]), pytest.approx([1])),
        (quadratic(x0=[0, 0], bounds=None), pytest.approx([0, 0])),
    ]:
        file.write_bytes(content)
        plan = await first_plan(problem, file)
        assert (plan.x, plan.seed) == (x, saved.seed)
    assert list(tmp_path.iterdir()) == [file]


async def test_a_long_run_saves_as_it_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_SAVE_SECONDS", 0.05)
    async with ms.stream(quadratic(), seed=3, workers=0, checkpoint=tmp_path / "c"):
        await until((tmp_path / "c").exists)
        assert unpack_state((tmp_path / "c").read_bytes()).start.step > 0


async def test_a_stream_saves_as_it_closes(tmp_path):
    async with ms.stream(quadratic(), workers=0, checkpoint=tmp_path / "c") as run:
        while abs((await anext(run)).x[0] - 2) > 0.1:
            pass
    assert (await first_plan(quadratic(), tmp_path / "c")).x == pytest.approx([2], abs=0.2)


def test_an_estimate_never_takes_over_samples_of_another_problem(tmp_path):
    how = {"rmse": 0.02, "seed": 1, "checkpoint": tmp_path / "c"}
    assert ms.estimate(quadratic(), **how).value == pytest.approx(5, abs=0.1)
    assert ms.estimate(quadratic(), **how).value == pytest.approx(5, abs=0.1)
    assert ms.estimate(quadratic(), x=[1.0], **how).value == pytest.approx(2, abs=0.1)
    assert ms.estimate(quadratic(target=1.0), x=[1.0], **how).value == pytest.approx(1, abs=0.1)


def test_newton_does_not_resume_the_search_of_other_constraints(tmp_path):
    def sample(x, level, n, rng):
        z = rng.standard_normal(n)
        return ms.Pair(np.column_stack([(x - 2 - z) ** 2, x + z]))

    def best(*constraints):
        model = ms.Simulator(sample, lambda level: 1.0, max_level=0)
        problem = ms.Problem(model, [0.0], [(-5, 5)], constraints)
        how = {"method": "newton", "seed": 1, "workers": 0, "checkpoint": tmp_path / "c"}
        return ms.minimize(problem, tol=0.05, **how).x[0]

    assert best() == pytest.approx(2, abs=0.25)
    assert best(ms.RiskConstraint(ms.Mean(), 1.0, output=1)) == pytest.approx(1, abs=0.1)
    # The upper half of a standard normal has the mean 0.798.
    assert best(ms.RiskConstraint(ms.CVaR(0.5), 1.0, output=1)) == pytest.approx(0.202, abs=0.1)
    assert best() == pytest.approx(2, abs=0.25)


def test_a_file_that_is_no_checkpoint_is_refused_and_left_alone(tmp_path):
    file = tmp_path / "c"
    ms.minimize(quadratic(), work=1e3, checkpoint=file)
    for content in (file.read_bytes()[:-1], b"my notes"):
        file.write_bytes(content)
        with pytest.raises(ms.InputError, match="damaged or is not a checkpoint"):
            ms.minimize(quadratic(), work=1e3, checkpoint=file)
        assert file.read_bytes() == content
    with pytest.raises(ms.InputError, match="No such file"):
        ms.minimize(quadratic(), work=1e3, checkpoint=tmp_path / "absent" / "c")


def test_the_flag_saves_a_checkpoint(tmp_path):
    file = tmp_path / "c"
    words = f"solve dispatch --set hours=2 --work 2e3 --seed 5 --workers 0 --checkpoint {file}"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    assert unpack_state(file.read_bytes()).seed == 5


def test_nested_records_survive_and_changed_ones_leave_only_x(monkeypatch):
    tail = Tail(0.9, np.float64(0.5), float("inf"), 1.0, np.arange(6).reshape(2, 3))
    start = WarmStart(np.ones(2), scale=(tail, [None, {3: True}]), step=np.int64(4))
    content = pack_state(State("id", 2**63 - 1, np.zeros(2), start))
    np.testing.assert_equal(unpack_state(content).start, start)
    assert type(unpack_state(content).start.scale[0]) is Tail
    assert unpack_state(content).resumed("other") is None
    for target, name, value in [(Tail, "_fields", ("level",)), (state, "_RECORD_HOMES", ())]:
        with monkeypatch.context() as patch:
            patch.setattr(target, name, value)
            assert (unpack_state(content).start, unpack_state(content).x.tolist()) == (None, [0, 0])


def written(source, **data):
    names = {"__name__": "__main__", "ms": ms}
    exec(source, names)
    return identity(ms.Problem(ms.Simulator(names["sample"]), data=data), Options(1))


def test_the_identity_follows_code_constants_and_data():
    source = "RATE = 2\ndef helper(x): return RATE * x\ndef sample(x, *_): return helper(x) + 1"
    assert written(source, a=1) == written(f"# A comment.\n{source}", a=1)
    edits = [source.replace(*edit) for edit in (("= 2", "= 3"), ("* x", "/ x"), ("+ 1", "+ 2"))]
    digests = {written(source, a=1), written(source, a=2), *(written(text, a=1) for text in edits)}
    assert len(digests) == 5


def test_the_identity_follows_rows():
    problems = [quadratic(constraints=LinearConstraint([[1]], ub=most)) for most in (1, 1, 2)]
    first, same, other = (identity(problem, Options(1)) for problem in problems)
    assert first == same != other


@pytest.mark.parametrize("name", ["plant", "mlmc_stream_plant"])
def test_the_identity_follows_what_code_reads_through_its_own_modules(name, tmp_path, monkeypatch):
    package, prices = ModuleType(name), ModuleType(f"{name}.prices")
    for module in (package, prices):
        module.__file__ = str(tmp_path / "absent.py")
        monkeypatch.setitem(sys.modules, module.__name__, module)
    package.prices, prices.package = prices, package

    def digest(helper, rate):
        exec(f"RATE = {rate}\ndef helper(x): return {helper}", vars(prices))
        return written(f"import {name}\ndef sample(x, *_): return {name}.prices.helper(x)")

    assert digest("RATE * x", 2) == digest("RATE * x", 2)
    assert len({digest("RATE * x", 2), digest("RATE * x", 3), digest("RATE / x", 2)}) == 3


@pytest.mark.parametrize(
    ("statement", "file"),
    [("import unloaded", "unloaded.py"), ("from unloaded.rates import GAS", "unloaded/rates.py")],
)
def test_the_identity_follows_what_a_function_imports(statement, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    monkeypatch.syspath_prepend(tmp_path)

    def digest(rate):
        (tmp_path / file).write_text(f"GAS = {rate}")
        return written(f"def sample(x, *_):\n    import scipy.stats\n    {statement}")

    assert digest(2) == digest(2) != digest(3)


def test_the_identity_of_the_first_release_still_fits_unless_risks_are_limited():
    def fits(old, new):
        stored = identity(quadratic(constraints=old), Options(1)).partition(".")[0]
        return State(stored, 1, [], None).is_for(identity(quadratic(constraints=new), Options(1)))

    row = LinearConstraint([[1]], ub=1)
    assert fits((), ()) and fits((), row)
    assert not fits((), ms.RiskConstraint(ms.Mean(), 1.0))


def identities():
    from mlmc_stream.apps.dispatch.factory import dispatch

    problems = known.Newsvendor().problem, quadratic(), dispatch(hours=2)
    return [identity(problem, Options(1)) for problem in problems]


def test_the_identity_is_the_same_in_another_process():
    code = "from tests.runtime.test_checkpoint import identities; print(*identities())"
    place = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONHASHSEED": "5"}}
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, **place)
    assert printed.split() == identities()
