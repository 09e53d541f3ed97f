/* The SQL that writes changes. Values are parameters of type text, which the statement casts. */
#ifndef RUNNEL_STATEMENTS_H
#define RUNNEL_STATEMENTS_H

#include "subscriber/sinks/postgres/route.h"

/* The texts live in the route's arena. */
void statements_render(struct route *route, enum purpose purpose, bool is_set, const char *mask,
                       struct route_statement *statement);
const char *statements_copy(struct route *route);
/* For the route of a truncate. */
const char *statements_remove_all(const struct route *route, int64_t time_us, struct arena *arena);

#endif
