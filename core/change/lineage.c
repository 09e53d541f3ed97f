#include "core/change/lineage.h"

#include "core/base/text.h"

#include <ctype.h>
#include <string.h>

struct hop lineage_hop(const struct pg_identity *database, const char *slot, const char *table_label)
{
    struct hop hop;
    text_format(hop.text, sizeof hop.text, "%llu %s %s", (unsigned long long)pg_database_id(database), slot,
                table_label);
    return hop;
}

struct hop lineage_agent_hop(const char *url)
{
    struct hop hop;
    const char *host = strstr(url, "://") + strlen("://");
    text_format(hop.text, sizeof hop.text, "agent %.*s", (int)strcspn(host, "/"), host);
    for (char *at = hop.text; *at != '\0'; at++)
        *at = (char)tolower((unsigned char)*at);
    return hop;
}
