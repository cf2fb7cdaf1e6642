# Builds and lints the benchmark's client programs. The driver asks for those that it needs.

ROOT := $(abspath ../..)
RMQCORE_PREFIX ?= $(ROOT)/target/stage
RMQCORE_CACHE ?= $(ROOT)/.cache
SDKS ?= cpp csharp go python

export RMQCORE_PREFIX RMQCORE_CACHE
export BENCH := $(CURDIR)

WARNINGS := -Wall -Wextra -Werror -pedantic -Wshadow -Wconversion
# No run-time path is set: the driver chooses the library with LD_LIBRARY_PATH.
LINK := -L"$(RMQCORE_PREFIX)/lib" -lrmqcore
GO := cd go && PKG_CONFIG_PATH="$(BENCH)/build" CGO_ENABLED=1 GOFLAGS=-buildvcs=false \
	CGO_CPPFLAGS="-I$(RMQCORE_PREFIX)/include" go
JAVAC := javac --release 17 -proc:none -Xlint:all,-path,-classfile -Werror -d build
CPP_HEADERS := $(shell find $(ROOT)/bindings/cpp/include -type f)
CSHARP_SOURCES := $(wildcard csharp/*.*) $(shell find $(ROOT)/bindings/csharp/src -type f)

# $(call with-tools-of,SDK,TARGET)
with-tools-of = $(MAKE) -C $(ROOT)/bindings/$(1) -f Makefile -f "$(BENCH)/sdk-tools.mk" $(2)

.PHONY: c cpp go csharp python official-java official-python lint lint-cpp lint-csharp lint-go \
	lint-python always

c: build/c
cpp: build/cpp
csharp: build/csharp
python: build/python/pyvenv.cfg
official-java: build/Official.class build/Classic.class

build/rmqcore.h: always
	@cmp -s "$(RMQCORE_PREFIX)/include/rmqcore.h" $@ || install -D -m 644 "$(RMQCORE_PREFIX)/include/rmqcore.h" $@

build/rmqcore.pc: build/rmqcore.h always
	@sed -e 's|@PREFIX@|$(RMQCORE_PREFIX)|' -e 's|@VERSION@|0|' -e 's|@RPATH@||' $(ROOT)/rmqcore.pc.in >$@

build/c: c/client.c build/rmqcore.h
	$(CC) -std=c11 -O2 -g $(WARNINGS) -Ibuild $< $(LINK) -o $@

build/cpp: cpp/client.cpp build/rmqcore.h $(CPP_HEADERS)
	$(CXX) -std=c++17 -O2 -g1 -pthread $(WARNINGS) -Ibuild -I$(ROOT)/bindings/cpp/include $< $(LINK) -o $@

go: build/rmqcore.pc
	$(GO) build -o ../build/go .

build/csharp: $(CSHARP_SOURCES)
	@mkdir -p build
	$(call with-tools-of,csharp,bench-build-csharp)
	touch $@

# An empty environment, so that no other package adds to the start-up time.
build/python/pyvenv.cfg:
	python3 -m venv --without-pip build/python

official-python:
	$(ROOT)/tests/gateway_rocketmq/peers/fetch-python

build/Official.class: java/Official.java
	@mkdir -p build
	$(ROOT)/scripts/rocketmq fetch
	cp "$(RMQCORE_CACHE)"/rocketmq/jars-5.5.1-*/client/rocketmq-client-java-5.2.2.jar build/official.jar
	$(JAVAC) -cp build/official.jar $<

# The classic client is among the server's jars.
build/Classic.class: java/Classic.java
	@mkdir -p build
	$(ROOT)/scripts/rocketmq fetch
	ln -sfn "$(abspath $(RMQCORE_CACHE))/rocketmq/jars-5.5.1-5.2.2/server" build/classic
	$(JAVAC) -cp 'build/classic/*' $<

# The compilers lint C and Java, and cargo lints the Rust.
lint: c official-java $(addprefix lint-,$(SDKS))

lint-cpp: cpp
	$(call with-tools-of,cpp,bench-lint-cpp)

lint-csharp: csharp
	$(call with-tools-of,csharp,bench-lint-csharp)

lint-go: build/rmqcore.pc
	@test -z "$$(gofmt -s -l go)" || { echo "run 'gofmt -s -w benches/clients/go'" >&2; exit 1; }
	$(GO) vet .

lint-python:
	$(call with-tools-of,python,bench-lint-python)
