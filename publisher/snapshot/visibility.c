#include "publisher/snapshot/visibility.h"

#include "core/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* The text is "xmin:xmax:running,running". */
struct visibility visibility_parse(const char *text)
{
    struct visibility visibility = {0};
    const char *colon = strchr(text, ':');
    char *end = NULL;
    if (colon != NULL)
        visibility.xmax = strtoull(colon + 1, &end, 10);
    while (end != NULL && end[0] != '\0' && end[1] != '\0')
        *ARRAY_PUSH(visibility.running, visibility.running_count) = strtoull(end + 1, &end, 10);
    return visibility;
}

struct visibility visibility_parse_standby(const char *text, const char *ended)
{
    struct visibility visibility = {.xmax = strtoull(text, NULL, 10)};
    for (char *end; *ended != '\0'; ended = end + (*end != '\0'))
        *ARRAY_PUSH(visibility.ended, visibility.ended_count) = strtoull(ended, &end, 10);
    return visibility;
}

void visibility_free(struct visibility *visibility)
{
    free(visibility->ended);
    free(visibility->running);
    *visibility = (struct visibility){0};
}

static int compare_xids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool visibility_has_ended(const struct visibility *visibility, uint64_t xid)
{
    for (size_t i = 0; i < visibility->ended_count; i++)
        if (visibility->ended[i] == xid)
            return true;
    return xid < visibility->xmax &&
           (visibility->running_count == 0 ||
            bsearch(&xid, visibility->running, visibility->running_count, sizeof xid, compare_xids) == NULL);
}

uint64_t xid_widen(uint32_t xid, uint64_t near)
{
    return near + (uint64_t)(int64_t)(int32_t)(xid - (uint32_t)near);
}
