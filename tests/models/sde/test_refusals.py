import numpy as np
import pytest

import mlmc_stream as ms

RNG = np.random.default_rng(1)
PLAIN = {
    "initial": lambda x: x[0],
    "drift": lambda t, s, x: 0,
    "diffusion": lambda t, s, x: 1,
    "loss": lambda s, x: s,
}


def problem(risk=None, **changes):
    model = ms.SDE(**PLAIN | changes)
    return ms.Problem(model, [1.0, 2.0], risk=risk or ms.Mean(), data={"rate": 0.1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": 0.05}, "drift must be a function"),
        ({"drift": lambda t, s, x: (s, s)}, "drift must return one number, not 2 numbers"),
        ({"drift": lambda s, x: s}, "In drift: TypeError"),
        ({"drift": lambda t, s, x, rat: s}, "missing 1 required positional argument: 'rat'"),
        ({"drift": lambda t, s, x: None}, "not None"),
        ({"drift": lambda t, s, x: x[2]}, "In drift at .*out of bounds"),
        ({"diffusion": lambda t, s, x: np.eye(2)}, "or a matrix with a row for each component"),
        ({"initial": lambda x: np.ones(500)}, "up to 128 numbers"),
        ({"loss": lambda s, x: s if s > 0 else 0}, f"In loss at {__file__}, line .*np.where"),
        ({"loss": lambda s, x: s + RNG.normal()}, "not from np.random"),
        ({"loss": lambda s, x: np.floor(s)}, "In loss at .*rounded"),
        ({"loss": lambda s, x: x[s]}, "In loss at .*used as an index"),
        ({"loss": lambda s, x: s + np.where(x[0] > 0, 5, 0)}, "In loss at .*no noise evens"),
        ({"loss": lambda s, x: sum(np.sin(i * s) for i in range(1500))}, "whole arrays"),
        ({"horizon": 0}, "horizon must be above 0"),
        ({"steps": 1.5}, "steps must be a whole number"),
        ({"refinement": 1}, "refinement must be a whole number from 2"),
        ({"scheme": "milstien"}, "did you mean 'milstein'"),
        ({"sampling": "qmc"}, "choose from auto, random, sobol"),
        ({"dates": [0.5]}, "give both or neither"),
        ({"dates": [1.5], "at_date": lambda t, s, x: s}, "1.5 is not between 0 and the horizon"),
        ({"dates": [0.3, 0.1 * 3], "at_date": lambda t, s, x: s}, "given twice"),
        ({"correlation": 0.5}, "correlation must be a matrix"),
        ({"correlation": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"correlation": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"correlation": np.eye(2)}, "it needs a row for each"),
        ({"track": {"low": ms.Minimum}}, "track must map names"),
        ({"track": {"low": ms.Minimum(1)}}, "follows component 1"),
        ({"track": {"rate": ms.Minimum(0)}}, "both a track and an item of data"),
        ({"track": {"a": ms.Survival(0, 3)}, "diffusion": lambda t, s, x: 0}, "has no diffusion"),
        ({"track": {"alive": ms.Survival(0, "rat")}}, "did you mean 'rate'"),
        ({"track": {"alive": ms.Survival(0, 0)}, "risk": ms.CVaR(0.9)}, "not CVaR"),
    ],
)
def test_bad_models_are_refused_when_the_problem_is_made(changes, message):
    with pytest.raises(ms.InputError, match=message):
        problem(**changes)


def test_an_update_that_breaks_the_model_is_refused():
    model = ms.SDE(**PLAIN | {"loss": lambda s, x, kind: {"linear": s}[kind]})
    with pytest.raises(ms.InputError, match=r"In loss at .*KeyError"):
        ms.Problem(model, [1.0], data={"kind": "linear"}).revised({"kind": "cubic"})


def test_a_level_too_deep_for_memory_is_refused():
    with pytest.raises(ms.InputError, match="more than 1 GB"):
        problem().model.bind({}, {})(np.ones(2), 30, 1, ms.Stream(1), 0)
