RMQCORE_PREFIX ?= ../../target/stage
RMQCORE_CACHE ?= ../../.cache
NATIVE ?= ../../target/native
DIST ?= ../../dist
DOCS ?= ../../target/docs

DOTNET_VERSION := 8.0.408
ASPNETCORE_VERSION := 8.0.15
CACHE := $(abspath $(RMQCORE_CACHE))
CACHED_DOTNET := $(CACHE)/dotnet/lib/dotnet/dotnet
CACHED_ASPNETCORE := $(dir $(CACHED_DOTNET))shared/Microsoft.AspNetCore.App/$(ASPNETCORE_VERSION)
INSTALLED_DOTNET := $(shell dotnet --list-sdks 2>/dev/null | grep -q '^8\.' \
	&& dotnet --list-runtimes | grep -q '^Microsoft.AspNetCore.App 8\.' && command -v dotnet)
export DOTNET := $(or $(INSTALLED_DOTNET),$(CACHED_DOTNET))
HEADER := ../../include/rmqcore.h

# dotnet must not dial out, write to the home folder or leave servers running.
export DOTNET_CLI_TELEMETRY_OPTOUT := 1
export DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE := true
export DOTNET_SKIP_FIRST_TIME_EXPERIENCE := 1
export DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK := 1
export DOTNET_GENERATE_ASPNET_CERTIFICATE := false
export DOTNET_ADD_GLOBAL_TOOLS_TO_PATH := false
export DOTNET_NOLOGO := 1
export DOTNET_CLI_HOME := $(CACHE)/dotnet-home
export DOTNET_CLI_USE_MSBUILD_SERVER := 0
export MSBUILDDISABLENODEREUSE := 1
export UseSharedCompilation := false
export NuGetAudit := false
export NUGET_CERT_REVOCATION_MODE := offline
# So that neither ICU nor LTTng has to be installed.
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT := 1
export DOTNET_LTTNG := 0

SOURCES := $(shell find src hosting tests examples -type f) $(wildcard *.props) .editorconfig ../../Cargo.toml
BUILT := artifacts/built
PREFIX := $(abspath $(RMQCORE_PREFIX))
HOST := linux-$(shell uname -m)-gnu
RUN := env RMQCORE_PREFIX=$(PREFIX) LD_LIBRARY_PATH=$(PREFIX)/lib $(DOTNET)
TESTS := $(RUN) $(CURDIR)/artifacts/bin/Tests/release/Tests.dll

.PHONY: build generate format lint test test-rocketmq test-cluster test-full package test-platforms docs \
	run-fleet-client run-replay-client run-trace-peer
.NOTPARALLEL:

build: $(BUILT)

generate:
	python3 generate.py $(HEADER)

format: | $(DOTNET)
	$(DOTNET) format whitespace --folder --exclude artifacts

# The build runs the analyzers and the style rules, with warnings as errors.
lint: $(BUILT)
	python3 generate.py --check $(HEADER)
	$(DOTNET) format whitespace --folder --exclude artifacts --verify-no-changes

# ONLY=text runs the tests whose names contain it.
test: $(BUILT) artifacts/feed
	python3 ../../tests/conformance/run.py --language csharp -- $(TESTS) conformance
	$(TESTS) Offline $(ONLY)
	$(RUN) artifacts/bin/Worker.Tests/release/Worker.Tests.dll

test-rocketmq: $(BUILT) artifacts/feed
	$(TESTS) RocketMq $(ONLY)

# Needs a cluster-mode server: scripts/rocketmq run --acl --tls -- make test-cluster
test-cluster: $(BUILT)
	$(TESTS) Cluster $(ONLY)

test-full: $(BUILT)
	$(TESTS) Slow $(ONLY)

package: | $(DOTNET)
	$(DOTNET) build hosting -c Release -v quiet -m:1
	./pack.sh "$(DIST)" "$(NATIVE)" $(PLATFORMS)

test-platforms: | $(DOTNET)
	RMQCORE_CACHE="$(CACHE)" tests/platforms.sh "$(abspath $(DIST))" $(PLATFORMS)

docs:
	@command -v doxygen >/dev/null || { echo 'Install doxygen.' >&2; exit 1; }
	rm -rf "$(DOCS)/csharp" && mkdir -p "$(DOCS)"
	DOCS="$(DOCS)" doxygen doxygen/Doxyfile

run-fleet-client: $(BUILT)
	$(TESTS) scenario fleet-client ""

run-replay-client: $(BUILT)
	@$(TESTS) scenario replay-client ""

run-trace-peer: $(BUILT)
	@$(TESTS) scenario trace-peer ""

# The tests' project refers to the others, so this builds them all.
$(BUILT): $(SOURCES) | $(DOTNET)
	$(DOTNET) build tests -c Release -v quiet -m:1
	touch $@

artifacts/feed: $(BUILT) $(PREFIX)/lib/librmqcore.so.1
	rm -rf $@ artifacts/native && mkdir artifacts/native
	ln -s "$(PREFIX)" artifacts/native/$(HOST)
	./pack.sh $@ artifacts/native $(HOST)

# The hosting package runs on ASP.NET Core's runtime, which conda-forge keeps apart from the SDK.
$(CACHED_DOTNET): | $(CACHED_ASPNETCORE) ;

$(CACHED_ASPNETCORE):
	@command -v micromamba >/dev/null || { \
		echo "Install the .NET 8 SDK and ASP.NET Core runtime, or micromamba to have them fetched from conda-forge." >&2; exit 1; }
	micromamba $(if $(wildcard $(CACHED_DOTNET)),install,create) -y -q -p "$(CACHE)/dotnet" -c conda-forge \
		dotnet-sdk=$(DOTNET_VERSION) dotnet-aspnetcore=$(ASPNETCORE_VERSION)
