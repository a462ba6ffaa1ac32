# Each target sets up what it needs in .venv. Needs Python 3.10 or later.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
BIN := .venv/bin

.PHONY: demo test test-oldest lint bench results reproduce

demo: .venv/.base
	$(BIN)/ictool calibrate demo/poker.pt --data poker --mode O -o runs/demo/poker.pt --force --report runs/demo/report.html
	$(BIN)/ictool reliability demo/poker.pt runs/demo/poker.pt --data poker -o runs/demo/reliability.png

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

# On the oldest versions that ictool takes.
test-oldest: .venv-oldest/.dev
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest -n auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.solver

results: .venv/.dev
	$(BIN)/python -m benchmarks.results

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

.venv-oldest/.dev: pyproject.toml tests/oldest.txt
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -e '.[test]' -c tests/oldest.txt
	touch $@
