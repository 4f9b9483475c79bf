import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from mlmc_stream.apps.dispatch import load_case
from mlmc_stream.apps.dispatch.error_model import (
    centre_for_mean,
    error_terms,
    fit_error,
    innovation_covariance,
    point_forecast,
)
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
    fits = [fit_error("wind", terms, bias + deviation * path, True) for path in z.T]
    for fit in fits:
        np.testing.assert_allclose(fit.bias, bias, atol=0.015)
        np.testing.assert_allclose(fit.deviation, deviation, rtol=0.1)
        assert fit.correlation_hours == pytest.approx(3.0, rel=0.15)
    innovation = innovation_covariance(["wind", "wind"], fits, np.full(2, decay))
    np.testing.assert_allclose(innovation / (1 - decay**2), [[1, 0.6], [0.6, 1]], atol=0.05)


@pytest.mark.parametrize("mean", [3.0, 50.0, 95.0])
def test_clipping_keeps_the_fitted_mean(mean):
    (centre,) = centre_for_mean(np.array([mean]), np.array([20.0]), np.array([100.0]))
    assert quad(norm(centre, 20).sf, 0, 100)[0] == pytest.approx(mean)


def test_the_point_forecast_is_the_mean_of_the_paths():
    case = load_case(hours=12)
    expected, deviation = point_forecast(case.uncertainty)
    error = draw_paths(case, 2000).mean(axis=0) - expected
    assert (np.abs(error) <= 4.5 * deviation / np.sqrt(2000) + 1e-9).all()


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
    assert noise.initial[0] != before.uncertainty.initial[0]
    assert noise.mean[0, 0] + noise.spread[0, 0] * noise.initial[0] == pytest.approx(100, abs=4)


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
    assert case.uncertainty.initial[0] == 0


def test_the_user_can_scale_the_spread_and_set_the_memory():
    usual = load_case().uncertainty
    wider = load_case(error_model={"spread": 2, "correlation_hours": 1}).uncertainty
    np.testing.assert_allclose(wider.spread, 2 * usual.spread)
    np.testing.assert_allclose(wider.decay, np.exp(-1 / 12))
    certain = load_case(error_model={"spread": 0, "history_days": 0})
    assert_valid(certain)
    assert np.array_equal(certain.uncertainty.low, certain.uncertainty.high)
