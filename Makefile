PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# PyTorch and transformers get an environment of their own, so that they cannot change the versions
# on which everything else is tested.
EXTRAS := .venv/extras

.PHONY: demo test test-slow test-hosts test-hub test-buckets test-extras lint install

demo: .venv/base
	$(BIN)/python train.py --config=configs/demo.py

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

# These train whole runs, among them those of earlier formats, and kill some.
test-slow: .venv/dev
	$(BIN)/pytest -n 2 -m slow

# These start JAX's coordination server on loopback, for two processes.
test-hosts: .venv/dev
	$(BIN)/pytest -n 2 tests/hosts

# These download about 1 GB of models from the Hugging Face hub.
test-hub: .venv/dev
	$(BIN)/pytest tests/hub

# These start a Cloud Storage emulator. They need Linux and iproute2, and refuse to run outside a
# network namespace that has only loopback.
test-buckets: .venv/dev
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/buckets'

# These need PyTorch, the Hugging Face hub, Chromium, Firefox and OpenTimelineIO.
test-extras: $(EXTRAS)/installed
	$(EXTRAS)/bin/pytest -n 2 --dist loadfile tests/parity tests/browser tests/editors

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

# The constraint makes this fail if a development tool would change a version of the base install.
.venv/dev: .venv/base
	$(BIN)/python -m pip freeze --exclude-editable > .venv/versions.txt
	$(BIN)/python -m pip install --constraint .venv/versions.txt --editable '.[dev]'
	touch $@

# OpenTimelineIO is compiled, having no wheel for Python 3.14. The flag keeps its build from taking
# another Python on the PATH.
$(EXTRAS)/installed: export CMAKE_ARGS := -DPYBIND11_FINDPYTHON=ON
$(EXTRAS)/installed: pyproject.toml
	$(PYTHON) -m venv $(EXTRAS)
	$(EXTRAS)/bin/python -m pip install --editable '.[dev,editors,parity]'
	touch $@
