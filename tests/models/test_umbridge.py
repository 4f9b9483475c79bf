import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mlmc_stream as ms

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, Path(__file__).with_name("umbridge_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"


def bowl(url, name="plain", data=None, x0=X, **options):
    return ms.Problem(ms.UMBridge(url, name, **options), x0, data=data)


def estimate(problem, counts, of="value", workers=0):
    return ms.estimate(problem, of=of, samples_per_level=counts, seed=1, workers=workers)


def test_levels_share_a_seed_and_data_travel_in_config(url):
    result = estimate(bowl(url, data={"centre": X}), [80, 20, 20])
    assert sum(level.mean for level in result.levels) == pytest.approx(0.03 * 1.25**2, abs=0.04)
    assert result.outputs[1] == pytest.approx(X.sum())
    # The loss of level 0 is 4 times the squared noise, and that of level 1 is 2.25 times it.
    assert result.levels[1].mean / result.levels[1].fine_mean == pytest.approx(1 - 4 / 2.25)


def test_the_gradient_is_the_servers_or_else_from_differences(url):
    given = estimate(bowl(url, "with_gradient", max_level=0), [12], "gradient")
    differenced = ms.estimate(bowl(url, max_level=0), of="gradient", work=200, seed=1, workers=0)
    for result in (given, differenced):
        assert (np.abs(result.gradient - 2 * X) < 5 * result.gradient_error).all()
    assert given.work == 12
    assert differenced.work >= 7 * differenced.levels[0].samples


def test_gradients_of_later_outputs_join_the_input_vectors(url):
    pair = ms.UMBridge(url, "with_gradient").bind({}, {})(X, 1, 2, ms.Stream(1), 2)
    np.testing.assert_array_equal(pair.coarse_gradient[:, 1], np.ones((2, 3)))
    np.testing.assert_allclose((pair.fine_gradient[:, 0] ** 2).sum(axis=1) / 4, pair.fine[:, 0])


def test_a_model_on_a_server_is_optimised(url):
    model = ms.UMBridge(url, "with_gradient", config={"centre": [1, 0, -1]}, max_level=0)
    plan = ms.minimize(ms.Problem(model, X, [(-3, 3)] * 3), work=200, seed=1, workers=0)
    assert np.abs(plan.x - [1, 0, -1]).max() < 0.15


def test_requests_are_concurrent_and_workers_change_nothing(url):
    # The server answers only when four requests are open together.
    meeting = estimate(bowl(url, config={"fault": "meet"}, max_level=0), [8])
    assert meeting.value == estimate(bowl(url, max_level=0), [8], workers=1).value


@pytest.mark.parametrize("fault", ["crash", "nan"])
def test_failed_samples_count_as_the_failure_loss(url, fault):
    options = {"config": {"fault": fault, "one_in": 4}, "max_level": 0, "failure_loss": 1000}
    result = estimate(bowl(url, **options), [60])
    assert 5 < result.levels[0].failed < 30
    assert result.value == pytest.approx(1000 * result.levels[0].failed / 60, abs=6)


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        ("crash", {}, r"failed during /Evaluate \(HTTP 500.* for seed \d+"),
        ("nan", {}, "NaN or infinite"),
        ("long", {"failure_loss": 1}, "InvalidOutput.*declared 1 but returned 2"),
        ("slow", {"timeout": 0.25}, "no answer to /Evaluate in 0.25 s"),
    ],
)
def test_faults_are_named(url, fault, options, words):
    with pytest.raises(ms.ModelError, match=words):
        estimate(bowl(url, config={"fault": fault}, max_level=0, **options), [2])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "plian"}, "did you mean 'plain'"),
        ({"x0": [1, 2]}, "takes 3 inputs, but x0 has 2"),
        ({"data": {"seed": 3}}, "'seed' is set for each request"),
        ({"config": {"mesh": object()}}, "'mesh' goes to the server as JSON"),
        ({"concurrency": 1000}, "from 1 to 256"),
    ],
)
def test_bad_input_is_refused(url, options, words):
    with pytest.raises(ms.InputError, match=words):
        bowl(url, **options)


def test_bad_addresses_are_refused_without_showing_a_password(url):
    with pytest.raises(ms.InputError, match="must be an HTTP address"):
        bowl(url.removeprefix("http://"))
    with pytest.raises(ms.InputError, match=r"no UM-Bridge answer to /Info \(HTTP 404"):
        bowl(f"{url}/elsewhere")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ms.InputError, match="could not be reached") as caught:
            bowl(f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}")
    assert "secret" not in str(caught.value)
