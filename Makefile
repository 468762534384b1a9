PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := $(CURDIR)/.tools
JAILED := PATH="$(BIN):$(TOOLS)/kubernetes/bin:$(TOOLS)/prometheus/bin:$$PATH:/usr/sbin:/sbin" scripts/jail.sh

.PHONY: help run test lint e2e floor bench soak proto docs kubernetes prometheus

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## /\1\t/p' Makefile

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: .venv/.installed ## Start the daemon with three fake plugins
	@$(BIN)/python scripts/demo.py

test: .venv/.installed ## Run the tests that need only Python
	$(BIN)/pytest -q -n 3

lint: .venv/.installed ## Run ruff, mypy and import-linter, and look for stale generated files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check

proto docs: .venv/.installed ## Make the descriptors, stubs and generated pages again
	$(BIN)/python scripts/generate.py

kubernetes:
	@scripts/install-kubernetes.sh "$(TOOLS)/kubernetes"

prometheus:
	@PATH="$(TOOLS)/prometheus/bin:$$PATH" command -v prometheus >/dev/null || micromamba create --yes --quiet \
		--prefix "$(TOOLS)/prometheus" --override-channels --channel conda-forge prometheus

$(TOOLS)/node_modules/.installed:
	npm install --silent --no-audit --no-fund --no-package-lock --prefix "$(TOOLS)" @grpc/grpc-js@1
	touch $@

$(TOOLS)/pydra/.installed:
	$(PYTHON) -m venv "$(TOOLS)/pydra"
	"$(TOOLS)/pydra/bin/pip" install --quiet kubernetes-pydra==0.1.0
	touch $@

e2e: .venv/.installed kubernetes prometheus $(TOOLS)/node_modules/.installed $(TOOLS)/pydra/.installed ## Compare with a real kubelet, in a jail
	$(JAILED) pytest -q tests/e2e $(ARGS)

floor: ## Run the tests with the oldest grpcio and protobuf that we declare
	$(PYTHON) -m venv .venv-floor
	.venv-floor/bin/pip install --quiet --editable '.[node,test]' 'grpcio==1.68.0' 'protobuf==5.29.0' 'grpcio-tools==1.68.0'
	.venv-floor/bin/pytest -q -n 3 -m 'not slow'

bench: .venv/.installed kubernetes ## Measure against a real kubelet, in a jail
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(JAILED) python -m benchmarks $(ARGS)

soak: .venv/.installed kubernetes ## Run the storms for much longer
	PLUGINWATCHER_SOAK=1 $(BIN)/pytest -q --timeout 3600 tests/test_storms.py tests/test_leaks.py
	PLUGINWATCHER_SOAK=1 $(JAILED) pytest -q --timeout 3600 tests/e2e/test_crashes.py
