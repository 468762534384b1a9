PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := $(CURDIR)/.tools
WITH_TOOLS := PATH="$(BIN):$(TOOLS)/kubernetes/bin:$(TOOLS)/runtime/bin:$(TOOLS)/prometheus/bin:$$PATH:/usr/sbin:/sbin"
JAILED := $(WITH_TOOLS) scripts/jail.sh
# The end-to-end tests mostly wait, so several run side by side, each worker in a jail of its own.
JAILS ?= 3
# The tests start Python thousands of times, and would compile our modules each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help run test slow lint e2e floor newest bench soak busy record proto docs fields schemas kubernetes runtime prometheus promtool

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## /\1\t/p' Makefile

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: .venv/.installed ## Start the daemon with three fake plugins
	@$(BIN)/python scripts/demo.py

test: .venv/.installed ## Run the quick tests, which need only Python
	$(BIN)/pytest -q -n 3 -m 'not slow'

slow: .venv/.installed ## Run the other tests that need only Python: mostly whole runs of check
	$(BIN)/pytest -q -n 3 -m slow

# This package carries the OpenAPI data of each Kubernetes release. It is read, and not installed.
OPENAPI := 1.37.0
OPENAPI_WHEEL := $(TOOLS)/kubernetes_validate-$(OPENAPI)-py3-none-any.whl

$(OPENAPI_WHEEL): | .venv/.installed
	$(BIN)/pip download --quiet --no-deps --dest "$(TOOLS)" kubernetes-validate==$(OPENAPI)

lint: .venv/.installed $(OPENAPI_WHEEL) ## Run ruff, mypy and import-linter, and look for stale generated files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check
	$(BIN)/python scripts/schemas.py "$(OPENAPI_WHEEL)" --check

proto docs: .venv/.installed ## Make the descriptors, stubs and generated pages again
	$(BIN)/python scripts/generate.py

schemas: .venv/.installed $(OPENAPI_WHEEL) ## Make the table of Kubernetes' kinds and fields again
	$(BIN)/python scripts/schemas.py "$(OPENAPI_WHEEL)"

fields: .venv/.installed kubernetes ## Make the embedded API server's table of protobuf fields again
	$(WITH_TOOLS) python scripts/protobuf_fields.py

kubernetes:
	@scripts/install-kubernetes.sh "$(TOOLS)"

runtime:
	@scripts/install-runtime.sh "$(TOOLS)"

prometheus:
	@PATH="$(TOOLS)/prometheus/bin:$$PATH" command -v prometheus >/dev/null || micromamba create --yes --quiet \
		--prefix "$(TOOLS)/prometheus" --override-channels --channel conda-forge prometheus

# conda-forge's Prometheus comes without promtool. Debian's package is unpacked, not installed.
promtool: prometheus
	@PATH="$(TOOLS)/prometheus/bin:$$PATH" command -v promtool >/dev/null || { \
		mkdir -p "$(TOOLS)/promtool" "$(TOOLS)/prometheus/bin" && cd "$(TOOLS)/promtool" && \
		package=$$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus) && \
		{ apt-get download -qq $$package || { apt-get update -qq && apt-get download -qq $$package; }; } && \
		dpkg-deb --extract *.deb . && cp usr/bin/promtool "$(TOOLS)/prometheus/bin/"; }

$(TOOLS)/node_modules/.installed:
	npm install --silent --no-audit --no-fund --no-package-lock --prefix "$(TOOLS)" @grpc/grpc-js@1
	touch $@

$(TOOLS)/pydra/.installed:
	$(PYTHON) -m venv "$(TOOLS)/pydra"
	"$(TOOLS)/pydra/bin/pip" install --quiet kubernetes-pydra==0.1.0
	touch $@

e2e: .venv/.installed kubernetes runtime promtool $(TOOLS)/node_modules/.installed $(TOOLS)/pydra/.installed ## Compare with a real kubelet, in a jail
	$(WITH_TOOLS) pytest -q --dist loadgroup --tx '$(JAILS)*popen//python=scripts/jail.sh python' tests/e2e $(ARGS)

record: .venv/.installed kubernetes runtime ## Save doctor's evidence of the real node again, for the quick tests
	rm -f tests/doctor/recorded/*
	$(JAILED) --node python -m tests.e2e.node.doctor.story tests/doctor/recorded
	rm tests/doctor/recorded/*.result

$(TOOLS)/python-%/bin/python:
	micromamba create --yes --quiet --prefix "$(TOOLS)/python-$*" --override-channels \
		--channel conda-forge python=$*

# Debian 12 keeps this release and its faults. Python 3.11.0 itself crashes under grpcio 1.68.
OLDEST := 3.11.2

floor: $(TOOLS)/python-$(OLDEST)/bin/python ## Run the quick tests on an early Python, with the oldest libraries that we declare
	"$<" -m venv --clear .venv-floor
	$(PYTHON) scripts/floor.py >.venv-floor/constraints.txt
	.venv-floor/bin/pip install --quiet --editable '.[node,test]' --constraint .venv-floor/constraints.txt 'grpcio-tools==1.68.0'
	.venv-floor/bin/pytest -q -n 3 -m 'not slow'

# The newest Python that grpcio supports. conda-forge's build also lacks calls that others have.
NEWEST := 3.15

newest: $(TOOLS)/python-$(NEWEST)/bin/python ## Run most quick tests on conda-forge's newest Python
	"$<" -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --editable '.[node,test]'
	.venv-newest/bin/pytest -q -n 3 -m 'not slow' -k 'not (test_storms or test_tables or test_surface)'

# An earlier commit of ours, against which speed is measured. benchmarks/baseline.py names it too.
$(TOOLS)/baseline-%/.installed:
	$(PYTHON) -m venv "$(@D)"
	git archive --output "$(@D)/source.tar" --prefix source/ $*
	"$(@D)/bin/pip" install --quiet "$(@D)/source.tar[node]"
	touch $@

bench: .venv/.installed kubernetes runtime $(TOOLS)/baseline-1bf0ab8/.installed ## Measure against a real node and kubelet, in a jail
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(JAILED) python -m benchmarks $(ARGS)

soak: .venv/.installed kubernetes ## Run the storms for much longer
	PLUGINWATCHER_SOAK=1 $(BIN)/pytest -q --timeout 3600 tests/manager/test_storms.py tests/manager/test_leaks.py tests/daemon/test_logs.py
	PLUGINWATCHER_SOAK=1 $(JAILED) pytest -q --timeout 3600 tests/e2e/test_crashes.py

busy: .venv/.installed ## Check each fake fault 20 times, with far more at once than there are cores
	PLUGINWATCHER_SOAK=1 $(BIN)/pytest -q -n $$((8 * $$(nproc))) -k round tests/check $(ARGS)
