/* Puts a request to the running agent. */
#ifndef RUNNEL_CLIENT_H
#define RUNNEL_CLIENT_H

#include "core/base/error.h"

#include <stdint.h>

#define CLIENT_PATIENCE_MS 60000
#define CLIENT_NO_DEADLINE_MS (INT64_MAX / 2)

/* Returns the result, and shows any progress on standard error. `patience_ms` bounds each silence. Fails
 * with ERROR_RETRY only if there is no agent, or it stopped before it answered. */
json_t *client_ask(const char *state, json_t *request, int64_t patience_ms, struct error *err);

#endif
