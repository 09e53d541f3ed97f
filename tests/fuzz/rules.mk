# make fuzz   runs each target for FUZZ_SECONDS, all at once; FUZZ_TARGETS=sql narrows it
# make unit   also replays the corpus, with the objects of its own variant

FUZZ_SECONDS ?= 600
FUZZ_CC ?= clang
FUZZ_TARGETS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FLAGS_fuzz := $(FLAGS_asan) -fsanitize=fuzzer-no-link

# So that they are linted, and rebuilt when a header changes.
UNIT_SOURCES += $(wildcard tests/fuzz/*.c)

# What a target replaces, so that its input reaches no server and no file but its own, and waits for no disk.
WRAPPED_config := files_load
WRAPPED_kafka := partition_open partition_seek partition_next partition_first_offset
WRAPPED_state_topic := kafka_open kafka_close kafka_count_partitions \
                   partition_open partition_close partition_seek partition_next partition_is_held_back
WRAPPED_segment := fsync fdatasync
WRAP = $(foreach name,$(WRAPPED_$*),-Xlinker --wrap=$(name))
TARGET_OBJECTS := $(OUT)/obj/tests/fuzz/fuzz_%.o $(OUT)/obj/tests/fuzz/fuzz.o

REPLAYS := $(FUZZ_TARGETS:%=$(OUT)/replay/%)
# Link-time optimization would undo the replacing.
unit: $(if $(filter-out release,$(VARIANT)),$(REPLAYS))

$(REPLAYS): $(OUT)/replay/%: $(TARGET_OBJECTS) $(OUT)/obj/tests/fuzz/replay.o $(UNIT_SUPPORT) \
                             $(filter-out %/agent/main.o,$(OBJECTS))
	$(PRINT) link $@
	@mkdir -p $(@D)
	$(Q)$(LINK) $(WRAP) -o $@ $^ $(LIBS) $(shell $(PKG_CONFIG) --libs check)

.PHONY: fuzz fuzzers run-fuzzers $(FUZZ_TARGETS:%=run-fuzzer/%)
IN_FUZZ_BUILD = VARIANT=fuzz OUT=build/fuzz CC=$(FUZZ_CC)
fuzz:
	@scripts/install-packages fuzz
	@$(MAKE) $(IN_PARALLEL) $(IN_FUZZ_BUILD) fuzzers
	@$(MAKE) --jobs --keep-going $(IN_FUZZ_BUILD) run-fuzzers

FUZZERS := $(FUZZ_TARGETS:%=$(OUT)/fuzz_%)
fuzzers: $(FUZZERS)

# From an archive each takes only what it calls: libFuzzer scans the counters of all that is linked, after every input.
$(OUT)/runnel.a: $(OBJECTS)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(FUZZERS): $(OUT)/fuzz_%: $(TARGET_OBJECTS) $(OUT)/obj/tests/fuzz/entry.o $(OUT)/runnel.a
	$(PRINT) link $@
	$(Q)$(LINK) -fsanitize=fuzzer $(WRAP) -o $@ $^ $(LIBS)

# New inputs gather in the first folder, so the corpus stays as it is and a later run goes on from them.
run-fuzzers: $(FUZZ_TARGETS:%=run-fuzzer/%)
$(FUZZ_TARGETS:%=run-fuzzer/%): run-fuzzer/%: $(OUT)/fuzz_%
	@mkdir -p $(OUT)/inputs/$*
	@$< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=20000 -artifact_prefix=$(OUT)/$*- \
	    $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
	    $(OUT)/inputs/$* tests/fuzz/corpus/$* 2>$(OUT)/$*.log || { tail -n 60 $(OUT)/$*.log; exit 1; }
	@echo "$*: $$(tail -n 1 $(OUT)/$*.log)"
