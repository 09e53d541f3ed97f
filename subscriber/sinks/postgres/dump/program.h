/* Runs the pg_dump on the PATH. Any thread may call. */
#ifndef RUNNEL_PROGRAM_H
#define RUNNEL_PROGRAM_H

#include "core/pg/query.h"
#include "subscriber/sinks/postgres/dump/script.h"

/* Blocks unless it is there, and new enough for that server_version_num. */
MUST_USE bool program_check(int version, const struct stop *stop, struct error *err);
/* Dumps the schema of the very server that `pg` has reached, as of the snapshot unless that is "". The keys
 * of `left_out` are tables, as SQL. */
MUST_USE bool program_dump(struct pg *pg, const char *snapshot, json_t *left_out, struct script *script,
                           struct error *err);

#endif
