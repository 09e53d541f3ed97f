/* Bounds the temporary file in which the source gathers a bulk decode. WAL is no measure of that file, for a
 * compressed value can grow 250-fold when it is decoded.
 *
 * temp_file_limit bounds it exactly, but few roles may set that. For the others a thread watches the
 * tablespaces grow, on a connection of its own, and cancels the bulk decode. Capture thread only. */
#ifndef RUNNEL_SPILL_H
#define RUNNEL_SPILL_H

#include "core/pg/connection.h"

/* Bulk decodes that are being decoded at once. */
#define SPILL_MAX_SESSIONS 2

struct spill;

struct spill *spill_new(void);
void spill_free(struct spill *spill);
uint64_t spill_limit_bytes(void);

/* Call it before a session asks for a bulk decode. That then fails rather than pass the limit. */
MUST_USE bool spill_begin(struct spill *spill, struct pg *pg, struct error *err);
/* The bulk decode of that session is whole, or given up. */
void spill_end(struct spill *spill, const struct pg *pg);

/* Whether a bulk decode has failed for its size. */
bool spill_was_too_large(const struct spill *spill, const struct error *err);

#endif
