#include "subscriber/sinks/postgres/loop.h"

#include "core/change/lineage.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/postgres/target.h"

static bool refuse(const struct subscription_config *config, const struct table_definition *table,
                   const char *into, const char *slot, struct error *err)
{
    error_set(err, ERROR_BLOCKING,
              "%s would be replicated in a loop: the source gets its rows from %s on the target",
              table->label, into);
    error_table(err, table->label);
    error_detail(err, "They leave the target through the slot %s, and would come back without end.", slot);
    error_hint(
        err,
        "Leave the table out of one of the publications, give it another name under \"into\", or drop one "
        "of the subscriptions. Then run \"runnel resume %s\".",
        config->name);
    return false;
}

/* A physical copy of a cluster has the same database ids, but not its slots. One that is on a standby shows
 * by its publication, and by the lock that its agent holds here. */
#define SLOTS                                                                                                                    \
    "FROM (SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database() AND NOT temporary"               \
    " UNION SELECT name FROM pg_publication, substring(pubname FROM '(.*)_inserts$') name, pg_locks WHERE locktype = 'advisory'" \
    "  AND (classid::int8::bit(32) || objid::int8::bit(32)) = ('x' || left(md5(name), 16))::bit(64)) slots"

bool loop_is_possible(struct pg *pg, bool *answer, struct error *err)
{
    return pg_query_bool(pg, "SELECT true " SLOTS " LIMIT 1", NO_PARAMS, answer, err);
}

bool loop_check(struct pg *pg, const struct subscription_config *config, const struct schema *schema,
                struct error *err)
{
    struct pg_identity target;
    if (!pg_identify(pg, &target, err))
        return false;
    /* fit_database() has better words for that. */
    if (target_is_source(&target, &schema->source))
        return true;
    PGresult *slots = pg_query(pg, "SELECT slot_name " SLOTS, NO_PARAMS, err);
    bool ok = slots != NULL;
    for (size_t i = 0; ok && i < schema->table_count; i++) {
        const struct table_definition *table = &schema->tables[i];
        struct placement placement = policy_for(config, table->schema, table->name);
        struct label into = name_label(placement.schema, placement.name);
        for (int row = 0; ok && row < PQntuples(slots); row++) {
            const char *slot = PQgetvalue(slots, row, 0);
            ok = !names_contain(&table->lineage, lineage_hop(&target, slot, into.text).text) ||
                 refuse(config, table, into.text, slot, err);
        }
    }
    PQclear(slots);
    return ok;
}
