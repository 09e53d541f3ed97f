#include "core/change/departure.h"

#include "core/pg/bound.h"

#include <stdlib.h>

/* A subscriber that knows of no exact departures reads this as the sign of the oid. */
#define EXACT_MARK "+"

void departure_format(struct buffer *out, const struct departure *departure)
{
    buffer_format(out, "%s%u %s", departure->is_exact ? EXACT_MARK : "", departure->oid, departure->bound);
}

struct departure departure_parse(const char *text)
{
    char *end;
    uint32_t oid = (uint32_t)strtoul(text, &end, 10);
    bool has_bound = *end == ' ' && bound_is_plain(end + 1);
    return (struct departure){oid, has_bound ? end + 1 : "", has_bound && text[0] == EXACT_MARK[0]};
}
