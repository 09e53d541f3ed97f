/* Checks of a source, for publisher_check() and for every connect. */
#ifndef RUNNEL_PUBLISHER_CHECK_H
#define RUNNEL_PUBLISHER_CHECK_H

#include "core/pg/connection.h"

/* Fails with the first setting or privilege that rules capture out. */
MUST_USE bool check_server(struct pg *pg, struct error *err);

/* Whether this server_version_num has every known fix to logical decoding. */
bool check_minor_is_recommended(int version);

#endif
