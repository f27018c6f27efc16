PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/installed
PROTOC := .tools/protoc/installed
# Test processes for `make test`. Three keep two cores busy; more would starve the timed tests.
WORKERS ?= 3

.PHONY: help demo test test-quick lint protos schemas bench conformance lock

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## /{printf "make %-11s %s\n", $$1, $$2}' Makefile

demo: $(VENV) ## Run both services on real Prometheus until Ctrl-C (ARGS=--once to exit)
	@scripts/get-prometheus
	@$(BIN)/python -m lab.demo $(ARGS)

test: $(VENV) ## Run every test, in parallel (ARGS goes to pytest; WORKERS=0 runs them in turn)
	@scripts/get-prometheus || true
	@$(MAKE) --no-print-directory $(PROTOC) || true
	$(BIN)/pytest --numprocesses=$(WORKERS) $(ARGS)

test-quick: $(VENV) ## Run the tests that need no server (ARGS goes to pytest)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --ignore=tests/integration -m "not integration" $(ARGS)

lint: $(VENV) ## Check style, types and imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

protos: $(PROTOC) ## Generate the gRPC stubs
	scripts/protos

schemas: $(VENV) ## Generate the config files' JSON Schemas
	$(BIN)/python -m lab.schemas

bench: $(VENV) ## Measure balance and speed beside their baselines (ARGS names which)
	@scripts/get-prometheus || true
	@$(BIN)/python -m benchmarks $(ARGS)

conformance: $(VENV) ## Compare the allocator with the real Target Allocator (needs Go)
	@scripts/get-kubernetes && scripts/get-otelcol && scripts/get-current-prometheus
	@scripts/build-target-allocator
	STEELYARD_TEST_REQUIRE_ALL=1 $(BIN)/pytest conformance $(ARGS)

lock: ## Pin the dependencies anew (needs uv)
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate --output-file requirements/dev.lock
	uv pip compile --quiet pyproject.toml --extra aws --constraint requirements/dev.lock --universal --python-version 3.11 \
		--generate-hashes --no-header --no-annotate --output-file requirements/runtime.lock

$(VENV): pyproject.toml requirements/dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	@echo "Installing the pinned dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --requirement requirements/dev.lock
	@$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

$(PROTOC): requirements/protoc.txt
	@command -v python3.11 >/dev/null || { echo "The stub generator needs python3.11."; exit 1; }
	@python3.11 -m venv .tools/protoc
	@.tools/protoc/bin/pip install --quiet --only-binary :all: --requirement $<
	@touch $@
