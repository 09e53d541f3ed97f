/* Tables whose rows are not all in their own pages. A copy would read them short, and a comparison would call
 * that equal, so they are refused. These fields join the catalog, if there are any:
 *
 *   refused   by label: tables that are left out of "tables". Each has its last entry there, or null, so that
 *             its dropped partitions are still known when it comes back
 *   refusals  by label: why, as a code
 */
#ifndef RUNNEL_REFUSALS_H
#define RUNNEL_REFUSALS_H

#include "core/change/schema.h"
#include "publisher/catalog/catalog.h"

/* Takes them out of a live catalog. */
MUST_USE bool refusals_apply(struct pg *pg, json_t *catalog, struct error *err);
/* Makes a problem of each, also where `findings` has it as a warning. */
void refusals_report(const json_t *catalog, struct findings *findings);
struct names refusals_labels(const json_t *catalog, struct arena *arena);

/* For a snapshot that may be later than the catalog. Fails with ERROR_RETRY if one of its tables is to be
 * refused by now, which the watch will do. */
MUST_USE bool refusals_check(struct pg *pg, const json_t *catalog, struct error *err);

#endif
