PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-harnesses test-python39 test-targets lint bench

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	@scripts/demo

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --ignore tests/harnesses --ignore tests/python39 \
		--ignore tests/targets

# The next four install their programs into .tools/, with micromamba and npm.
test-harnesses: $(READY)
	scripts/install-tools harnesses
	scripts/offline $(BIN)/pytest --quiet --numprocesses auto tests/harnesses

test-python39: $(READY)
	scripts/install-tools python39
	$(BIN)/pytest --quiet tests/python39

# It needs OpenSSH's client and server too, gh, and Podman with runc and catatonit.
test-targets: $(READY)
	scripts/install-tools harnesses python39
	scripts/offline $(BIN)/pytest --quiet --numprocesses auto tests/targets
	scripts/offline $(BIN)/pytest --quiet --numprocesses auto tests/promises --over-ssh

bench: $(READY)
	scripts/install-tools peers
	$(BIN)/python -m benchmarks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
