"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer
from markdown_it import MarkdownIt
from scipy.stats import lognorm

from mlmc_stream import Estimate, Plan
from mlmc_stream.cli.main import app
from mlmc_stream.core import options
from tests.runtime.cluster.nodes import Nodes
from tests.service.running import Service

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield from [token, *(token.children or ())]


def blocks(page, *languages):
    return [t.content for t in tokens(page) if t.type == "fence" and t.info in languages]


def shortened(code):
    """With short budgets, a pilot that time does not size, and any free port for metrics."""
    code = code.replace("diagnose(problem)", "diagnose(problem, work=1e6)")
    return re.sub(r'(budget=|"budget": )[\d.]+', r"\g<1>0.3", code).replace("9464", "0")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's Python in a new folder, and returns its names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLMC_STREAM_TOKEN", raising=False)
    monkeypatch.setattr(options, "secrets", SimpleNamespace(randbits=lambda bits: 1))  # The seed.
    stack = ExitStack()

    def cluster():
        nodes = stack.enter_context(Nodes())
        nodes.add_workers(1)
        return nodes.address

    servers = {
        "tcp://127.0.0.1:8786": cluster,
        "http://127.0.0.1:8750": lambda: stack.enter_context(Service(tmp_path, workers=0)).url,
    }

    def run(name):
        own, names = blocks(PAGES[name], "python"), {"__name__": "__main__"}
        if name in ("clusters", "diagnosis", "metrics", "python"):
            # These pages take the tutorial's problem as given.
            exec(blocks(PAGES["tutorial"], "python")[0], names)
            names["model"] = names["problem"].model
        for number, code in enumerate(own, 1):
            for address, start in servers.items():
                code = code.replace(address, start()) if address in code else code
            exec(compile(shortened(code), f"<block {number} of {name}.md>", "exec"), names)
        return names

    with stack:
        yield run


def best_order(volatility, share=2 / 3):
    """The shop's is a quantile of its demand."""
    return lognorm.ppf(share, volatility, scale=100 * np.exp(0.1 - volatility**2 / 2))


def test_the_readme_orders_the_critical_quantile(run):
    plan = run("README")["plan"]
    assert plan.success
    assert plan.x[0] == pytest.approx(best_order(0.3), abs=1)


def test_the_tutorial_gives_the_figures_that_it_quotes(run):
    names, text = run("tutorial"), PAGES["tutorial"].read_text(encoding="utf-8")
    demand = lognorm(0.3, scale=100 * np.exp(0.055))
    profit = 3 * demand.expect(lambda s: min(s, 100)) - 100
    assert names["estimate"].value == pytest.approx(-profit, abs=0.3)
    assert f"about −{profit:.1f}" in text
    assert not names["diagnosis"].findings
    orders = best_order(0.3), best_order(0.3, 0.1 * 2 / 3), best_order(0.1)
    for plan, order in zip(("plan", "cautious_plan", "calm_plan"), orders, strict=True):
        assert names[plan].success
        assert names[plan].x[0] == pytest.approx(order, abs=1)
        assert f"about {order:.1f}" in text
    assert names["build"]().names == ("order",)


@pytest.mark.parametrize(
    "name", [n for n in PAGES if n not in ("README", "tutorial") and blocks(PAGES[n], "python")]
)
def test_the_python_of_a_page_runs(run, name):
    # The one block that is not run against its server only builds the model: requests to one are
    # covered by test_levels_share_a_seed_and_data_travel_in_config in models/test_umbridge.py.
    results = [value for value in run(name).values() if isinstance(value, Estimate | Plan)]
    assert {result.status for result in results} <= {"converged", "budget"}


def commands(page):
    """The words after each `mlmc-stream` in a code block, and in inline code with flags."""
    lines = "\n".join(blocks(page, "", "sh")).replace("\\\n", "").splitlines()
    lines += [t.content for t in tokens(page) if t.type == "code_inline" and " --" in t.content]
    for line in lines:
        # A command ends where a remark, a redirection or an ellipsis begins.
        if found := re.search(r"(?:^| |bin/)mlmc-stream ([a-z-].*?)(?:  | [#>&|]| \.\.\.|$)", line):
            yield shlex.split(found[1])


@pytest.mark.parametrize(
    "page", [p for p in PAGES.values() if any(commands(p))], ids=lambda p: p.stem
)
def test_the_commands_of_a_page_parse(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        if words in (["--help"], ["--version"]) or (not words and hasattr(command, "commands")):
            continue
        assert not hasattr(command, "commands"), f"There is no command {words[0]}."
        command.make_context(command.name, words)


def anchors(page):
    """As GitHub makes them."""
    found = list(tokens(page))
    titles = [found[at + 1].content for at, t in enumerate(found) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_to_files_and_headings(name):
    for token in tokens(page := PAGES[name]):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not link.startswith("http"):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    links = {token.attrs.get("href") for token in tokens(PAGES["README"])}
    assert {f"docs/{name}.md" for name in PAGES.keys() - {"README"}} <= links
