# make simulation           SCHEDULES=N schedules of the engine, from SEED=N on
# make simulation-mutants   builds deliberate bugs, each of which the simulation must find
# make unit                 also runs the first schedules, with the objects of its own variant

SCHEDULES ?= 10000
SEED ?= 1
SIMULATION_SOURCES := $(sort $(wildcard tests/simulation/*.c))
SIMULATION := $(OUT)/unit/simulation

# So that they are linted, and rebuilt when a header changes.
UNIT_SOURCES += $(SIMULATION_SOURCES)

unit: $(SIMULATION)

$(SIMULATION): $(SIMULATION_SOURCES:%.c=$(OUT)/obj/%.o) $(filter-out %/agent/main.o,$(OBJECTS))
	$(PRINT) link $@
	@mkdir -p $(@D)
	$(Q)$(LINK) -o $@ $^ $(LIBS)

.PHONY: simulation simulation-mutants
simulation:
	@$(MAKE) $(IN_PARALLEL) $(SIMULATION)
	$(SIMULATION) $(SCHEDULES) $(SEED)

simulation-mutants:
	@scripts/install-packages test
	$(PYTHON) -m tests.simulation.mutants
