# Read after an SDK's Makefile, which finds or fetches its tools. Each target writes their variables to OUT.

.PHONY: csharp-tools go-tools python-tools

csharp-tools: | $(DOTNET)
	env -0 >"$(OUT)"

go-tools: tools
	env -0 >"$(OUT)"

python-tools: $(TOOLS)
	PYTHON="$(VENV)/bin/python" env -0 >"$(OUT)"
