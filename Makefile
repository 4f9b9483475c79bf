PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench
.DEFAULT_GOAL := demo

demo: $(VENV)/.installed
	$(BIN)/mlmc-stream solve dispatch

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest

# All of them take over an hour. For some: make bench ONLY="dispatch startup"
bench: $(VENV)/.installed-test $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# pip is the last thing that venv makes, so a setup that stopped halfway is done again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "mlmc-stream needs Python 3.11 or newer, but '$(PYTHON) --version' says:" \
			"$$($(PYTHON) --version 2>&1)." >&2; \
		echo "Name another one, as in: make $(or $(MAKECMDGOALS),demo) PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/.installed
