PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint peers

run: $(VENV)/.installed
	$(BIN)/python -m experiments.sine --shots=2

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# qpth runs with NumPy 2, but its metadata forbids that.
peers: $(VENV)/.installed
	$(BIN)/python -m pip install -e ".[bench]"
	$(BIN)/python -m pip install --no-deps qpth

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
