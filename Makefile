PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --dist worksteal

.PHONY: demo test test-harnesses test-python39 test-python315 test-targets lint bench

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	@scripts/demo $(BIN)/mj

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The rest install their programs into .tools/, with micromamba and npm.
test-harnesses: $(READY)
	scripts/install-tools harnesses
	scripts/offline $(PYTEST) -m harnesses

# It needs OpenSSH's client and server too, gh, and Podman with runc and catatonit.
test-targets: $(READY)
	scripts/install-tools harnesses python39
	scripts/offline $(PYTEST) -m targets

test-python39: $(READY)
	scripts/install-tools python39
	$(BIN)/pytest --quiet -m python39

# It needs a C++ compiler too, for pyjson5.
test-python315:
	scripts/install-tools python315
	$(MAKE) demo test PYTHON=.tools/bin/python3.15 VENV=.tools/venv315

bench: $(READY)
	scripts/install-tools peers
	$(BIN)/python -m benchmarks
