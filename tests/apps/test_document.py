import re
import sys
import textwrap
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmc_stream as ms
from mlmc_stream.apps import KINDS
from mlmc_stream.apps.assignments import assign
from mlmc_stream.apps.document import MAX_FILE_BYTES, parse_document, read_problem_file
from mlmc_stream.apps.examples import EXAMPLES

MODULE = """
from __future__ import annotations
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, Field
import mlmc_stream as ms

if TYPE_CHECKING:
    from decimal import Decimal

class Prices(BaseModel):
    lost_load: float = 5000.0
    table: Path | None = None

@dataclass
class Site:
    height: float
    series: Path | None = None

def remember(given):
    problem = ms.Problem(ms.Simulator(lambda x, level, n, rng: None))
    problem.given = given
    return problem

def typed(
    hours: Annotated[int, Field(gt=0)] = 24,
    sigma: float = 0.2,
    label: str = "",
    start: datetime | None = None,
    grid: Literal["demo"] | Path | None = None,
    prices: Prices | None = None,
    sites: list[Site] = (),
    size: int | Literal["auto"] = "auto",
    weights: NDArray[np.float64] | None = None,
    anything: ArrayLike = 0,
    hidden: Decimal = 0,
) -> ms.Problem:
    return remember(locals())

def bare(needed, other=1):
    return remember(locals())

def remarked(rate: np.no_such_type = 0, size: "in tonnes" = 0):
    return remember(locals())

def open_ended(first: int = 0, **rest):
    return remember({"first": first, **rest})

def files(**named: Path):
    return remember(named)

def forgetful():
    pass

def refusing():
    raise ValueError("the pump\\nis too small")

constant = 3
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A folder with the module `site_model`, and another to work in."""
    folder = tmp_path / "problems"
    folder.mkdir()
    (folder / "site_model.py").write_text(MODULE)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    sys.modules.pop("site_model", None)


def read(text, *assignments, kind="site_model:typed"):
    path = Path("../problems/site.toml")
    path.write_text(f'kind = "{kind}"\n' + textwrap.dedent(text))
    return read_problem_file(str(path), assignments)


def keywords(text, *assignments, factory="typed"):
    return read(text, *assignments, kind=f"site_model:{factory}").build().given


def refusal(action):
    with pytest.raises(ms.InputError) as caught:
        action()
    message = str(caught.value)
    assert "\n" not in message
    assert message.endswith((".", "?"))
    return message


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12", 12),
        ("-1.5e3", -1500.0),
        ("true", True),
        ('"12"', "12"),
        ("rts-gmlc", "rts-gmlc"),
        ("a=b", "a=b"),
        ("2#3", "2#3"),
        ("", ""),
        ("1\nother = 2", "1\nother = 2"),
        ('[1, "#a"]', [1, "#a"]),
        ("{a = 1}", {"a": 1}),
        ("2020-07-13", date(2020, 7, 13)),
        ("2020-07-13T06:30", datetime(2020, 7, 13, 6, 30)),
        ("2020-07-13 06:30Z", datetime(2020, 7, 13, 6, 30, tzinfo=UTC)),
    ],
)
def test_assigned_values(text, value):
    assigned, _ = assign({}, [f"key={text}"])
    assert assigned == {"key": value}
    assert type(assigned["key"]) is type(value)


def test_dotted_keys_keep_their_neighbours_and_the_original():
    original = {"prices": {"surplus": 1}}
    assigned, _ = assign(original, ["prices.lost_load=9", 'units."1.A".ramp=2'])
    assert assigned == {"prices": {"surplus": 1, "lost_load": 9}, "units": {"1.A": {"ramp": 2}}}
    assert original == {"prices": {"surplus": 1}}


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text('ab.="[]{}#, \n01-:T'), max_size=3))
def test_any_assignment_is_made_or_refused(assignments):
    try:
        assigned, typed = assign({}, assignments)
    except ms.InputError:
        return
    assert {location[0] for location in typed} == assigned.keys()


def test_annotations_convert_and_assignments_override():
    given = keywords(
        """
        [parameters]
        hours = 6
        sigma = 1
        weights = [[1, 2], [3, 4]]
        anything = [1, 2]
        hidden = "as it is"
        sites = [{height = 80}]
        """,
        "hours=12",
        "label=1.10",
        "start=2020-07-13",
        "prices.lost_load=9000",
    )
    assert (given["hours"], given["label"], given["hidden"]) == (12, "1.10", "as it is")
    assert type(given["sigma"]) is float
    assert given["start"] == datetime(2020, 7, 13)
    assert given["prices"].lost_load == 9000
    assert given["sites"][0].height == 80
    assert given["weights"].tolist() == [[1, 2], [3, 4]]
    assert list(given["anything"]) == [1, 2]


def test_factories_without_annotations():
    assert keywords("", "needed=[1]", factory="bare") == {"needed": [1], "other": 1}
    assert keywords("", "a.b=x", factory="open_ended") == {"first": 0, "a": {"b": "x"}}
    assert "'needed' is required" in refusal(lambda: keywords("", factory="bare"))


def test_files_lie_beside_the_problem_file_unless_typed(folder):
    for place in (folder, Path.cwd()):
        (place / "2020").touch()
    text = '[parameters]\ngrid = "2020"\nprices.table = "2020"\nsites = [{height=1, series="2020"}]'
    given = keywords(text, "prices.table=2020")
    assert given["grid"].samefile(folder / "2020")
    assert given["sites"][0].series.samefile(folder / "2020")
    assert given["prices"].table == Path.cwd() / "2020"
    assert keywords("", "grid=demo")["grid"] == "demo"
    assert keywords("", "any=2020", factory="files") == {"any": Path.cwd() / "2020"}


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("huors=1", "Unknown parameter 'huors': did you mean 'hours'?"),
        ("prices.lostload=1", "Unknown prices key 'lostload': did you mean 'lost_load'?"),
        ("sites=[{hieght=1}]", "did you mean 'height'?"),
        ("sites=[{}]", "'sites.0.height' is required"),
        ("hours=0", "'hours' cannot be 0: it should be greater than 0"),
        ("hours=1.5", "'hours' cannot be 1.5"),
        ("hours=true", "'hours' cannot be True"),
        ("sigma=nan", "'sigma' cannot be nan"),
        ("start=2020", "'start' cannot be 2020: it should be a date"),
        ("start=2020-13-01T00:00", "'start' cannot be '2020-13-01T00:00'"),
        ("size=big", "or it should be 'auto'"),
        ("prices.lost_load=dear", "'prices.lost_load' cannot be 'dear'"),
        ("weights=[[1], [2, 3]]", "rectangular array"),
        ("grid=nowhere", "nowhere, which does not exist (it may also be 'demo')"),
        ("hours", "KEY=VALUE"),
        ("=3", "KEY=VALUE"),
        ("sites=[a, b]", "not valid TOML"),
        ("sigma.low=1", "'sigma' is not a table"),
    ],
)
def test_bad_assignments(assignment, expected):
    assert expected in refusal(lambda: keywords("parameters.sigma = 0.1", assignment))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[paramters]", "site.toml: Unknown key 'paramters': did you mean 'parameters'?"),
        ("[solve]\nbugdet = 1", "did you mean 'budget'?"),
        ("budget = 1", "'budget' belongs in the [solve] table"),
        ('[solve]\nbudget = "1"', "'solve.budget' cannot be '1'"),
        ("[solve]\nseed = true", "'solve.seed' cannot be True"),
        ("parameters = 1", "'parameters' cannot be 1"),
        ("\n[solve\n", "line 3"),
    ],
)
def test_bad_documents(text, expected):
    message = refusal(lambda: read(text))
    assert expected in message
    assert "site.toml" in message


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("dispach", "did you mean 'dispatch'?"),
        ("absent:build", "no module 'absent' in"),
        ("site_model.py:typed", '"module:factory"'),
        (":typed", '"module:factory"'),
        ("site_model:typd", "did you mean 'typed'?"),
        ("site_model:constant", "must be a function"),
        ("site_model:forgetful", "must return an mlmc_stream.Problem, not None"),
        ("site_model:refusing", ": the pump is too small."),
        ("needy:build", "needy.py, line 2: No module named 'not_installed'"),
        ("garbled:build", "garbled.py, line 1"),
        ("json:build", "another module is called 'json'"),
    ],
)
def test_bad_kinds(folder, kind, expected):
    (folder / "needy.py").write_text("\nimport not_installed")
    (folder / "garbled.py").write_text("def (")
    if kind == "json:build":
        (folder / "json.py").touch()
    assert expected in refusal(read("", kind=kind).build)


def test_a_module_on_the_import_path(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    Path("here.toml").write_text('kind = "site_model:open_ended"')
    assert read_problem_file("here.toml").build().given == {"first": 0}


def test_unreadable_problem_files():
    Path("binary.toml").write_bytes(b"\xff\xfe")
    Path("huge.toml").write_bytes(b" " * (MAX_FILE_BYTES + 1))
    Path("empty.toml").touch()
    for name, expected in {
        "absent.toml": "absent.toml does not exist",
        "dispach": "did you mean 'dispatch'?",
        "..": "Cannot read",
        "binary.toml": "binary.toml is not valid TOML",
        "huge.toml": "16 MB",
        "empty.toml": "'kind' is required",
    }.items():
        assert expected in refusal(lambda name=name: read_problem_file(name))


def test_each_verb_takes_its_own_options_and_flags_win():
    problem = read("[solve]\ntol = 1\nrmse = 2\nbudget = 3\nseed = 4\nof = 'gradient'")
    assert problem.options("minimize", {"seed": 0, "tol": None, "work": 5}) == {
        "tol": 1,
        "budget": 3,
        "seed": 0,
        "work": 5,
    }
    assert problem.options("estimate", {}) == {"rmse": 2, "budget": 3, "seed": 4, "of": "gradient"}


def test_a_stop_flag_lifts_an_examples_budget():
    Path("dispatch").mkdir()
    example = read_problem_file("dispatch")
    assert example.options("minimize", {"seed": 1}) == {"budget": 3, "seed": 1}
    assert example.options("minimize", {"work": 9}) == {"work": 9}
    assert example.options("minimize", {"tol": 9, "budget": 1}) == {"tol": 9, "budget": 1}
    assert example.options("estimate", {"rmse": 9}) == {"rmse": 9}


def test_the_schema_takes_json_too():
    document = parse_document({"kind": "dispatch", "solve": {"budget": 2, "tol": None}})
    assert document.solve.options("minimize") == {"budget": 2}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_build_with_every_commented_setting_turned_on(name):
    Path("all.toml").write_text(re.sub(r"(?m)^# (?=[\w.]+ = )", "", EXAMPLES[name].read_text()))
    problem = read_problem_file("all.toml")
    assert problem.document.kind in KINDS
    assert problem.build().x0.size > 0


def test_an_annotation_that_cannot_be_evaluated_takes_any_value():
    assert keywords("", "rate=2", "size=big", factory="remarked") == {"rate": 2, "size": "big"}
