PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --dist worksteal
# Without bytecode, each worker of each run would compile every test again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-harnesses test-python39 test-targets lint bench

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	@scripts/demo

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

bench: $(READY)
	scripts/install-tools peers
	$(BIN)/python -m benchmarks
