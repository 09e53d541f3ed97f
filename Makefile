# `make` builds build/runnel and installs nothing. VARIANT picks another build of the same sources:
#   test   with the named crash points, in build/test
#   asan   the same under AddressSanitizer and UBSan, in build/asan
VARIANT ?= release
LAYERS := core checkpoint feed publisher subscriber agent
LIBRARIES := libpq libzstd jansson yaml-0.1 libxxhash

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
            -Wvla -Wundef -Wwrite-strings $(if $(WERROR),-Werror)

OUT_release := build
OUT_test := build/test
OUT_asan := build/asan
FLAGS_test := -DRUNNEL_CRASH_POINTS
FLAGS_asan := $(FLAGS_test) -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
OUT := $(OUT_$(VARIANT))

INCLUDES = -std=c11 -D_GNU_SOURCE -I. $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
COMPILE = $(CC) $(INCLUDES) $(CPPFLAGS) $(WARNINGS) $(CFLAGS) $(FLAGS_$(VARIANT)) -pthread -fvisibility=hidden
LINK = $(CC) $(CFLAGS) $(FLAGS_$(VARIANT)) $(LDFLAGS) -pthread
LIBS = $(shell pkg-config --libs $(LIBRARIES)) -lm

SOURCES := $(sort $(shell find $(LAYERS) -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(OUT)/obj/%.o)

UNIT_SOURCES := $(wildcard tests/unit/*.c)
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(OUT)/unit/%,$(filter tests/unit/test_%,$(UNIT_SOURCES)))
UNIT_SUPPORT := $(patsubst %.c,$(OUT)/obj/%.o,$(filter-out tests/unit/test_%,$(UNIT_SOURCES)))

.PHONY: all clean unit
all: $(OUT)/runnel

$(OUT)/runnel: $(OBJECTS)
	$(LINK) -o $@ $^ $(LIBS)

$(OUT)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

$(UNIT_PROGRAMS): $(OUT)/unit/%: $(OUT)/obj/tests/unit/%.o $(UNIT_SUPPORT) $(filter-out %/agent/main.o,$(OBJECTS))
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBS) $(shell pkg-config --libs check)

unit: $(UNIT_PROGRAMS)
	@status=0; for program in $^; do $$program || status=1; done; exit $$status

clean:
	rm -rf build

-include $(OBJECTS:.o=.d) $(UNIT_SOURCES:%.c=$(OUT)/obj/%.d)
