"""What every loaded case must satisfy."""

from dataclasses import asdict

import numpy as np


def assert_same_case(first, second):
    np.testing.assert_equal(asdict(first), asdict(second))


def assert_valid(case):
    units, noise, tariff = case.units, case.uncertainty, case.tariff
    prices = [0, tariff.down_regulation, tariff.up_regulation, *tariff.peaker_prices]
    assert (np.diff([*prices, tariff.lost_load]) >= 0).all()
    assert (np.diff(units.marginal_costs) >= 0).all()
    assert (np.diff(units.segment_starts) >= 0).all()
    assert np.array_equal(units.segment_starts[:, 0], units.minimum)

    for values in (noise.mean, noise.spread, noise.low, noise.high):
        assert values.shape == (case.instants, len(noise.names))
        assert np.isfinite(values).all()
    assert (noise.low <= noise.high).all()
    assert (noise.low[:, : noise.farms] >= 0).all()
    signs = np.where(np.arange(len(noise.names)) < noise.farms, 1, -1)
    np.testing.assert_allclose(noise.bus_shares.sum(axis=1), signs)
    assert np.linalg.eigvalsh(noise.innovation).min() > 0
    np.testing.assert_allclose(np.diag(noise.innovation), 1 - noise.decay**2)

    # The outputs that each unit can reach, knot by knot, must never run out.
    low = high = units.initial
    for knot, on in enumerate(units.on):
        if knot:
            step = units.ramp * (case.knot_hours[knot] - case.knot_hours[knot - 1])
            step = np.where(on != units.on[knot - 1], np.maximum(step, units.minimum), step)
            low, high = low - step, high + step
        low, high = np.maximum(low, on * units.minimum), np.minimum(high, on * units.maximum)
        assert (low <= high + 1e-9).all()
