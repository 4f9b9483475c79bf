import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def test_replanning_ends_at_the_weights_of_least_variance():
    plan = runpy.run_path(ROOT / "examples/replanning.py")["plan"]
    np.testing.assert_allclose(plan.x, [0.2, 0.8], atol=0.04)


def assert_solves(name, objective, best):
    plan = runpy.run_path(str(ROOT / f"examples/{name}.py"))["plan"]
    assert plan.success
    assert objective(plan.x[0]) - objective(best) <= 2 * plan.gap
    assert plan.fun == pytest.approx(objective(plan.x[0]), abs=2 * plan.fun_error)


def test_the_jax_model_steers_the_mean_to_its_target():
    reach, variance = -np.expm1(-1), -np.expm1(-2) / 8
    assert_solves("jax_model", lambda x: (reach * x - 1) ** 2 + variance, 1 / reach)


def test_the_policy_gradient_finds_the_best_chance():
    assert_solves("policy_gradient", lambda x: (x / 2 + x**2 + (1 - x) ** 2) / 0.3, 3 / 8)


def test_the_variational_bound_closes_on_the_likelihood():
    y = np.array([0.2, 0.9, 1.3, 2.4])
    assert_solves(
        "variational_bound", lambda x: np.log(4 * np.pi) / 2 + np.mean((y - x) ** 2) / 4, y.mean()
    )


def test_the_elliptic_pde_matches_quadrature():
    z, weights = np.polynomial.hermite_e.hermegauss(20)
    z, weights = 0.8 * z, weights / weights.sum()
    u = (z + np.expm1(-z)) / z**2  # The integral of (1 − p)·exp(−z·p) over (0, 1).
    best = (weights @ u) / (weights @ u**2)
    assert_solves("elliptic_pde", lambda x: weights @ (x * u - 1) ** 2, best)


def test_newsvendor_is_the_readmes_model_which_the_docs_tests_run():
    _, code = (ROOT / "examples/newsvendor.py").read_text(encoding="utf-8").split("\n\n", 1)
    assert f"```python\n{code}```" in (ROOT / "README.md").read_text(encoding="utf-8")
