/* What a snapshot has of the published tables. Reading it costs the source only for the tables asked for. */
#ifndef RUNNEL_SNAPSHOT_CONTENTS_H
#define RUNNEL_SNAPSHOT_CONTENTS_H

#include "publisher/filter/plan.h"
#include "publisher/shared.h"
#include "publisher/snapshot/visibility.h"

/* Why a table lacks its rows. */
struct snapshot_lack {
    struct label table; /* "" if none does */
    char waiting_for[512];
};

struct contents {
    struct schema *schema;
    struct plan **plans; /* one for each of its tables; NULL for one without a filter or without rows */
};

struct contents_request {
    const struct names *tables; /* NULL for all */
    const struct visibility *visibility;
    json_t *unseen; /* the writers (writers.h) that it is not exact for; the catalog's are added */
    bool was_loading_keys;
};

/* `pg` is in the snapshot's transaction. `lack` is for the first table that lacks its rows.
 * Call contents_free() either way. */
MUST_USE bool contents_read(struct publisher *publisher, struct pg *pg,
                            const struct contents_request *request, struct contents *contents,
                            struct snapshot_lack *lack, struct error *err);
void contents_free(struct contents *contents);

#endif
