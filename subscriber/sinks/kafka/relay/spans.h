/* The table writer of Runnel's format. It sends a table's rows in spans, to the partitions in turn, and lists
 * them for a parcel. */
#ifndef RUNNEL_SPANS_H
#define RUNNEL_SPANS_H

#include "subscriber/sinks/kafka/encoding.h"

struct table_writer *spans_open(const struct encoding_context *context, const struct snapshot *snapshot);

#endif
