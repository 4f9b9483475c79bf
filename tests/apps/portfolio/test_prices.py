from datetime import date, timedelta

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.portfolio.factory import portfolio
from mlmc_stream.apps.portfolio.prices import read_log_prices

DATES = [date(2024, 1, 2) + timedelta(days) for days in range(30)]
PRICES = np.round(50 * np.exp(np.random.default_rng(0).normal(0, 0.02, (30, 2)).cumsum(axis=0)), 2)


def lines(spelling="%Y-%m-%d", delimiter=","):
    rows = [
        [day.strftime(spelling), *map(str, row)] for day, row in zip(DATES, PRICES, strict=True)
    ]
    return [delimiter.join(row) for row in [["Date", "Acme", "Bolt"], *rows]]


@pytest.fixture
def save(tmp_path):
    def write(rows):
        (path := tmp_path / "prices.csv").write_text("\n".join(rows), encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    "rows",
    [
        lines(),
        [line.replace(".", ",") for line in lines("%d/%m/%Y", ";")],
        ["Closing prices, in dollars", "Exported,2024-02-01", ",,", *lines()],
        lines("%d.%m.%Y"),
        lines("%m/%d/%y"),
        lines("%d-%b-%Y", "\t"),
        lines("%Y%m%d"),
        [lines()[0], *lines()[:0:-1]],
        [row for line in lines() for row in (line, "", ",,")],
        [f"{line},note" for line in lines()],
        [",Acme,Bolt", *lines()[1:]],
        lines("%d %b %y"),
        sorted(lines("%d/%m/%y"), reverse=True),
        [lines()[0], *(line.replace(",", ", $") for line in lines()[1:])],
        ["Date;Acme;Bolt", *(f"{line} €".replace(".", ",") for line in lines(delimiter=";")[1:])],
        [f"{row - 1 if row else ''},{line}" for row, line in enumerate(lines())],
        [f"{row or 'No'},{line}" for row, line in enumerate(lines())],
        [f"{line},{2024 if row else 'Year'}" for row, line in enumerate(lines())],
        [line.replace(",", ",,") for line in lines()],
        ["Price,Close,Close", "Ticker,Acme,Bolt", "Date,,", *lines()[1:]],
        [",Acme,Bolt", "Dates,PX_LAST,PX_LAST", *lines()[1:]],
        ["Account,Savings,Main", "As of,2024-01-31,$1200", *lines()],
        [lines()[0], ",CHF,EUR", *lines()[1:]],
        ["From,2024-01-02", "To,2024-01-31,30", *lines(), "", "Source: a broker, as of 2024 Q1"],
    ],
)
def test_every_spelling_gives_the_same_prices(save, rows):
    names, logs = read_log_prices(save(rows), None)
    assert names == ["Acme", "Bolt"]
    assert (logs == np.log(PRICES)).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*lines(), "2024-02-01,,3"], "row 32: 'Acme' is empty"),
        ([*lines(), "2024-02-01,3,0"], "row 32: 'Bolt' is '0', but it must be a price above 0"),
        ([*lines(), "2024-04-01,3,3"], "row 32: .* gap of 61 days after row 31"),
        ([*lines(), "2024-01-02,3,3"], "row 32: .* as in row 2"),
        (lines("%d/%m/%Y")[:12], "row 2: 'Date' is '02/01/2024', where day and month"),
        (lines()[1:], "no header row"),
        ([*lines()[1:5], "total,3,4", *lines()[5:]], "no header row"),
        ([*lines()[:2], "shut,shut,shut", *lines()[2:]], "row 3: 'Date' is 'shut'"),
        ([*lines("%y-%m-%d"), "24-02-01,3,3"], "row 2: .* may start with the year"),
        (["Date,High,Low", *lines()[1:]], "row 1: 'High' is not an asset"),
        (["Date,Acme,Acme Volume", *lines()[1:]], "row 1: 'Acme Volume' is not an asset"),
        ([*lines(), *lines()[1:]], "as in row 2: give each asset one column"),
        ([*lines(), "Average,3,3"], "row 32: 'Date' is 'Average'"),
        (lines()[:5], "has 4 dates, and 11 are needed"),
    ],
)
def test_a_fault_is_named_with_its_cell(save, rows, message):
    with pytest.raises(ms.InputError, match=message):
        portfolio(save(rows))


@pytest.mark.parametrize("spelling", ["%Y-%m", "%m/%Y", "%YM%m", "%b %Y"])
def test_months_need_no_day(save, spelling):
    months = [date(2019 + i // 12, 1 + i % 12, 1).strftime(spelling) for i in range(30)]
    rows = [f"{month},{a},{b}" for month, (a, b) in zip(months, PRICES, strict=True)]
    names, logs = read_log_prices(save(["Month,OPEN,LOW", *sorted(rows)]), None)
    assert names == ["OPEN", "LOW"]
    assert (logs == np.log(PRICES)).all()


def test_the_fit_scales_with_the_period_and_can_be_overridden(save):
    changes = np.diff(np.log(PRICES), axis=0)[:, ::-1]
    data = portfolio(save(lines()), ["Bolt", "Acme"], rows_per_period=4).data
    assert data["mean"] == pytest.approx(4 * changes.mean(axis=0))
    assert data["volatility"] == pytest.approx(2 * changes.std(axis=0, ddof=1))
    assert list(portfolio(save(lines()), mean=[0, 0.1]).data["mean"]) == [0, 0.1]


def test_the_bootstrap_has_the_cvar_of_the_history(save):
    problem = portfolio(save(lines()), returns="bootstrap", rows_per_period=5, cvar_level=0.8)
    worst = np.sort((PRICES[5:] / PRICES[:-5]).mean(axis=1))[:5]
    found = ms.estimate(problem, 0.01, work=2e6, seed=1, workers=0)
    assert found.value == pytest.approx(-100 * worst.mean(), abs=0.03)
