# Read after bindings/python/Makefile, which installs the tools.

.PHONY: lint-test-bed
lint-test-bed: $(TOOLS)
	cd ../../scripts/rocketmq.d && $(VENV)/bin/ruff check --no-cache && \
		$(VENV)/bin/ruff format --no-cache --check && \
		$(VENV)/bin/mypy --strict --cache-dir "$(CURDIR)/build/mypy-test-bed" .
	cd ../../tests/replay && $(VENV)/bin/ruff check --no-cache && $(VENV)/bin/ruff format --no-cache --check
