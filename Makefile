# The targets for people are demo, demo-console, test, test-full, fuzz, bench, install, packages,
# packages-all, docs, generate and baseline. Each SDK has its share of them in bindings/<name>/Makefile.

PREFIX ?= /usr/local
SDKS ?= cpp csharp go python

export CARGO_TARGET_DIR ?= $(CURDIR)/target
export RMQCORE_CACHE ?= $(CURDIR)/.cache
# A debug build, installed where the tests and the SDKs find it.
export RMQCORE_PREFIX := $(CARGO_TARGET_DIR)/stage

DIST ?= dist
NATIVE := $(CARGO_TARGET_DIR)/native
ALL_PLATFORMS := linux-x86_64-gnu linux-x86_64-musl linux-aarch64-gnu linux-aarch64-musl \
	windows-x86_64 macos-x86_64 macos-aarch64
CPU := $(subst arm64,aarch64,$(shell uname -m))
# Linux's static rmqctl comes from the musl build.
HOST_Linux := linux-$(CPU)-gnu linux-$(CPU)-musl
HOST_Darwin := macos-$(CPU)
PLATFORMS ?= $(or $(HOST_$(shell uname)),windows-x86_64)
PACKAGES = NATIVE="$(NATIVE)" PLATFORMS="$(PLATFORMS)" DIST="$(abspath $(DIST))"

# Installs a plain cargo build, for tests and benchmarks: $(call stage,BUILD_FOLDER,PREFIX,PROGRAMS)
define stage
rm -rf "$(1)/linked" && mkdir -p "$(1)/linked/lib" "$(1)/linked/bin"
ln -s "$(1)/librmqcore.so" "$(1)/linked/lib/librmqcore.so.1"
ln -s "$(1)/librmqcore.a" "$(1)/linked/lib"
ln -s $(foreach program,rmqctl $(3),"$(1)/$(program)") "$(1)/linked/bin"
DESTDIR= bindings/cpp/install.sh "$(1)/linked" "$(2)"
endef

each-sdk = set -e; for sdk in $(SDKS); do $(MAKE) -C bindings/$$sdk $(1); done

RELEASE := $(CARGO_TARGET_DIR)/release
# These need a server, so plain `cargo test` leaves them out.
SERVER_TESTS := --test rocketmq --test abi_rocketmq --test gateway_rocketmq --test gateway_etcd \
	--test faults_rocketmq --test cluster --test operations
DEBUG_CLIENTS := --prefix "$(RMQCORE_PREFIX)" --tools "$(CARGO_TARGET_DIR)/debug/examples/bench_clients"
CARGO_TEST := cargo test --frozen

.PHONY: demo demo-console install generate stage tools tools-full lint test test-full test-core \
	test-etcd test-sdks test-rocketmq on-local-server on-cluster-server on-any-cluster \
	on-plain-cluster on-secured-cluster test-install
.PHONY: bench bench-build bench-counting bench-growth bench-cargo test-bench baseline fuzz test-docs
.PHONY: packages packages-all native pack docs test-platforms
.NOTPARALLEL:

demo: stage
	@scripts/demo

demo-console: stage
	@scripts/demo console

# install.sh takes DESTDIR and RPATH from the environment, where make puts them.
install:
	packaging/build-native "$(NATIVE)/host"
	bindings/cpp/install.sh "$(NATIVE)/host" "$(abspath $(PREFIX))"

packages: native pack

packages-all:
	$(MAKE) packages PLATFORMS="$(ALL_PLATFORMS)"

native:
	set -e; for platform in $(PLATFORMS); do packaging/build-native "$(NATIVE)/$$platform" $$platform; done

# The workflows call this alone, with what each platform's runner has built.
pack:
	packaging/licenses.py >"$(NATIVE)/THIRD-PARTY-LICENSES.txt"
	$(call each-sdk,package $(PACKAGES))
	cp LICENSE "$(NATIVE)/THIRD-PARTY-LICENSES.txt" "$(DIST)"
	cd "$(DIST)" && find * -type f ! -name SHA256SUMS | sort | xargs shasum -a 256 >SHA256SUMS

docs: stage
	cargo doc --locked --no-deps --lib
	mkdir -p "$(CARGO_TARGET_DIR)/reference"
	ln -sfn ../doc "$(CARGO_TARGET_DIR)/reference/rust"
	$(call each-sdk,docs DOCS="$(CARGO_TARGET_DIR)/reference")

generate:
	RMQCORE_REGENERATE=1 cargo test --locked --lib --test abi -- reference header
	cargo update --workspace --manifest-path fuzz/Cargo.toml
	$(call each-sdk,generate)

baseline:
	RMQCORE_RECORD_BASELINE=1 cargo test --locked --test abi --test structure -- everything_released

fuzz:
	scripts/fuzz $(FUZZ_TARGETS)

# With the tests' features, which `--examples` turns on, the tests reuse this build.
stage:
	cargo build --locked --lib --bins --examples
	$(call stage,$(CARGO_TARGET_DIR)/debug,$(RMQCORE_PREFIX),examples/fleet examples/replay_client)

test: tools lint test-core test-spring test-etcd test-sdks test-console test-bench test-rocketmq test-docs

# The platforms' builds take longest, so they come last.
test-full: tools-full test test-release bench-counting bench-growth bench-cargo test-sdks-full \
	test-faults test-operations test-platforms

tools:
	@scripts/check-tools $(SDKS)

tools-full:
	@scripts/check-tools --full $(SDKS)

lint: stage
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo update --workspace --locked --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked $(SERVER_TESTS) --test spring -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	$(call each-sdk,lint)
	$(if $(filter python,$(SDKS)),$(MAKE) -C bindings/python -f Makefile \
		-f ../../scripts/rocketmq.d/lint.mk lint-test-bed)
	$(MAKE) -C benches/clients lint SDKS="$(SDKS)"

test-core: stage
	cargo test --locked
	$(CC) -std=c99 -pedantic -Wall -Wextra -Werror -Iinclude tests/conformance/runner.c \
		-L"$(RMQCORE_PREFIX)/lib" -Wl,-rpath,"$(RMQCORE_PREFIX)/lib" -lrmqcore \
		-o "$(CARGO_TARGET_DIR)/conformance-runner"
	tests/conformance/run.py --language c -- "$(CARGO_TARGET_DIR)/conformance-runner"
	scripts/demo

# It needs Java, so plain `cargo test` leaves it out.
.PHONY: test-spring
test-spring:
	cargo test --locked --test spring -- --nocapture

.PHONY: test-console
test-console: stage
	tests/console/run

test-etcd: stage
	cargo test --locked --test gateway_etcd

test-sdks: stage
	$(call each-sdk,test)
	$(if $(filter python,$(SDKS)),tests/tracing/run.py $(SDKS))

.PHONY: test-sdks-full
test-sdks-full: stage
	$(call each-sdk,test-full)

# The servers run where there is no network, so everything is fetched and built first.
test-rocketmq: stage
	cargo test --locked --no-run $(SERVER_TESTS)
	tests/gateway_rocketmq/peers/fetch-python
	$(MAKE) -C benches/clients c $(SDKS)
	scripts/rocketmq run --mode local --tls --metrics 127.0.0.1:4317 -- $(MAKE) on-local-server
	scripts/rocketmq run --acl -- $(MAKE) on-cluster-server
	scripts/rocketmq run --acl --tls -- $(MAKE) on-secured-cluster
	scripts/rocketmq run -- $(MAKE) on-plain-cluster
	scripts/rocketmq run --old-broker -- $(CARGO_TEST) --test cluster -- --test-threads=40 steady::

on-local-server:
	$(CARGO_TEST) --test rocketmq -- --test-threads=40 any:: local::
	$(CARGO_TEST) --test abi_rocketmq -- --test-threads=4 local::
	$(CARGO_TEST) --test gateway_rocketmq
	$(call each-sdk,test-rocketmq)
	tests/fleet/run.py $(SDKS)
	$(CARGO_TEST) --test rocketmq -- --test-threads=1 --nocapture restart::

on-any-cluster:
	$(CARGO_TEST) --test cluster -- --test-threads=40 consumers:: $(ALSO)
	tests/replay/run.py $(SDKS)
	$(CARGO_TEST) --test cluster -- --test-threads=1 --nocapture restarts::

on-plain-cluster:
	$(CARGO_TEST) --test cluster -- --test-threads=1 --nocapture governing::
	tests/fleet/traffic.py --only "c $(SDKS)" $(DEBUG_CLIENTS)
	$(MAKE) on-any-cluster ALSO="behaviour:: official_on_mock::"

on-secured-cluster:
	$(call each-sdk,test-cluster)
	$(MAKE) on-any-cluster

on-cluster-server:
	$(CARGO_TEST) --test rocketmq -- --test-threads=40 any:: acl::
	$(CARGO_TEST) --test abi_rocketmq -- acl::
	$(CARGO_TEST) --test gateway_rocketmq

test-docs: stage
	scripts/rocketmq fetch
	scripts/private-network tests/docs/run.py

# docs/guarantees.md describes the run.
.PHONY: test-faults
test-faults: export FAULTS_MESSAGES ?= 100000
test-faults:
	cargo test --locked --no-run --test faults_rocketmq --test cluster
	scripts/rocketmq run -- $(CARGO_TEST) --test faults_rocketmq -- --nocapture
	scripts/rocketmq run -- $(CARGO_TEST) --test cluster -- --test-threads=1 --nocapture java:: outages::
	RMQ_SERVER_JAVA_OPTS="-Xmx1g -XX:TieredStopAtLevel=1 -agentlib:jdwp=transport=dt_socket,server=y,suspend=n,quiet=y,address=127.0.0.1:0" \
		scripts/rocketmq run -- $(CARGO_TEST) --test cluster -- slow_acks::

# It needs nginx and HAProxy. The rolling restarts run apart, since a busy machine fails Java's sends.
.PHONY: test-operations
test-operations:
	cargo test --locked --no-run --test operations
	tests/gateway_rocketmq/peers/fetch-python
	scripts/rocketmq run -- $(CARGO_TEST) --test operations -- --test-threads=1 --nocapture rolling
	scripts/rocketmq run -- $(CARGO_TEST) --test operations -- --test-threads=3 --nocapture --skip rolling

.PHONY: test-release
test-release: stage
	tests/release/run.py c rust config gateway $(SDKS)

# docs/platforms.md says what it needs.
test-platforms: PLATFORMS = $(ALL_PLATFORMS)
test-platforms: stage native pack test-install
	cd "$(DIST)" && shasum -a 256 --check --quiet SHA256SUMS
	$(call each-sdk,test-platforms $(PACKAGES))
	$(MAKE) -C bindings/python test-from-source PYTEST_ARGS="-k git"

test-install:
	tests/install/run

BENCH_PREFIX := $(CARGO_TARGET_DIR)/bench
RUN_BENCH := benches/clients/run.py \
	--only "floor-32 rust c $(SDKS) official-java official-python rmqctl gateway"

bench-build:
	cargo build --release --locked --lib --bins --example bench_clients
	$(call stage,$(RELEASE),$(BENCH_PREFIX),examples/bench_clients)

# BENCH_ARGS takes the filters in benches/clients/README.md.
bench: bench-build
	$(RUN_BENCH) --prefix "$(BENCH_PREFIX)" $(BENCH_ARGS)

bench-counting: bench-build
	benches/clients/counting.py --prefix "$(BENCH_PREFIX)"

bench-growth: bench-build
	benches/clients/growth.py --prefix "$(BENCH_PREFIX)" --only c

bench-cargo:
	cargo bench --locked --no-fail-fast --bench '*'

test-bench: stage
	$(RUN_BENCH) --quick $(DEBUG_CLIENTS)
