/* A source whose URL leads to a standby. The standby is then read, and its primary is written. */
#ifndef RUNNEL_PG_STANDBY_H
#define RUNNEL_PG_STANDBY_H

#include "core/pg/connection.h"

/* For pg_open(): the primary among the URL's hosts, or else the one that its standby follows. */
struct pg *standby_find_primary(const struct pg_address *address, enum pg_protocol protocol,
                                const struct stop *stop, struct error *err);

/* Whether the URL that led to this primary means a standby. */
bool standby_is_meant(const struct pg *primary);
/* Fails with ERROR_RETRY unless one of them is a standby of that database that can decode. */
struct pg *standby_open(struct pg *primary, struct error *err);

#endif
