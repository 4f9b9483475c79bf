"""`diagnose`, and `--report` on each verb."""

import json
from pathlib import Path

import pytest

from tests.cli.test_commands import PLANT, run

TWICE = """
import mlmc_stream as ms

def build():
    def sample(x, level, n, rng):
        miss = x[0] - rng.standard_normal(n)
        return ms.Pair(miss**2, fine_gradient=4 * miss[:, None])

    return ms.Problem(ms.Simulator(sample, max_level=0), x0=[1.0])
"""


def test_a_sound_model():
    result = run(f"diagnose {PLANT} --work 2e4 --rmse 0.01")
    assert result.exit_code == 0
    assert "No faults found." in result.stdout and "an RMSE of 0.01" in result.stdout


def test_findings_reach_json_and_csv():
    Path("twice.py").write_text(TWICE)
    Path("twice.toml").write_text('kind = "twice:build"\n[solve]\nsamples_per_level = [9]')
    result = run("diagnose twice.toml --work 2e4 --seed 1 --workers 0 --out a.json")
    assert result.exit_code == 0
    (finding,) = json.loads(Path("a.json").read_text())["findings"]
    assert finding.keys() == {"code", "message", "remedy"}
    run("diagnose twice.toml --work 2e4 --seed 1 --workers 0 --out a.csv")
    assert Path("a.csv").read_text().startswith("code,message,remedy\nwrong_gradient,")


@pytest.mark.parametrize("verb", ["solve", "estimate", "diagnose"])
def test_report(verb):
    assert run(f"{verb} {PLANT} --work 2e4 --report page.html").exit_code == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<h1>plant</h1>" in page and "Objective over time" in page


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--report a.pdf", "ending in .html"),
        ("--report no/a.html", "no folder"),
        ("--tol 1", "--rmse"),
    ],
)
def test_bad_flags_are_refused_before_the_run(flags, words):
    result = run(f"diagnose {PLANT} --set behaviour=broken {flags}")
    assert result.exit_code == 2 and words in result.stderr
