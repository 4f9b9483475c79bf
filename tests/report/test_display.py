from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmc_stream as ms
from mlmc_stream.report.display import as_html, as_text
from mlmc_stream.report.live import ProgressLines
from mlmc_stream.report.sections import interval
from tests.report.results import DISPATCH, ESTIMATE, NAN, PLAN, PROGRESS
from tests.runtime.toys import quadratic


def lines(result):
    return [" ".join(line.split()) for line in as_text(result).splitlines()]


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (9.7512, 0.0412, "9.751 ± 0.041"),
        (1860123.4, 412.3, "1,860,123 ± 412"),
        (1.23456e-12, 3.1e-15, "1.2346e-12 ± 3.1e-15"),
        (2.5, 0.0, "2.5 ± 0"),
        (2.5, NAN, "2.5"),
        (NAN, NAN, "-"),
    ],
)
def test_interval(value, error, text):
    assert interval(value, error) == text


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e100, 1e100), st.floats(1e-100, 1e100))
def test_rounding_an_interval_loses_little_of_its_width(value, error):
    shown, width = map(float, interval(value, error).replace(",", "").split(" ± "))
    assert shown == pytest.approx(value, abs=0.06 * error, rel=1e-9)
    assert width == pytest.approx(error, rel=0.06, abs=0)


def test_plan():
    assert {
        "Plan: budget",
        "objective (95%) 9.751 ± 0.041",
        "Time ran out.",
        "level samples N_l mean variance cost",
        "1 300 400 -0.5 0.125 8",
        "2 samples failed and were counted as the failure loss.",
        "x[1] -2",
    } <= set(lines(PLAN))


def test_long_decisions_are_cut_short():
    assert lines(replace(PLAN, x=np.arange(1020.0)))[-2:] == ["x[19] 19", "and 1,000 more"]


def test_estimate():
    expected = {"value (95%) 9.751 ± 0.041", "value at risk 12.5", "x[0] 0.25 0.01", "1 3.5"}
    assert expected <= set(lines(ESTIMATE))


def test_dispatch_supplies_its_own_sections():
    assert {
        "total (95%) 1,860,123 ± 412",
        "recourse 60,123",
        "up 200 300 100 2020-07-13 01:00",
        "curtailed 1,234.56",
        "worst 5% (CVaR) 2,100,000, between 2,000,000 and 2,300,000",
        "07-13 00:00 31.2",
        "- Load may go unserved.",
        "L0 - 175 12.5% 31.5",
        "L7 C9 175 12.5% 31.5",
        "and 3 more",
        "- Commitment follows a priority list.",
        "Data by the grid's owner.",
    } <= set(lines(DISPATCH))
    assert "Decision" not in lines(DISPATCH)
    assert max(map(len, as_text(DISPATCH).splitlines())) <= 80


def test_names_stay_text():
    plan = replace(PLAN, names=("[/bold]:smile:<b>$a$", "\x1b[2J"), message="[red]<i>")
    assert {"[/bold]:smile:<b>$a$ 1.5", r"\x1b[2J -2", "[red]<i>"} <= set(lines(plan))
    page = ElementTree.fromstring(as_html(plan))
    assert "[/bold]:smile:<b>$a$" in ["".join(cell.itertext()) for cell in page.iter("td")]
    assert not {"b", "i"} & {element.tag for element in page.iter()}


def test_a_log_gets_few_lines(capsys):
    show = ProgressLines()
    for tenths in range(3000):
        show(replace(PROGRESS, seconds=tenths / 10))
    logged = capsys.readouterr().err.splitlines()
    assert logged[0] == "objective 9.750 ± 0.040; ε 0.02; steps 7; work 14,400; time 5.0 s"
    assert [float(line.split()[-2]) for line in logged] == [5, 10, 20, 40, 80, 140, 200, 260]


def test_a_gradient_is_shown_by_the_variables_names():
    problem = quadratic(names=["order"])
    estimate = ms.estimate(problem, rmse=0.01, of="gradient", seed=1, workers=0)
    (row,) = [line.split() for line in lines(estimate) if line.startswith("order ")]
    assert float(row[1]) == pytest.approx(-4, abs=0.05)
