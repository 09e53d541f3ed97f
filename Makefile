# make             builds build/runnel, and installs nothing
# make install     and `make uninstall`; both take PREFIX and DESTDIR
# make dist        a source archive of the last commit, in build/
#
# These first install the packages that they need, and say so:
# make deb         a Debian package, in build/; with ARCH=arm64 one for ARM, in build/arm64/
# make demo        shows Runnel at work between two throw-away servers
# make test        unit and system tests; PYTEST_ARGS='-k journal' or MARKERS=heavy narrows the latter
# make test-asan   the same under AddressSanitizer and UBSan
# make test-tsan   the system tests under ThreadSanitizer
# make test-full   make test, then PostgreSQL 14 to 18 and 18 to 14 (make test-versions), then these two:
# make test-timescale   hypertables, on Debian 13's PostgreSQL and TimescaleDB
#                  SANITIZE=1 runs test-versions and test-timescale under the sanitizers
# make test-kafka       a real broker, and the real Debezium connector to compare with; both come through Maven
# make test-arm64  the unit tests for ARM under qemu, and a state folder that goes from one architecture to the other
# make lint        formatting, static analysis, compiler warnings, layers; `make format` mends the first
# make bench       compares with native logical replication and with Debezium; takes BENCH_ARGS
# make fuzz        the parsers under libFuzzer; takes FUZZ_SECONDS and FUZZ_TARGETS
# make simulation  the engine under seeded schedules; takes SCHEDULES and SEED. See also make simulation-mutants
# make chaos       random faults under a random workload; takes CHAOS_ARGS
# make chaos-mutants   builds deliberate bugs, each of which that run must find
#
# VARIANT picks another build of the same sources, and OUT another folder for it:
#   test   with the named crash points, in build/test
#   asan   the same under AddressSanitizer and UBSan, in build/asan
#   tsan   the same under ThreadSanitizer, in build/tsan
VARIANT ?= release
LAYERS := core filters checkpoint feed publisher subscriber agent
LIBRARIES := libpq libzstd jansson yaml-0.1 libxxhash libcurl libmicrohttpd gnutls rdkafka libpcre2-8 sqlite3

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
            -Wvla -Wundef -Wwrite-strings $(if $(WERROR),-Werror)

OUT_release := build
OUT_test := build/test
OUT_asan := build/asan
OUT_tsan := build/tsan
FLAGS_release := -flto=auto
FLAGS_test := -DRUNNEL_CRASH_POINTS
FLAGS_asan := $(FLAGS_test) -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer \
              -DRUNNEL_ASAN
FLAGS_tsan := $(FLAGS_test) -O1 -g1 -fsanitize=thread
OUT := $(OUT_$(VARIANT))

# ARCH=arm64 cross-compiles. Only the command line counts, because other tools leave an ARCH in the environment.
PKG_CONFIG ?= pkg-config
CROSS := $(if $(filter command,$(origin ARCH)),$(filter-out $(shell dpkg --print-architecture),$(ARCH)))
EMULATOR :=
ifneq ($(CROSS),)
SYSROOT := $(or $(shell scripts/get-sysroot $(CROSS)),$(error Cannot build for ARCH=$(CROSS)))
CC := aarch64-linux-gnu-gcc --sysroot=$(SYSROOT)
PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) PKG_CONFIG_PATH= \
    PKG_CONFIG_LIBDIR=$(SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(SYSROOT)/usr/share/pkgconfig pkg-config
EMULATOR := qemu-aarch64 -L $(SYSROOT)
OUT := $(OUT:build%=build/$(CROSS)%)
endif

# _FORTIFY_SOURCE needs optimization, and some compilers set a level of their own.
FORTIFY := $(shell $(CC) $(CPPFLAGS) $(CFLAGS) -dM -E -x c /dev/null 2>/dev/null | \
    awk '$$2 == "__OPTIMIZE__" { on = 1 } $$2 == "_FORTIFY_SOURCE" { set = 1 } END { if (on && !set) print "-D_FORTIFY_SOURCE=2" }')
# Fortified calls would go past the sanitizers, whose own checks are stricter.
SANITIZED = $(findstring -fsanitize=,$(CFLAGS) $(FLAGS_$(VARIANT)))
HARDEN_COMPILE = $(if $(SANITIZED),,$(FORTIFY) -fstack-protector-strong -fstack-clash-protection -fPIE)
HARDEN_LINK = $(if $(SANITIZED),,-pie -Xlinker -zrelro -Xlinker -znow)

INCLUDES = -std=c11 -D_GNU_SOURCE -I. $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES)))
COMPILE = $(CC) $(INCLUDES) $(CPPFLAGS) $(WARNINGS) $(HARDEN_COMPILE) $(CFLAGS) $(FLAGS_$(VARIANT)) -pthread -fvisibility=hidden
LINK = $(CC) $(HARDEN_LINK) $(CFLAGS) $(FLAGS_$(VARIANT)) $(LDFLAGS) -pthread
# libpg_query has no pkg-config file. It comes after libxxhash, of which it exports a copy.
LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lpg_query -lm

SOURCES := $(sort $(shell find $(LAYERS) -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(OUT)/obj/%.o)
UNIT_SOURCES := $(sort $(wildcard tests/unit/*.c))
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(OUT)/unit/%,$(filter tests/unit/test_%,$(UNIT_SOURCES)))
UNIT_SUPPORT := $(patsubst %.c,$(OUT)/obj/%.o,$(filter-out tests/unit/test_%,$(UNIT_SOURCES)))
DRIVER_SOURCES := $(sort $(wildcard tests/drivers/*.c))
DRIVERS := $(DRIVER_SOURCES:tests/drivers/%.c=$(OUT)/%)
C_FILES = $(sort $(shell find $(LAYERS) tests -name '*.[ch]'))

# Debian's python3-* packages are for this interpreter, whichever one is first on the PATH.
PYTHON ?= /usr/bin/python3
RUFF_VERSION := 0.17.8
RUFF ?= build/ruff-$(RUFF_VERSION)/bin/ruff
# Tests wait much of their time, so it takes this many to keep two cores busy.
WORKERS ?= 5
PYTEST = RUNNEL=$(abspath $(OUT))/runnel RUNNEL_POLLER=$(POLLER) $(PYTHON) -m pytest --numprocesses=$(WORKERS) --quiet

# A target that installs packages does its work in a second make, which finds them there.
MAKEFLAGS += --no-print-directory
IN_PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
PRINT = @printf '%-5s %s\n'
Q = $(if $(V),,@)

# Building. V=1 shows the commands.

.PHONY: all clean toolchain
all: $(OUT)/runnel $(if $(filter-out release,$(VARIANT)),$(DRIVERS))

$(OUT)/runnel: $(OBJECTS)
	$(PRINT) link $@
	$(Q)$(LINK) -o $@ $^ $(LIBS)

$(OUT)/obj/%.o: %.c | toolchain
	$(PRINT) cc $<
	@mkdir -p $(@D)
	$(Q)$(COMPILE) -MMD -MP -c -o $@ $<

# The assembler reads the status page's files, so link-time optimization cannot see their symbols.
$(OUT)/obj/agent/web/assets.o: $(wildcard agent/web/page/*)
$(OUT)/obj/agent/web/assets.o: COMPILE += -fno-lto

$(UNIT_PROGRAMS): $(OUT)/unit/%: $(OUT)/obj/tests/unit/%.o $(UNIT_SUPPORT) $(filter-out %/agent/main.o,$(OBJECTS))
	$(PRINT) link $@
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIBS) $(shell $(PKG_CONFIG) --libs check)

# Programs through which system tests reach one layer.
$(DRIVERS): $(OUT)/%: $(OUT)/obj/tests/drivers/%.o $(filter $(OUT)/obj/core/% $(OUT)/obj/filters/%,$(OBJECTS))
	$(PRINT) link $@
	$(Q)$(LINK) -o $@ $^ $(LIBS)

toolchain:
	@missing=; \
	for tool in $(firstword $(CC)) pkg-config; do command -v $$tool >/dev/null || missing="$$missing $$tool"; done; \
	for library in $(LIBRARIES); do $(PKG_CONFIG) --exists $$library 2>/dev/null || missing="$$missing $$library"; done; \
	$(CC) $(CPPFLAGS) -E -include pg_query.h -x c /dev/null >/dev/null 2>&1 || missing="$$missing libpg_query"; \
	if [ -n "$$missing" ]; then \
	    echo "Cannot build without:$$missing" >&2; \
	    echo "On Debian or Ubuntu, scripts/install-packages $(or $(CROSS),build) installs what is missing." >&2; \
	    exit 1; \
	fi

clean:
	rm -rf build

include tests/fuzz/rules.mk
include tests/simulation/rules.mk
-include $(OBJECTS:.o=.d) $(patsubst %.c,$(OUT)/obj/%.d,$(UNIT_SOURCES) $(DRIVER_SOURCES))

include packaging/rules.mk

# Showing and measuring.

.PHONY: demo bench chaos chaos-mutants
demo:
	@scripts/install-packages demo
	@$(MAKE) $(IN_PARALLEL) all
	$(OUT)/runnel demo

bench:
	@scripts/install-packages test kafka
	@$(MAKE) $(IN_PARALLEL) all
	@if [ -z "$$RUNNEL_SOURCE_BIN" ]; then \
	    RUNNEL_SOURCE_BIN=$$(scripts/get-postgres 18) || echo "Measuring with the installed PostgreSQL." >&2; \
	fi; \
	RUNNEL_KAFKA_JARS=$$(scripts/get-kafka broker) RUNNEL_DEBEZIUM_JARS=$$(scripts/get-kafka debezium) \
	    RUNNEL_TIMESCALE_BIN=$$(scripts/get-timescale) \
	    RUNNEL=$(abspath $(OUT))/runnel RUNNEL_SOURCE_BIN=$$RUNNEL_SOURCE_BIN \
	    RUNNEL_TARGET_BIN=$${RUNNEL_TARGET_BIN:-$$RUNNEL_SOURCE_BIN} $(PYTHON) -m tests.bench $(BENCH_ARGS)

chaos:
	@scripts/install-packages test $(findstring kafka,$(CHAOS_ARGS))
	@$(if $(findstring kafka,$(CHAOS_ARGS)),RUNNEL_KAFKA_JARS=$$(scripts/get-kafka broker)) \
	    $(MAKE) $(IN_PARALLEL) VARIANT=test run-chaos

chaos-mutants:
	@scripts/install-packages test
	$(PYTHON) -m tests.chaos.mutants

# Testing. `unit`, `system` and `run-chaos` use the build that VARIANT names, and install nothing.

AND_MARKERS = $(if $(MARKERS), and ($(MARKERS)))
TESTED = $(if $(SANITIZE),asan,test)

.PHONY: test test-asan test-tsan test-versions test-timescale test-kafka test-arm64 test-full unit system run-chaos
test:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) VARIANT=test all unit
	@$(MAKE) VARIANT=test system

test-asan:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) VARIANT=asan all unit
	@$(MAKE) VARIANT=asan system MARKERS='not heavy$(AND_MARKERS)'

test-tsan:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) VARIANT=test all
	@$(MAKE) $(IN_PARALLEL) VARIANT=tsan all
	@$(MAKE) VARIANT=tsan system MARKERS='not heavy and not no_tsan$(AND_MARKERS)' POLLER=$(abspath $(OUT_test))/runnel

# Two runs put the oldest and the newest version in both roles. With ALTERNATE=1, most tests are in only one.
VERSION_MARKERS = not heavy and not any_version$(AND_MARKERS)
test-versions:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) VARIANT=$(TESTED) all
	@set -e; old=$$(scripts/get-postgres 14); new=$$(scripts/get-postgres 18); \
	echo "From PostgreSQL 14 to 18"; \
	RUNNEL_SOURCE_BIN=$$old RUNNEL_TARGET_BIN=$$new $(MAKE) VARIANT=$(TESTED) system \
	    MARKERS='$(VERSION_MARKERS)$(if $(ALTERNATE), and not downgrade)'; \
	echo "From PostgreSQL 18 to 14"; \
	RUNNEL_SOURCE_BIN=$$new RUNNEL_TARGET_BIN=$$old $(MAKE) VARIANT=$(TESTED) system \
	    MARKERS='$(VERSION_MARKERS)$(if $(ALTERNATE), and not upgrade)'

test-timescale:
	@scripts/install-packages test
	@$(MAKE) $(IN_PARALLEL) VARIANT=$(TESTED) all
	@set -e; bin=$${RUNNEL_TIMESCALE_BIN:-$$(scripts/get-timescale)}; \
	RUNNEL_TIMESCALE_BIN=$$bin $(MAKE) VARIANT=$(TESTED) system TEST_FILES='$(wildcard tests/system/test_timescale*.py)'

KAFKA_TESTS = $(wildcard tests/system/test_kafka_*.py tests/system/test_debezium*.py) tests/system/test_sink_contract.py
test-kafka:
	@scripts/install-packages test kafka
	@$(MAKE) $(IN_PARALLEL) VARIANT=$(TESTED) all
	@set -e; bin=$$(scripts/get-postgres 18); jars=$$(scripts/get-kafka broker); debezium=$$(scripts/get-kafka debezium); \
	timescale=$$(scripts/get-timescale); RUNNEL_TIMESCALE_BIN=$$timescale \
	RUNNEL_SOURCE_BIN=$$bin RUNNEL_TARGET_BIN=$$bin RUNNEL_KAFKA_JARS=$$jars RUNNEL_DEBEZIUM_JARS=$$debezium \
	    $(MAKE) VARIANT=$(TESTED) system TEST_FILES='$(KAFKA_TESTS)'

# -O1 compiles sooner. The system test takes this machine's build as one agent, and the emulated build as the other.
test-arm64:
	@[ "$$(dpkg --print-architecture)" != arm64 ] || { echo "This machine is arm64, so run make test." >&2; exit 1; }
	@scripts/install-packages test arm64
	@$(MAKE) $(IN_PARALLEL) VARIANT=test ARCH=arm64 CFLAGS='-O1 -g1' build/arm64/test/runnel unit
	@$(MAKE) $(IN_PARALLEL) VARIANT=test all
	@set -e; sysroot=$$(scripts/get-sysroot arm64); \
	RUNNEL_OTHER_ARCHITECTURE="qemu-aarch64 -L '$$sysroot' '$(abspath build/arm64/test/runnel)'" \
	    $(MAKE) VARIANT=test system TEST_FILES=tests/system/test_other_architecture.py

test-full: test
	@$(MAKE) test-versions
	@$(MAKE) test-timescale
	@$(MAKE) test-kafka

unit: $(UNIT_PROGRAMS)
	@for program in $^; do $(EMULATOR) $$program || failed="$$failed $$program"; done; \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

system: $(OUT)/runnel $(DRIVERS)
	$(PYTEST) $(if $(MARKERS),-m '$(MARKERS)') $(PYTEST_ARGS) $(TEST_FILES)

run-chaos: $(OUT)/runnel
	RUNNEL=$(abspath $(OUT))/runnel $(PYTHON) -m tests.chaos $(CHAOS_ARGS)

# Linting.

TIDY_TARGETS := $(addprefix tidy/,$(SOURCES) $(UNIT_SOURCES) $(DRIVER_SOURCES) $(wildcard tests/chaos/*.c))

.PHONY: lint format lint-format lint-python lint-shell lint-layers lint-compiler $(TIDY_TARGETS)
lint:
	@scripts/install-packages lint
	@$(MAKE) $(IN_PARALLEL) --keep-going --output-sync \
	    lint-format lint-python lint-shell lint-layers lint-compiler $(TIDY_TARGETS)

format: | $(filter build/%,$(RUFF))
	@clang-format -i $(C_FILES)
	$(RUFF) format

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-python: | $(filter build/%,$(RUFF))
	$(RUFF) check
	$(RUFF) format --diff

lint-shell:
	shellcheck .ci/run scripts/* packaging/make-deb packaging/debian/prerm

lint-layers:
	scripts/check-layers

# In a folder of its own, where no object built without -Werror can hide a warning.
lint-compiler:
	@$(MAKE) --silent VARIANT=release OUT=build/lint CFLAGS=-O1 FLAGS_release= WERROR=1 PRINT=@: all

# With its default budget the analyzer spends minutes in the hash tables' macros.
ANALYZER_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=20000
$(TIDY_TARGETS): tidy/%:
	@report=$$(clang-tidy --quiet $* -- $(INCLUDES) $(FLAGS_test) $(ANALYZER_BUDGET) 2>&1) || { printf '%s\n' "$$report"; exit 1; }

build/ruff-%/bin/ruff:
	@echo "Installing ruff $* from PyPI in build/ruff-$*"
	@$(PYTHON) -m venv build/ruff-$*
	@build/ruff-$*/bin/pip install --quiet ruff==$*
