import runpy
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def test_replanning_ends_at_the_weights_of_least_variance():
    plan = runpy.run_path(ROOT / "examples/replanning.py")["plan"]
    np.testing.assert_allclose(plan.x, [0.2, 0.8], atol=0.04)


def test_newsvendor_is_the_readmes_model_which_the_docs_tests_run():
    _, code = (ROOT / "examples/newsvendor.py").read_text(encoding="utf-8").split("\n\n", 1)
    assert f"```python\n{code}```" in (ROOT / "README.md").read_text(encoding="utf-8")
