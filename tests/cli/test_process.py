"""The command as a real process: its streams, its metrics port and Ctrl-C."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.runtime.scraping import scrape

COMMAND = [sys.executable, "-m", "mlmc_stream"]
SOLVE = "solve models/plant.toml"
PATIENCE = 60


@contextmanager
def started(arguments, **options):
    """The command in a process group of its own, as a shell would start it."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # A background job's children would inherit an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(COMMAND + arguments.split(), process_group=0, **options)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    return *process.communicate(timeout=PATIENCE), process.returncode


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("arguments", ["--help", "--version"])
def test_light_commands_import_nothing_heavy(arguments):
    with started(arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as process:
        out, imports, status = finish(process)
    packages = {line.split()[-1].split(".")[0] for line in imports.splitlines()}
    assert (status, bool(out)) == (0, True)
    assert "typer" in packages
    assert not packages & {"numpy", "numba", "pydantic"}


@pytest.mark.parametrize("workers", [0, 1])
def test_json_is_alone_on_standard_output(workers):
    arguments = f"{SOLVE} --set behaviour=chatty --work 1e4 --workers {workers} --json"
    with started(arguments) as process:
        out, errors, status = finish(process)
    assert status == 0
    assert json.loads(out, parse_constant=pytest.fail)["status"] == "budget"
    for source in ("the factory", "a child", "the model", "a descriptor"):
        assert f"from {source}" in errors


@pytest.mark.parametrize("workers", [0, 1])
def test_metrics_from_before_loading_until_ctrl_c_gives_the_best_plan(workers):
    outputs = "--metrics-port 0 --json --out plan.json"
    with started(
        f"{SOLVE} --method descent --set gate=go --budget 120 --workers {workers} {outputs}"
    ) as process:
        url = process.stderr.readline().split()[-1]
        assert process.stderr.readline() == "loading\n"
        assert scrape(url) == {("mlmc_started", "plant"): 0}
        Path("go").touch()
        wait_until(lambda: scrape(url).get(("mlmc_steps_total", "plant"), 0) > 100)
        assert scrape(url)["mlmc_level_samples", "plant", "0"] > 0
        press_ctrl_c(process)
        out, errors, status = finish(process)
    plan = json.loads(out)
    assert (status, plan["status"]) == (1, "interrupted")
    assert plan["x"] == pytest.approx([2], abs=0.3)
    assert json.loads(Path("plan.json").read_text()) == plan
    assert "Traceback" not in errors


def test_ctrl_c_while_loading_is_quiet():
    with started(f"{SOLVE} --set gate=go --work 1e4 --out plan.csv") as process:
        assert process.stderr.readline() == "loading\n"
        press_ctrl_c(process)
        assert finish(process) == ("", "", 1)
    assert [path.name for path in Path().iterdir()] == ["models"]


def test_a_terminal_gets_a_live_table_and_its_cursor_back():
    screen, terminal = pty.openpty()
    drawn = bytearray()

    def has_drawn(text):
        while select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 65536))
        return text.encode() in drawn

    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with started(f"{SOLVE} --budget 120", stderr=terminal, env=environment) as process:
        wait_until(lambda: all(map(has_drawn, ["N_l", "variance", "objective", "ε", "steps"])))
        press_ctrl_c(process)
        wait_until(lambda: has_drawn("\x1b[?25h"))
        out, _, status = finish(process)
    os.close(screen)
    os.close(terminal)
    assert status == 1
    assert out.startswith("Plan: interrupted")
    assert "\x1b" not in out


def test_an_output_encoding_without_the_symbols():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with started(f"{SOLVE} --work 1e4", env=environment) as process:
        out, _, status = finish(process)
    assert (status, out.splitlines()[0]) == (0, "Plan: budget")
