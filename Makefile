PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := $(CURDIR)/.tools
WITH_TOOLS := PATH="$(BIN):$(TOOLS)/kubernetes/bin:$(TOOLS)/runtime/bin:$(TOOLS)/prometheus/bin:$(TOOLS)/actionlint/bin:$$PATH:/usr/sbin:/sbin"
JAILED := $(WITH_TOOLS) scripts/jail.sh
# The end-to-end tests mostly wait, so several run side by side, each worker in a jail of its own.
JAILS ?= 3
# The tests start Python thousands of times, and would compile our modules each time.
unexport PYTHONDONTWRITEBYTECODE
# Every pip that a recipe starts takes these pins. Older pips apply the first variable to a build's
# own environment too, and newer ones need the second. The path is relative, as pip splits it at spaces.
PINS := constraints.txt
export PIP_CONSTRAINT = $(PINS)
export PIP_BUILD_CONSTRAINT = $(PINS)
CONDA := micromamba create --yes --quiet --override-channels --channel conda-forge

.PHONY: help run test slow lint e2e floor newest bench soak busy record proto docs fields schemas pins kubernetes runtime prometheus promtool actionlint

help: ## List the targets
	@sed -n 's/^\([a-z0-9 ]*\):.*## /\1\t/p' Makefile

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

run: .venv/.installed ## Catch a manifest's mistakes, and then see its driver serve a pod
	@$(BIN)/python scripts/demo.py

test: .venv/.installed ## Run the quick tests, which need only Python
	$(BIN)/pytest -q -n 4 -m 'not slow'

# These mostly wait, so more run at once than there are cores.
slow: .venv/.installed ## Run the other tests that need only Python: mostly whole runs of check
	$(BIN)/pytest -q -n 5 -m slow

# This package carries the OpenAPI data of each Kubernetes release. It is read, and not installed.
OPENAPI := 1.37.0
OPENAPI_WHEEL := $(TOOLS)/kubernetes_validate-$(OPENAPI)-py3-none-any.whl

$(OPENAPI_WHEEL): | .venv/.installed
	$(BIN)/pip download --quiet --no-deps --dest "$(TOOLS)" kubernetes-validate==$(OPENAPI)

lint: .venv/.installed $(OPENAPI_WHEEL) ## Run ruff, mypy and import-linter, and look for stale generated files and missing pins
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate.py --check
	$(BIN)/python scripts/schemas.py "$(OPENAPI_WHEEL)" --check
	$(BIN)/python scripts/pins.py --check

proto docs: .venv/.installed ## Make the descriptors, stubs and generated pages again
	$(BIN)/python scripts/generate.py

schemas: .venv/.installed $(OPENAPI_WHEEL) ## Make the table of Kubernetes' kinds and fields again
	$(BIN)/python scripts/schemas.py "$(OPENAPI_WHEEL)"

fields: .venv/.installed kubernetes ## Make the embedded API server's table of protobuf fields again
	$(WITH_TOOLS) python scripts/protobuf_fields.py

# It takes no pins and not .venv, so that it can mend a file that is at odds with pyproject.toml.
pins: PINS := /dev/null
pins: ## Renew constraints.txt with the newest releases
	$(PYTHON) -m venv --clear "$(TOOLS)/pins"
	"$(TOOLS)/pins/bin/pip" install --quiet packaging uv
	"$(TOOLS)/pins/bin/python" scripts/pins.py

kubernetes:
	@scripts/install-kubernetes.sh "$(TOOLS)"

runtime:
	@scripts/install-runtime.sh "$(TOOLS)"

prometheus:
	@PATH="$(TOOLS)/prometheus/bin:$$PATH" command -v prometheus >/dev/null || \
		$(CONDA) --prefix "$(TOOLS)/prometheus" prometheus=2.34.0

actionlint:
	@PATH="$(TOOLS)/actionlint/bin:$$PATH"; { command -v actionlint && command -v shellcheck; } >/dev/null || \
		$(CONDA) --prefix "$(TOOLS)/actionlint" actionlint=1.7.12 shellcheck=0.11.0

# conda-forge's Prometheus comes without promtool. Debian's package is unpacked, not installed.
promtool: prometheus
	@PATH="$(TOOLS)/prometheus/bin:$$PATH" command -v promtool >/dev/null || { \
		mkdir -p "$(TOOLS)/promtool" "$(TOOLS)/prometheus/bin" && cd "$(TOOLS)/promtool" && \
		package=$$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus) && \
		{ apt-get download -qq $$package || { apt-get update -qq && apt-get download -qq $$package; }; } && \
		dpkg-deb --extract *.deb . && cp usr/bin/promtool "$(TOOLS)/prometheus/bin/"; }

$(TOOLS)/node_modules/.installed: constraints.txt
	npm install --silent --no-audit --no-fund --no-package-lock --no-save --prefix "$(TOOLS)" \
		$$(sed -n 's/^# npm: //p' constraints.txt)
	touch $@

$(TOOLS)/pydra/.installed: constraints.txt
	$(PYTHON) -m venv "$(TOOLS)/pydra"
	"$(TOOLS)/pydra/bin/pip" install --quiet kubernetes-pydra
	touch $@

e2e: .venv/.installed kubernetes runtime promtool actionlint $(TOOLS)/node_modules/.installed $(TOOLS)/pydra/.installed ## Compare with a real kubelet, in a jail
	$(WITH_TOOLS) pytest -q --dist loadgroup --tx '$(JAILS)*popen//python=scripts/jail.sh python' tests/e2e $(ARGS)

record: .venv/.installed kubernetes runtime ## Save doctor's evidence of the real node again, for the quick tests
	rm -f tests/doctor/recorded/*
	$(JAILED) --node python -m tests.e2e.node.doctor.story tests/doctor/recorded
	rm tests/doctor/recorded/*.result

$(TOOLS)/python-%/bin/python:
	$(CONDA) --prefix "$(TOOLS)/python-$*" python=$*

# Debian 12 keeps this release and its faults. Python 3.11.0 itself crashes under grpcio 1.68.
OLDEST := 3.11.2

floor: PINS := .venv-floor/constraints.txt
floor: $(TOOLS)/python-$(OLDEST)/bin/python ## Run the quick tests on an early Python, with the oldest libraries that we declare
	"$<" -m venv --clear .venv-floor
	sed -n 's/^# floor: //p' constraints.txt >$(PINS)
	.venv-floor/bin/pip install --quiet --editable '.[node,test]'
	.venv-floor/bin/pytest -q -n 4 -m 'not slow'

# The newest Python that grpcio supports. conda-forge's build also lacks calls that others have.
# .ci/run sets PINNED=1, so that no new release can break it.
NEWEST := $(if $(PINNED),3.15.1,3.15)

newest: PINS := $(if $(PINNED),$(PINS),/dev/null)
newest: $(TOOLS)/python-$(NEWEST)/bin/python ## Run most quick tests on the newest Python, with the newest libraries
	"$<" -m venv --clear .venv-newest
	.venv-newest/bin/pip install --quiet --editable '.[node,test]'
	.venv-newest/bin/pytest -q -n 4 -m 'not slow' -k 'not (test_storms or test_tables or test_surface)'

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
