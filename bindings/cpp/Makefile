# The C++ SDK. The root Makefile stages the library, then calls these targets.

RMQCORE_PREFIX ?= ../../target/stage
RMQCORE_CACHE ?= ../../.cache
NATIVE ?= ../../target/native
DIST ?= ../../dist
DOCS ?= ../../target/docs

STAGE := $(abspath $(RMQCORE_PREFIX))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../../Cargo.toml)
HEADERS := $(wildcard include/rmqcore/*.hpp include/rmqcore/detail/*.hpp)
SOURCES := $(HEADERS) $(wildcard examples/*.cpp tests/*.cpp tests/*.hpp)

CLANG_FORMAT_VERSION := 19.1.7
CLANG_FORMAT_HOME := $(abspath $(RMQCORE_CACHE))/clang-format-$(CLANG_FORMAT_VERSION)
CLANG_FORMAT := $(CLANG_FORMAT_HOME)/bin/clang-format

WARNINGS := -Wall -Wextra -Werror -pedantic -Wshadow -Wconversion
SANITIZERS ?= -fsanitize=address,undefined -fno-sanitize-recover=all
COMPILE = $(CXX) -std=c++17 -O0 -pthread $(WARNINGS) -Iinclude -I"$(STAGE)/include"
LINK = -L"$(STAGE)/lib" -Wl,-rpath,"$(STAGE)/lib" -lrmqcore
GENERATE = ./generate.sh ../../include/rmqcore.h $(VERSION)

export RMQCTL := $(STAGE)/bin/rmqctl

.PHONY: generate format lint programs test test-rocketmq test-cluster test-full \
	package-test package test-platforms docs run-fleet-client run-replay-client

generate:
	$(GENERATE) >include/rmqcore/constants.hpp

$(CLANG_FORMAT):
	python3 -m venv "$(CLANG_FORMAT_HOME)"
	"$(CLANG_FORMAT_HOME)/bin/pip" install --quiet clang-format==$(CLANG_FORMAT_VERSION)

format: $(CLANG_FORMAT)
	"$(CLANG_FORMAT)" -i $(filter-out %/constants.hpp,$(SOURCES))

# Users choose their own standard and warnings, so the headers must also pass stricter ones.
# tests/public_api.cpp is the record of the API, and only needs to compile.
lint: $(CLANG_FORMAT)
	$(GENERATE) | diff include/rmqcore/constants.hpp - || { echo 'run `make generate`'; exit 1; }
	"$(CLANG_FORMAT)" --dry-run --Werror $(filter-out %/constants.hpp,$(SOURCES))
	$(CXX) -std=c++20 $(WARNINGS) -Wsign-conversion -Wnon-virtual-dtor -Iinclude -I../../include \
		-fsyntax-only tests/public_api.cpp
	tests/docs.sh

build/%.o: tests/%.cpp $(HEADERS) $(wildcard tests/*.hpp) $(STAGE)/include/rmqcore.h
	@mkdir -p build
	$(COMPILE) $(SANITIZERS) -g1 -c $< -o $@

# Linking several units also shows that every definition in the headers is inline.
build/tests: build/local.o build/rocketmq.o build/cluster.o
	$(COMPILE) $(SANITIZERS) $^ $(LINK) -o $@

build/conformance build/fleet_client build/replay_client: build/%: tests/%.cpp $(HEADERS) \
		$(STAGE)/include/rmqcore.h
	@mkdir -p build
	$(COMPILE) $< $(LINK) -o $@

# ThreadSanitizer cannot share a program with AddressSanitizer.
build/dispatcher: tests/dispatcher.cpp tests/harness.hpp $(HEADERS) $(STAGE)/include/rmqcore.h
	@mkdir -p build
	$(COMPILE) -fsanitize=thread -g1 $< $(LINK) -o $@

programs:
	$(MAKE) -j2 build/tests build/dispatcher build/conformance build/fleet_client build/replay_client

# Leaves the examples, built against the installed package, in build/examples.
package-test:
	CXXFLAGS="$(WARNINGS)" tests/package.sh installed "$(STAGE)"

test: programs package-test
	../../tests/conformance/run.py --language cpp -- "$(CURDIR)/build/conformance"
	build/tests package
	build/tests local
	build/dispatcher

test-rocketmq test-cluster: test-%:
	@test -x build/tests -a -d build/examples || { echo 'run `make test` first'; exit 1; }
	build/tests $*

test-full: programs
	build/tests full
	CXXFLAGS="$(WARNINGS)" tests/package.sh fetched
	EXAMPLES=build/fetched build/tests package

package:
	./archive.sh "$(DIST)" "$(NATIVE)" $(VERSION) $(PLATFORMS)

test-platforms:
	RMQCORE_CACHE="$(abspath $(RMQCORE_CACHE))" tests/platforms.sh "$(abspath $(DIST))" $(VERSION) \
		$(PLATFORMS)

docs:
	@command -v doxygen >/dev/null || { echo 'Install doxygen.' >&2; exit 1; }
	rm -rf "$(DOCS)/c" "$(DOCS)/cpp" && mkdir -p "$(DOCS)"
	DOCS="$(DOCS)" doxygen doxygen/c
	DOCS="$(DOCS)" doxygen doxygen/cpp

run-fleet-client:
	build/fleet_client

# Silent, since a driver compares every line of the output.
run-replay-client:
	@build/replay_client
