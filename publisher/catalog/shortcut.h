/* Spares the watch the reading of a catalog that cannot have changed. There are two proofs. If no transaction
 * has ended on the server but the watch's own heartbeats, nothing has changed at all. Otherwise the system
 * catalogs must have the very rows that they had before they were last read (core/pg/change_probe.h).
 *
 * Whoever makes a look depend on another table must add that to the list in shortcut.c. */
#ifndef RUNNEL_SHORTCUT_H
#define RUNNEL_SHORTCUT_H

#include "core/pg/change_probe.h"
#include "publisher/catalog/catalog.h"

/* It starts zeroed, and closed. */
struct shortcut {
    bool is_open;
    bool needs_idle_server; /* the catalog depends on whether some table has rows */
    bool probes_upstream;
    bool probes_objects;
    int64_t ended_if_idle;
    struct change_probe probe;
    char *counted_leaves;   /* those behind the catalog's "writes", as an array's text; NULL if none */
    json_t *counted_labels; /* the table of each */
};

/* The first proof alone, before shortcut_try(). */
bool shortcut_is_idle(const struct shortcut *shortcut, int64_t ended);
/* Says whether the catalog is still `known`. `ended` is SQL_ENDED_TRANSACTIONS, read after the heartbeat's
 * time. If it is not, the shortcut is closed, and the caller must read the catalog. */
MUST_USE bool shortcut_try(struct pg *pg, struct shortcut *shortcut, const json_t *known, int64_t ended,
                           bool *is_same, struct error *err);
/* After a look that has read the catalog, and found nothing new and nothing left to do. */
void shortcut_open(struct shortcut *shortcut, json_t *catalog, bool needs_idle_server);
/* `known` with the "writes" of this moment, which the statistics may count long after a commit. It shares all
 * else with `known`. */
json_t *shortcut_catalog(struct pg *pg, const struct shortcut *shortcut, json_t *known, struct error *err);
/* The watch has committed a transaction that changed no table. */
void shortcut_excuse_heartbeat(struct shortcut *shortcut);
void shortcut_free(struct shortcut *shortcut);

#endif
