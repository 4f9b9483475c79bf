from datetime import datetime

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import kurtosis, norm

from mlmc_stream.apps.dispatch import load_case
from mlmc_stream.apps.dispatch.error_model import error_terms, fit_error, innovation_covariance
from mlmc_stream.apps.dispatch.leads import Usual, fit_leads
from mlmc_stream.apps.dispatch.parameters import ErrorModel
from mlmc_stream.apps.dispatch.rts import read_rts_gmlc
from mlmc_stream.apps.dispatch.tails import (
    before_clipping,
    clipped_moments,
    deviation_of,
    fit_heaviness,
    point_forecast,
    regime_scales,
)
from tests.apps.dispatch.bands import ranks
from tests.apps.dispatch.case_checks import assert_same_case, assert_valid
from tests.apps.dispatch.scenarios import draw_paths
from tests.apps.dispatch.small_grid import START, edit, find, write_grid


def test_the_fit_recovers_a_known_model():
    periods, decay = 100_000, np.exp(-1 / (12 * 3.0))
    rng = np.random.default_rng(1)
    z = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], periods)
    for i in range(1, periods):
        z[i] = decay * z[i - 1] + np.sqrt(1 - decay**2) * z[i]
    level = 0.5 + 0.5 * np.sin(np.arange(periods) / 100)
    bias, deviation = 0.1 - 0.3 * level, np.sqrt(0.005 + 0.1 * level * (1 - level))
    terms = error_terms("wind", level, 0 * level, 5.0 * np.arange(periods))
    scores = []
    for path in z.T:
        fit = fit_error("wind", terms, bias + deviation * path, True)
        np.testing.assert_allclose(fit.at(terms)[0], bias, atol=0.015)
        np.testing.assert_allclose(fit.at(terms)[1], deviation, rtol=0.1)
        assert fit.correlation_hours == pytest.approx(3.0, rel=0.15)

        usual = Usual(level, np.full(periods, 0.1))
        leads, misses = fit_leads("load", level + 0.1 * path, usual, correlation_hours=20.0)
        scores.append(misses)
        hours = np.array([1 / 12, 1, 4])
        later = usual.take(slice(1, 4))
        given, heaviness = leads.given(level[:1] + 0.2, usual.take(slice(1)), later, hours)
        np.testing.assert_allclose(given.mean - later.mean, 0.2 * np.exp(-hours / 3), atol=0.015)
        np.testing.assert_allclose(given.deviation**2, (1 - np.exp(-hours / 1.5)) / 100, rtol=0.1)
        assert (heaviness < 0.2).all()
    innovation = innovation_covariance(["wind", "wind"], np.array(scores), np.full(2, decay))
    np.testing.assert_allclose(innovation / (1 - decay**2), [[1, 0.6], [0.6, 1]], atol=0.05)


@pytest.mark.parametrize("heaviness", [0.3, 0.8])
def test_the_heaviness_of_the_tails_is_recovered(heaviness):
    rng = np.random.default_rng(0)
    scores = rng.choice(regime_scales(np.array(heaviness)), 200_000) * rng.standard_normal(200_000)
    assert scores.var() == pytest.approx(1, abs=0.03)
    assert fit_heaviness(7 * scores) == pytest.approx(heaviness, abs=0.03)


@pytest.mark.parametrize("mean", [3.0, 50.0, 95.0])
def test_clipping_keeps_the_fitted_mean(mean):
    scales, capacity = regime_scales(np.array([0.5])), np.array([100.0])
    centre, wider = before_clipping(np.array([mean]), np.array([10.0]), scales, capacity)

    def above(value):
        return norm.sf(value, centre, scales * wider).mean()

    square = quad(lambda value: 2 * value * above(value), 0, 100)[0]
    assert quad(above, 0, 100)[0] == pytest.approx(mean, abs=1e-3)
    assert clipped_moments(centre, scales * wider, capacity)[1] == pytest.approx(
        square - mean**2, rel=0.01
    )


def test_the_point_forecast_is_the_mean_of_the_paths():
    noise = (case := load_case(hours=12)).uncertainty
    error = draw_paths(case, 2000).mean(axis=0) - point_forecast(noise)
    assert (np.abs(error) <= 4.5 * deviation_of(noise) / np.sqrt(2000) + 1e-9).all()


def test_real_wind_gets_heavy_tails_unless_they_are_turned_off():
    def excess_kurtosis(**model):
        case = load_case(grid="rts-gmlc", start="2020-04-15T12:00", hours=1, error_model=model)
        noise = case.uncertainty
        is_inside = (noise.low[0, :4] > 0) | (noise.mean[0, :4] > 4 * deviation_of(noise)[0, :4])
        return kurtosis(draw_paths(case, 20_000)[:, 0, :4][:, is_inside])

    assert excess_kurtosis().max() > 2
    assert np.abs(excess_kurtosis(heavy_tails=False)).max() < 0.3


def test_the_bands_cover_days_that_were_not_fitted_on():
    found = ranks(read_rts_gmlc(), datetime(2020, 9, 7), range(0, 20 * 24, 17), ErrorModel())
    pooled = np.concatenate([found[kind] for kind in ("wind", "solar", "load")])
    assert 0.85 < np.mean(np.abs(pooled[np.isfinite(pooled)] - 0.5) < 0.45) < 0.95


def test_nothing_from_the_start_on_is_used_but_the_last_period_before_it_is(tmp_path):
    grid = write_grid(tmp_path)
    before = load_case(grid=grid, start=START)
    for path in grid.rglob("REAL_TIME*"):
        lines = path.read_text().splitlines()
        past, future = lines[: 1 + 4 * 288], [line.split(",") for line in lines[1 + 4 * 288 :]]
        changed = [",".join(row[:4] + ["7"] * len(row[4:])) for row in future]
        path.write_text("\n".join(past + (changed if "wind" not in path.name else [])))
    assert_same_case(load_case(grid=grid, start=START), before)

    last = find(grid, "REAL_TIME_wind.csv").read_text().splitlines()[-1]
    edit(grid, "REAL_TIME_wind.csv", last, "2021,3,13,288,100")
    noise = load_case(grid=grid, start=START).uncertainty
    assert noise.mean[0, 0] != before.uncertainty.mean[0, 0]
    assert noise.mean[0, 0] == pytest.approx(100, abs=4)


def test_bias_night_and_shares(tmp_path):
    case = load_case(grid=write_grid(tmp_path, ["rooftop"]), start=START)
    noise = case.uncertainty
    assert noise.names == ("wind", "solar 2", "load 1", "load 2")
    ratios = noise.mean.mean(axis=0) / noise.at_knots[:-1].mean(axis=0)
    np.testing.assert_allclose(ratios[2:], [0.92, 1], atol=0.015)
    assert noise.bus_shares[1].tolist() == [0, 0, 0, 0.75, 0.25]
    night = np.r_[:72, 216:288]
    assert not np.any([noise.mean[night, 1], noise.spread[night, 1], noise.high[night, 1]])
    assert (noise.high[72:216, 1] > 0).all()
    assert noise.high[:, 0].max() <= 220


@pytest.mark.parametrize("start", ["2021-03-10T00:00", "2021-03-10T00:05", "2021-03-12T23:55"])
def test_short_history_falls_back_on_defaults(tmp_path, start):
    case = load_case(grid=write_grid(tmp_path), start=start)
    assert_valid(case)
    assert any("default error model" in note for note in case.assumed)
    np.testing.assert_allclose(-1 / 12 / np.log(case.uncertainty.decay), [6, 2, 6, 6])


def test_a_series_without_a_real_time_file_falls_back_alone(tmp_path):
    find(write_grid(tmp_path), "REAL_TIME_wind.csv").unlink()
    case = load_case(grid=tmp_path, start=START)
    assert_valid(case)
    assert any("default error model stands in for wind:" in note for note in case.assumed)
    level = case.uncertainty.at_knots[0, 0] / 220
    expected = 220 * (0.05 + 0.8 * level)
    assert point_forecast(case.uncertainty)[0, 0] == pytest.approx(expected, abs=1)


def test_the_user_can_scale_the_spread_and_set_the_memory():
    usual = load_case().uncertainty
    wider = load_case(error_model={"spread": 2}).uncertainty
    np.testing.assert_allclose(wider.spread[:, usual.farms :], 2 * usual.spread[:, usual.farms :])
    assert (wider.spread >= 1.5 * usual.spread).all()
    forgetful = load_case(error_model={"correlation_hours": 1}).uncertainty
    np.testing.assert_allclose(forgetful.decay, np.exp(-1 / 12))
    certain = load_case(error_model={"spread": 0, "history_days": 0})
    assert_valid(certain)
    assert np.array_equal(certain.uncertainty.low, certain.uncertainty.high)
