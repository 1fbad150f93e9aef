# The tests need the Python of .python-version. The demo also runs on a later one.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.base
	$(BIN)/landtrace demo

test: lint
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q torch==2.14.1 torchvision==0.29.1 -e '.[train,cluster,dev]'
	$(BIN)/python -m compileall -q src
	touch $@
