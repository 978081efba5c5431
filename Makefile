PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test lint bench schemas

run: $(READY)  ## Serve the example cluster
	$(BIN)/extender serve --example

test: $(READY)  ## All tests, those under a real control plane included
	$(BIN)/pytest -n 3 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## The figures in docs/performance.md
	$(BIN)/python -m bench

schemas: $(READY)  ## After a change to a rule's keys
	$(BIN)/extender check --schema > config/schemas/policy.json
	$(BIN)/extender test --schema > config/schemas/policy-test.json

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
