/* One copy in the process of each JSON value that many hold, as of a table's entry in the catalog, which the
 * watch, capture and every snapshot read for themselves. A parsed value takes ten times its text.
 *
 * A shared value is counted and released as any other, but neither it nor any part of it may be changed. Any
 * thread may call. What only the pool still holds is freed as more is shared. */
#ifndef RUNNEL_JSON_POOL_H
#define RUNNEL_JSON_POOL_H

#include "core/base/bytes.h"

#include <jansson.h>

/* Takes over the value, which may be NULL, and returns a shared one that is equal, down to its keys' order.
 */
json_t *json_share(json_t *value);
/* Shares each value of an object, which itself can still be changed. */
void json_share_values(json_t *object);
/* As json_share() of the parsed text, but a large object is never in memory twice. NULL if it is not JSON. */
json_t *json_load_shared(struct bytes text);

/* The value under `key`, replaced by a deep copy first unless the object is its only holder. */
json_t *json_unshare(json_t *object, const char *key);

#endif
