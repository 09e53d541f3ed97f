/* What a sender has sent: its records in the logbook, and their image in memory. */
#ifndef RUNNEL_MANIFEST_H
#define RUNNEL_MANIFEST_H

#include "checkpoint/marker.h"
#include "core/change/schema.h"
#include "feed/kafka/logbook.h"
#include "subscriber/config.h"
#include "subscriber/sinks/kafka/recent.h"

/* What a table that was sent is due for. They add up, and are stored. */
enum need {
    NEEDS_ROWS = 1,      /* some may be missing or have changed */
    NEEDS_DELETES = 2,   /* some may have left */
    NEEDS_GUARD = 4,     /* and it would be suspicious if many had */
    NEEDS_COPY = 8,      /* all of them are wanted, whatever readers have */
    NEEDS_BASELINE = 16, /* none are wanted, but later changes must be told from them */
    NEEDS_MENDING = NEEDS_ROWS | NEEDS_DELETES | NEEDS_GUARD,
};

struct manifest_table {
    char *label;
    char *schema;
    char *name;
    bool is_listed; /* it is published */
    bool is_sent;   /* so its changes are sent too */
    bool is_late;   /* it came after the first cut and is not sent yet, but its events are */
    unsigned needs;
    char *doubt;          /* why, or NULL */
    bool is_agreed;       /* `on_gap: stop` need not ask */
    bool has_all_inserts; /* only its digest has put it in doubt, so a row that was not sent is an update */
    int64_t rows;
    json_t *definition;   /* as of the last cut, for a format that wants it; or NULL */
    json_t *former_names; /* of its renamed columns, each with the column's number; or NULL */
    json_t *notes;        /* the encoding's */
    bool keeps_rows;      /* readers have some of a former source, so no delete may be inferred */
    bool is_dirty;

    struct recent recent;
    struct digest digest;
    bool is_digest_dirty;
    /* The first release kept no digest, and went by the statistics. So the first is taken on trust, in place
     * of a new copy, until those say otherwise. */
    bool is_trusted;
    bool is_unproven;           /* see NOTICE_UNPROVEN */
    bool is_unproven_after_cut; /* the notice came once the cut was open, so the next may not come again */
    bool is_written;            /* see NOTICE_WRITTEN */
    bool is_unchanged;          /* by its digest, under the cut that is open */
    UT_hash_handle hh;
};

/* Zeroed but for the configuration. A table stays in memory once it is there. */
struct manifest {
    const struct subscription_config *config;
    bool exists;
    struct marker marker;
    int64_t complete_through_us;
    bool needs_tables;
    bool has_had_cut;
    int64_t skipped;
    json_t *notes; /* the encoding's */
    struct manifest_table *tables;
};

#define MANIFEST_EACH(manifest, table)                                                                       \
    for (struct manifest_table *table = (manifest)->tables; table != NULL; table = table->hh.next)

/* Refuses the records of another subscription, format or number of partitions. */
MUST_USE bool manifest_load(struct manifest *manifest, const struct stop *stop, struct error *err);
MUST_USE bool manifest_save(struct manifest *manifest, struct producer *producer,
                            const struct outlet *logbook, struct error *err);
void manifest_free(struct manifest *manifest);

/* One that is new to it is not listed. */
struct manifest_table *manifest_table(struct manifest *manifest, const char *schema, const char *name);
void manifest_define(struct manifest_table *table, const struct table_definition *definition);
void manifest_let_go(struct manifest_table *table);
/* A table that is yet to be sent has none. */
void manifest_doubt(const struct manifest *manifest, struct manifest_table *table, const char *reason,
                    unsigned needs, bool is_agreed);
/* Its digest differs from the source's, or else is unknown. */
void manifest_doubt_digest(const struct manifest *manifest, struct manifest_table *table, bool differs);
void manifest_settle(struct manifest_table *table);
/* It ends the trust. */
void manifest_set_digest(struct manifest_table *table, struct digest digest);
/* It is as the source was at the cut that is open. */
void manifest_prove(struct manifest_table *table);
void manifest_leave_cut(struct manifest *manifest);

bool manifest_is_due(const struct manifest_table *table);
bool manifest_is_settled(const struct manifest *manifest);
/* Unless it is, a heartbeat says nothing of the tables. */
bool manifest_is_proven(const struct manifest *manifest);

#endif
