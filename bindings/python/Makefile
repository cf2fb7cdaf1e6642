# The Python SDK. The root Makefile calls these targets.

PYTHON ?= python3
HEADER ?= ../../include/rmqcore.h
REFERENCE ?= ../../docs/configuration.md
DIST ?= ../../dist
DOCS ?= ../../target/docs
NATIVE ?= ../../target/native
PLATFORMS ?= linux-x86_64-gnu
RMQCORE_PREFIX ?= ../../target/stage
RMQCORE_CACHE ?= ../../.cache
RMQCORE_LIBRARY ?= $(RMQCORE_PREFIX)/lib/librmqcore.so.1

override RMQCORE_PREFIX := $(abspath $(RMQCORE_PREFIX))
override RMQCORE_LIBRARY := $(abspath $(RMQCORE_LIBRARY))
override RMQCORE_CACHE := $(abspath $(RMQCORE_CACHE))
export RMQCORE_PREFIX RMQCORE_LIBRARY RMQCORE_CACHE

# Named after the interpreter and the pins, so that a change to either makes a new one.
VENV := $(RMQCORE_CACHE)/python/$(firstword $(shell ($(PYTHON) -V; cat requirements-dev.txt) | cksum))
TOOLS := $(VENV)/installed
RELEASE_TOOLS := $(VENV)/installed-$(firstword $(shell cksum requirements-release.txt))
RUN := PYTHONPATH="$(CURDIR)/src" $(VENV)/bin/python
# This has the tools, so it lints all of the repository's Python.
LINTED := . ../../tests ../../packaging ../csharp/generate.py

.PHONY: generate lint test test-rocketmq test-cluster test-full test-versions test-from-source \
	test-platforms package docs run-fleet-client run-replay-client run-trace-peer

$(TOOLS):
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' || \
		{ echo "install Python 3.10 or later with venv (Debian: python3-venv)" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	touch $@

$(RELEASE_TOOLS): $(TOOLS)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r requirements-release.txt
	touch $@

generate:
	$(PYTHON) tools/generate_abi.py $(HEADER) src/rmqcore/_abi.py
	$(PYTHON) tools/generate_options.py $(REFERENCE) src/rmqcore/_options.py

lint: $(TOOLS)
	$(RUN) tools/generate_abi.py --check $(HEADER) src/rmqcore/_abi.py
	$(RUN) tools/generate_options.py --check $(REFERENCE) src/rmqcore/_options.py
	$(VENV)/bin/ruff check --config pyproject.toml $(LINTED)
	$(VENV)/bin/ruff format --config pyproject.toml --check $(LINTED)
	$(VENV)/bin/mypy
	for system in win32 darwin; do $(VENV)/bin/mypy --platform $$system --cache-dir build/mypy-$$system src || exit; done

test: $(TOOLS)
	$(RUN) -m pytest -n 3 tests examples --ignore tests/rocketmq --ignore tests/cluster --ignore tests/full $(PYTEST_ARGS)
	$(RUN) ../../tests/conformance/run.py --language python -- $(VENV)/bin/python "$(CURDIR)/tests/conformance_runner.py"

test-rocketmq: $(TOOLS)
	$(RUN) -m pytest -n 6 --dist worksteal tests/rocketmq $(PYTEST_ARGS)

test-cluster: $(TOOLS)
	$(RUN) -m pytest -n 6 --dist worksteal tests/cluster $(PYTEST_ARGS)

# The root's test-platforms installs from a git URL.
test-full: $(TOOLS) test-versions
	$(MAKE) test-from-source PYTEST_ARGS="-k 'not git'"
	$(RUN) -m pytest --timeout 3600 tests/full --ignore tests/full/test_from_source.py $(PYTEST_ARGS)

# The oldest and the newest Python that we support.
test-versions:
	for version in 3.10 3.14; do \
		python=$$(tests/platforms/fetch-python $$version linux-64)/bin/python && \
		$(MAKE) test PYTHON="$$python" || exit; done

# It tests the packaging, so the three builds of the core need no optimisation.
test-from-source: $(TOOLS)
	CARGO_PROFILE_RELEASE_OPT_LEVEL=0 $(RUN) -m pytest --timeout 3600 \
		tests/full/test_from_source.py $(PYTEST_ARGS)

test-platforms: $(RELEASE_TOOLS)
	tests/platforms/run $(VENV)/bin "$(abspath $(DIST))" $(PLATFORMS)

package: $(TOOLS)
	tools/package $(VENV)/bin/hatchling "$(abspath $(NATIVE))" "$(abspath $(DIST))" $(PLATFORMS)

docs: $(RELEASE_TOOLS)
	$(RUN) tools/generate_docs.py "$(DOCS)/python"

run-fleet-client: $(TOOLS)
	$(RUN) tests/fleet_client.py

run-replay-client: $(TOOLS)
	@$(RUN) tests/replay_client.py

run-trace-peer: $(TOOLS)
	@$(RUN) tests/trace_peer.py
