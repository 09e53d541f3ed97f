/* What the target does with the stream exactly at a snapshot: it follows the tables' definitions, creates
 * those that it lacks, and lists them. Their rows are left to a job. */
#ifndef RUNNEL_POSTGRES_PREPARE_H
#define RUNNEL_POSTGRES_PREPARE_H

#include "subscriber/engine/sink.h"

/* The sink's `prepare`. */
MUST_USE bool prepare_tables(struct sink *sink, const struct listing *listing, struct error *err);
MUST_USE bool prepare_introduce(struct sink *sink, const struct definition *definition, struct error *err);

#endif
