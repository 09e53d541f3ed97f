/* Opening a libpq connection in a way that a stop request can interrupt. */
#ifndef RUNNEL_CONNECT_H
#define RUNNEL_CONNECT_H

#include "core/base/stop.h"

#include <libpq-fe.h>

/* As PQconnectdbParams() with dbname expanded. NULL only if the stop came first. */
PGconn *connect_unless_stopped(const char *const *keywords, const char *const *values,
                               const struct stop *stop);

#endif
