# `make help` lists the targets. Each SDK has the same ones in bindings/<name>/Makefile.

PREFIX ?= /usr/local
# Lets programs find the library under any PREFIX. Distributions set it to nothing.
RPATH ?= -Wl,-rpath,$${libdir}
SDKS ?= $(notdir $(patsubst %/Makefile,%,$(wildcard bindings/*/Makefile)))

export CARGO_TARGET_DIR ?= $(CURDIR)/target
export RMQCORE_CACHE ?= $(CURDIR)/.cache
# A debug build, installed where the tests and the SDKs find it.
export RMQCORE_PREFIX := $(CARGO_TARGET_DIR)/stage

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := librmqcore.so.1

# $(call install-library,BUILD_FOLDER,PREFIX,ROOT)
define install-library
install -D -m 644 include/rmqcore.h "$(3)$(2)/include/rmqcore.h"
install -D -m 755 "$(1)/librmqcore.so" "$(3)$(2)/lib/$(SONAME)"
ln -sf $(SONAME) "$(3)$(2)/lib/librmqcore.so"
install -m 644 "$(1)/librmqcore.a" "$(3)$(2)/lib/librmqcore.a"
install -d "$(3)$(2)/lib/pkgconfig"
sed -e 's|@PREFIX@|$(2)|' -e 's|@VERSION@|$(VERSION)|' -e 's|@RPATH@|$(RPATH)|' rmqcore.pc.in \
	>"$(3)$(2)/lib/pkgconfig/rmqcore.pc"
$(if $(filter cpp,$(SDKS)),$(MAKE) -C bindings/cpp install PREFIX="$(2)" DESTDIR="$(3)")
endef

each-sdk = set -e; for sdk in $(SDKS); do $(MAKE) -C bindings/$$sdk $(1); done

.PHONY: stage install
.NOTPARALLEL:

stage:
	cargo build --locked
	$(call install-library,$(CARGO_TARGET_DIR)/debug,$(RMQCORE_PREFIX),)
	install -D "$(CARGO_TARGET_DIR)/debug/rmqctl" "$(RMQCORE_PREFIX)/bin/rmqctl"
