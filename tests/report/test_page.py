from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

import mlmc_stream as ms
from mlmc_stream.apps.dispatch.presentation import MAX_LAYERS, charts
from mlmc_stream.report.history import MAX_MOMENTS, History
from mlmc_stream.report.page import as_page
from tests import known
from tests.methods.diagnosis.models import HEALTHY
from tests.report.results import DISPATCH, ESTIMATE, PLAN, PROGRESS

MODEL = known.european().model


def texts(page, tag):
    found = ElementTree.fromstring(page).iterfind(f".//{{*}}{tag}")
    return ["".join(element.itertext()) for element in found]


def with_units(mw):
    schedule = DISPATCH.details["schedule"] | {"mw": mw}
    return replace(DISPATCH, details=DISPATCH.details | {"schedule": schedule})


def test_a_diagnosis_has_every_chart_and_needs_no_other_file():
    history = History()
    diagnosis = ms.diagnose(known.european(), work=1e5, seed=1, workers=0, on_progress=history)
    page = as_page(diagnosis, MODEL, history.moments)
    assert texts(page, "figcaption") == [
        "Mean by level",
        "Variance by level",
        "Cost by level",
        "Samples by level",
        "Predicted cost of estimating the value",
        "Objective over time",
        "ε over time",
    ]
    assert {"multilevel", "plain Monte Carlo"} <= set(texts(page, "text"))
    for element in ElementTree.fromstring(page).iter():
        for name, value in element.attrib.items():
            assert not name.endswith(("href", "src")) or value.startswith("#")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["exact", "newsvendor", "portfolio, one level"])
def test_zeros_and_single_levels_can_be_drawn(name):
    problem = HEALTHY[name]()
    diagnosis = ms.diagnose(problem, work=2000, seed=1, workers=0)
    assert "Variance by level" in texts(as_page(diagnosis, problem.model), "figcaption")


def test_names_stay_text():
    name = "_<script>$\\a$&"
    page = as_page(with_units({name: [1.0, 2.0]}), MODEL, title=name)
    assert texts(page, "h1") == [name] and name in texts(page, "text")
    assert not texts(page, "script")


def test_the_reserve_band_lies_around_the_net_schedule():
    axes = Figure().add_subplot()
    charts(DISPATCH)[0].draw(axes)
    assert list(axes.lines[0].get_ydata()) == [100, 90.5]
    corners = {tuple(point) for point in axes.collections[-1].get_paths()[0].vertices}
    assert corners == {(0, 50), (0, 400), (1, 20.5), (1, 190.5)}


def test_small_units_share_a_layer():
    axes = Figure().add_subplot()
    charts(with_units({f"u{size}": [size, size] for size in range(1, 41)}))[0].draw(axes)
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    assert {"u40", f"{40 - MAX_LAYERS} more"} <= set(names) and "u1" not in names
    assert list(axes.lines[0].get_ydata()) == [820, 820]


def test_a_long_history_is_thinned_evenly():
    history = History()
    for second in range(20_000):
        history(replace(PROGRESS, seconds=second))
    seconds = [moment.seconds for moment in history.moments]
    assert (seconds[0], seconds[-1]) == (0, 19_999)
    assert len(seconds) <= MAX_MOMENTS and np.diff(seconds).max() < 3 * 20_000 / MAX_MOMENTS


@pytest.mark.parametrize("result", [PLAN, ESTIMATE])
def test_results_show_themselves(result):
    title = f"{type(result).__name__}: budget"
    assert str(result) == repr(result) and str(result).startswith(title)
    assert texts(result._repr_html_(), "h4")[0] == title


def test_a_plan_shows_its_gap_multipliers_and_base():
    levels = (PLAN.levels[0], replace(PLAN.levels[1], is_base=True))
    plan = replace(PLAN, gap=0.00123, multipliers=np.array([0.0, 0.82]), levels=levels)
    shown = " ".join(str(replace(plan, status="stalled")).split())
    for words in ("Plan: stalled", "at most 0.00123", "0 0 1 0.82", "plain samples of level 1"):
        assert words in shown
