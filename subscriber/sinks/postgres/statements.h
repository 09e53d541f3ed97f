/* The SQL that writes changes. Values are parameters of type text, which the statement casts. */
#ifndef RUNNEL_STATEMENTS_H
#define RUNNEL_STATEMENTS_H

#include "subscriber/sinks/postgres/route.h"

/* The texts live in the route's arena. `mask` is "" or as route_statement() describes it. */
void statements_render(struct route *route, enum purpose purpose, const char *mask,
                       struct route_statement *statement);
const char *statements_copy(struct route *route);

#endif
