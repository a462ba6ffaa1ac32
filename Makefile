# Each target sets up what it needs in .venv. Needs Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench reproduce

demo: .venv/.base
	$(BIN)/ictool calibrate demo/poker.pt --data poker --mode O -o runs/demo/poker.pt --force --report runs/demo/report.html
	$(BIN)/ictool reliability demo/poker.pt runs/demo/poker.pt --data poker -o runs/demo/reliability.png

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.solver

reproduce: .venv/.dev
	$(BIN)/python -m reproduce

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.base
