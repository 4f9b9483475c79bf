import csv
import io
import json
from dataclasses import fields, replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from mlmc_stream.report.export import as_csv, as_json
from tests.report.results import DISPATCH, ESTIMATE, PLAN


def rows(result):
    return list(csv.reader(io.StringIO(as_csv(result), newline="")))


@pytest.mark.parametrize("result", [PLAN, ESTIMATE, DISPATCH])
def test_json_is_strict_and_has_every_field(result):
    content = json.loads(as_json(result), parse_constant=pytest.fail)
    assert list(content) == [field.name for field in fields(result)]
    assert content["levels"][1]["kurtosis"] is None


def test_json_takes_whatever_details_hold():
    details = {1: np.array([[np.inf, 2]]), "on": np.True_, "day": date(2020, 7, 13), "z": 1j}
    assert json.loads(as_json(replace(PLAN, details=details)))["details"] == {
        "1": [[None, 2.0]],
        "on": True,
        "day": "2020-07-13",
        "z": "1j",
    }


def test_json_keeps_every_figure_of_a_pandas_table():
    details = {
        "long": pd.Series(np.arange(100) / 3),
        "table": pd.DataFrame({"mw": [1.5, np.nan]}, ["coal", "gas"]),
        "repeated": pd.Series([1, 2], ["coal", "coal"]),
    }
    assert json.loads(as_json(replace(PLAN, details=details)))["details"] == {
        "long": {str(row): row / 3 for row in range(100)},
        "table": {"mw": {"coal": 1.5, "gas": None}},
        "repeated": [1, 2],
    }


def test_csv_of_a_plan_keeps_every_digit():
    plan = replace(PLAN, x=np.array([1 / 3, -2.0]))
    assert rows(plan) == [["name", "value"], ["x[0]", repr(1 / 3)], ["x[1]", "-2.0"]]


def test_csv_of_an_estimate():
    figures = dict(rows(ESTIMATE))
    assert (figures["value"], figures["gradient[0]"]) == ("9.7512", "0.25")


def test_csv_of_dispatch():
    assert rows(DISPATCH) == [
        ["time", "unit", "mw"],
        ["2020-07-13T00:00:00", "coal", "100.0"],
        ["2020-07-13T00:00:00", "'=gas", "0.0"],
        ["2020-07-13T01:00:00", "coal", "110.5"],
        ["2020-07-13T01:00:00", "'=gas", "-20.0"],
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "\ta", "\r=a"])
def test_formulas_stay_text(name):
    assert rows(replace(PLAN, names=(name, 'a,"b"\n=c')))[1:] == [
        [f"'{name}", "1.5"],
        ['a,"b"\n=c', "-2.0"],
    ]
