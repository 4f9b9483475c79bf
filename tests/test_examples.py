import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import lognorm

ROOT = Path(__file__).parents[1]


def test_newsvendor_orders_the_critical_quantile():
    plan = runpy.run_path(ROOT / "examples/newsvendor.py")["plan"]
    assert plan.success
    assert plan.x[0] == pytest.approx(lognorm.ppf(2 / 3, 0.3, scale=100 * np.exp(0.055)), abs=1)


def test_replanning_ends_at_the_weights_of_least_variance():
    plan = runpy.run_path(ROOT / "examples/replanning.py")["plan"]
    np.testing.assert_allclose(plan.x, [0.2, 0.8], atol=0.04)


def test_the_readme_shows_the_example_that_is_tested():
    (shown,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert shown in (ROOT / "examples/newsvendor.py").read_text()


def test_links_in_the_docs_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
