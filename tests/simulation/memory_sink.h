/* A sink that writes to the model of the target. It keeps to sink.h, and checks that the engine does. It
 * trusts the engine in all else: it stores only the records that are dirty, and applies what it is given. */
#ifndef RUNNEL_SIMULATION_MEMORY_SINK_H
#define RUNNEL_SIMULATION_MEMORY_SINK_H

#include "subscriber/engine/sink.h"

sink_opener memory_sink_open;
table_describer memory_sink_describe;

#endif
