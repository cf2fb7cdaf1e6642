# The root Makefile calls these targets. They need Go, and most need a C compiler and pkg-config.

export RMQCORE_PREFIX := $(abspath $(or $(RMQCORE_PREFIX),../../target/stage))
export RMQCORE_CACHE := $(abspath $(or $(RMQCORE_CACHE),../../.cache))
export PKG_CONFIG_PATH := $(RMQCORE_PREFIX)/lib/pkgconfig
export GOMODCACHE := $(RMQCORE_CACHE)/go-modules
export GOFLAGS := -buildvcs=false -modcacherw
export CGO_ENABLED := 1
# Go's build cache does not notice a change in what pkg-config says, but does notice this.
export CGO_CPPFLAGS := -I$(RMQCORE_PREFIX)/include

GENERATED := rmqcore.h constants.go LICENSE rmqotel/LICENSE
OTEL := rmqotel
CHECKED := GOEXPERIMENT=cgocheck2 go test -race -vet=off -count=1 -timeout=5m -parallel=16

.PHONY: tools generate lint programs test test-rocketmq test-cluster test-full run-fleet-client run-replay-client run-trace-peer
.PHONY: package test-platforms docs

tools:
	@command -v go >/dev/null || { echo "install Go 1.24 or later: https://go.dev/dl" >&2; exit 1; }
	@command -v pkg-config >/dev/null || { echo "install pkg-config" >&2; exit 1; }
	@pkg-config --exists rmqcore || { echo "no library in $(RMQCORE_PREFIX): run 'make stage' in the repository" >&2; exit 1; }

generate:
	go generate .

lint: tools
	@mkdir -p build/generated/$(OTEL)
	go run ./internal/generate ../.. build/generated
	@for file in $(GENERATED); do \
		cmp -s $$file build/generated/$$file || { echo "bindings/go/$$file is stale: run 'make generate'" >&2; exit 1; }; \
	done
	@rm -r build/generated
	@unformatted=$$(gofmt -s -l .) && test -z "$$unformatted" || { echo "run 'gofmt -s -w' on: $$unformatted" >&2; exit 1; }
	go vet ./... ./tests/packaging/testdata ./tests/platforms/testdata
	cd $(OTEL) && go vet ./...

programs: tools
	go build -o build/ ./examples/... ./internal/conformance ./internal/fleetclient ./internal/replayclient
	cd $(OTEL) && go build -o ../build/ ./internal/tracepeer

test: programs
	$(CHECKED) . ./rmqtest ./examples/worker
	cd $(OTEL) && go test -vet=off -count=1 -timeout=5m -parallel=16 .
	../../tests/conformance/run.py --language go -- $(CURDIR)/build/conformance
	go test -vet=off -count=1 ./tests/api ./tests/guest ./tests/packaging ./internal/pack
	$(CHECKED) -run '^$$' ./tests/rocketmq ./tests/cluster

test-rocketmq: programs
	$(CHECKED) ./tests/rocketmq

test-cluster: programs
	$(CHECKED) ./tests/cluster

test-full: tools
	go test -vet=off -count=1 ./tests/soak

package:
	rm -rf "$(DIST)/goproxy"
	go run ./internal/pack "$(NATIVE)" "$(DIST)/goproxy" $(PLATFORMS)

test-platforms:
	tests/platforms/run "$(DIST)" $(PLATFORMS)

docs:
	mkdir -p "$(DOCS)/go"
	go doc -all . >"$(DOCS)/go/rmqcore.txt"
	go doc -all ./rmqtest >"$(DOCS)/go/rmqtest.txt"
	go doc -C $(OTEL) -all . >"$(DOCS)/go/rmqotel.txt"

run-fleet-client:
	build/fleetclient

run-replay-client:
	@build/replayclient

run-trace-peer:
	@build/tracepeer
