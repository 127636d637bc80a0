PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-extras lint install

demo: .venv/base
	$(BIN)/python train.py --config=configs/demo.py

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# These need PyTorch, the Hugging Face hub and Chromium.
test-extras: .venv/parity
	$(BIN)/pytest -n 2 --dist loadfile tests/parity tests/browser

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/base

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch .venv/base $@

.venv/parity: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev,parity]'
	touch .venv/base .venv/dev $@
