/* TimescaleDB. A hypertable is a root that holds no rows, and its chunks are inheritance children that an
 * insert creates. So that a new chunk's first rows are sent, the chunks' schema is in the publication for
 * inserts. It is never in the one for updates, where it would make them fail on every keyless hypertable.
 *
 * A chunk joins that publication at the watch's next look. An update before then sends nothing, so the chunk
 * is compared once (unproven.h).
 *
 * These fields join the catalog:
 *
 *   a table's
 *     chunk_schema  where its new chunks are made; only a hypertable has one
 *     chunk_prefix  how their names begin
 *     shows_batches its tables of batches are published from their start, and named for their chunks
 *     chunks_by     the oid of that schema's entry in the publication, or 0
 *     wants_schema  that entry is there, or this role can add it
 *     is_held_back  it may yet become a hypertable, which it cannot once it is published
 *   a chunk's
 *     time_range    a plain bound, or "". It is also its "bound", unless other chunks can share the range
 *     state         unless the table "shows_batches": changes when it is compressed or decompressed
 *     by_schema     it needs no entry of its own in the publication for inserts
 */
#ifndef RUNNEL_TIMESCALE_H
#define RUNNEL_TIMESCALE_H

#include "publisher/catalog/catalog.h"

/* clang-format off */
/* Of a chunk with that name, or of its batches. */
#define SQL_CHUNK_ID(name) "substring(" name " from '_([0-9]+)_chunk')::int"
/* Given a version as "2,19". */
#define SQL_TIMESCALE_FROM(version) \
    "(SELECT regexp_match(extversion, '([0-9]+).([0-9]+)')::int[] >= '{" version "}' FROM pg_extension WHERE extname = 'timescaledb')"
/* clang-format on */

/* Whether it is one of TimescaleDB's own tables, or is named as a chunk is. */
bool timescale_owns(const char *schema, const char *table);

/* Adds the fields above to a live catalog. It does nothing where the extension is not installed. `findings`
 * may be NULL. It fails with ERROR_OUTDATED if the catalog is out of date. */
MUST_USE bool timescale_read(struct pg *pg, const struct publication_config *config,
                             const struct source_names *names, json_t *catalog, struct findings *findings,
                             struct error *err);

/* Whether any hypertable has compression enabled, so that the catalogs say where the batches are. */
MUST_USE bool timescale_compresses(struct pg *pg, bool *answer, struct error *err);

bool member_is_chunk(const json_t *member);
bool table_is_hypertable(const json_t *table);
/* Whether that is the name which TimescaleDB gives to a chunk of this table. */
bool timescale_names_chunk(const json_t *table, const char *schema, const char *name);

#endif
