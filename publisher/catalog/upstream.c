#include "publisher/catalog/upstream.h"

#include "core/change/lineage.h"

#define BY_LABEL(value)                                                                                      \
    "SELECT json_object_agg(written_into, " value ") FROM"                                                   \
    " (SELECT written_into, json_agg(hop ORDER BY hop) hops FROM runnel.lineage GROUP BY 1) t"

/* The view may just have gone with its last subscription. */
static json_t *or_retry(json_t *found, struct error *err)
{
    if (found == NULL && error_is_sqlstate(err, "42P01"))
        err->kind = ERROR_RETRY;
    return found;
}

json_t *upstream_read(struct pg *pg, bool as_digests, struct error *err)
{
    return or_retry(
        pg_query_json(pg, as_digests ? BY_LABEL("md5(hops::text)") : BY_LABEL("hops"), NO_PARAMS, err), err);
}

json_t *upstream_pulled_from(struct pg *pg, const char *url, struct error *err)
{
    return or_retry(
        pg_query_json(pg, "SELECT json_object_agg(written_into, true) FROM runnel.lineage WHERE hop = $1",
                      PARAMS(lineage_agent_hop(url).text), err),
        err);
}
