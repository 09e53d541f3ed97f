/* Which database of which cluster a connection has reached. */
#ifndef RUNNEL_IDENTITY_H
#define RUNNEL_IDENTITY_H

#include "core/base/error.h"

#include <stdint.h>

struct pg;

struct pg_identity {
    uint64_t system_id; /* shared by a primary, its standbys and its file-level backups */
    int64_t started_us; /* of the postmaster: tells those apart */
    uint32_t database_oid;
    char database[256];
};

MUST_USE bool pg_identify(struct pg *pg, struct pg_identity *identity, struct error *err);
/* One number for the cluster and the database in it. A restored dump or an upgraded cluster has another. */
uint64_t pg_database_id(const struct pg_identity *identity);

#endif
