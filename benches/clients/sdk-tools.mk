# Read after an SDK's own Makefile and in its folder, to use the tools that it pins and fetches.

.PHONY: bench-build-csharp bench-lint-csharp bench-lint-cpp bench-lint-python

bench-build-csharp: | $(DOTNET)
	$(DOTNET) build "$(BENCH)/csharp" -c Release -v quiet -m:1
	ln -sf $(DOTNET) "$(BENCH)/build/dotnet"

bench-lint-csharp: | $(DOTNET)
	$(DOTNET) format whitespace "$(BENCH)/csharp" --folder --exclude "$(BENCH)/csharp/artifacts" --verify-no-changes

bench-lint-cpp: $(CLANG_FORMAT)
	"$(CLANG_FORMAT)" --style=file:.clang-format --dry-run --Werror "$(BENCH)/cpp/client.cpp"

bench-lint-python: $(TOOLS)
	cd "$(BENCH)" && $(VENV)/bin/ruff check && $(VENV)/bin/ruff format --check && $(VENV)/bin/mypy
