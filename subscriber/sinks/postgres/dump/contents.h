/* What a database holds that no stream carries: large objects, and the rows of unlogged tables and of
 * extensions' configuration tables. Under `schema: full` a cutover copies them.
 *
 * They replace the target's. So a kind or a table where the target has something of its own is refused, and
 * one of which the source has nothing is left alone. The subscription's folder names those that were carried
 * before. */
#ifndef RUNNEL_CONTENTS_H
#define RUNNEL_CONTENTS_H

#include "core/base/findings.h"
#include "core/base/stop.h"
#include "subscriber/config.h"

enum contents_work {
    CONTENTS_CHECK,
    CONTENTS_REHEARSE, /* it also copies the tables, and rolls that back */
    CONTENTS_COPY,
};

struct contents_request {
    const struct subscription_config *config;
    const char *folder;
    const json_t *unlogged;          /* the labels of those that the publication selects, as keys */
    const struct patterns *excluded; /* for those of extensions */
    bool were_equal;                 /* at an earlier switch, so the target has nothing of its own */
    enum contents_work work;
    int64_t deadline_ms;
    const struct stop *stop;
};

/* False means that it could not look, or not copy. What a problem names is not copied. */
MUST_USE bool contents_carry(const struct contents_request *request, struct findings *findings,
                             struct error *err);

#endif
