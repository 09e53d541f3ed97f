/* Throw-away PostgreSQL servers. They open no TCP port, only a socket in a private folder. */
#ifndef RUNNEL_DEMO_CLUSTER_H
#define RUNNEL_DEMO_CLUSTER_H

#include "agent/demo/postgres.h"
#include "core/pg/connection.h"

/* Zeroed is closed. */
struct cluster {
    char *folder;
    char *url;
    struct child *process; /* initdb, and then the server */
    struct pg *pg;
};

/* Makes a temporary folder that can hold clusters. The caller removes it, and frees the path. */
MUST_USE char *cluster_make_parent(const struct postgres *postgres, struct error *err);

/* Opening takes two steps, so that several clusters can be initialised at once. `side` is a literal. Close
 * the cluster even if a step fails. */
MUST_USE bool cluster_create(struct cluster *cluster, const struct postgres *postgres, const char *parent,
                             const char *side, struct error *err);
MUST_USE bool cluster_start(struct cluster *cluster, const struct postgres *postgres, const char *side,
                            const struct stop *stop, struct error *err);
/* Ends its processes. Its files go with the parent folder. */
void cluster_close(struct cluster *cluster);

#endif
