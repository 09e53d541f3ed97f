#include "subscriber/sinks/postgres/partition_states.h"

#include "core/base/text.h"
#include "core/pg/lsn.h"

#include <stdlib.h>

/* The names of partitions $2 to $3 of the subscription $1. */
#define NAMES                                                                                                \
    "ARRAY(SELECT $1::text || CASE WHEN p > 0 THEN '#' || p ELSE '' END FROM generate_series($2::int, $3::int) p)"
/* Whether all tables of the subscription `s` have come as far. An older release's row has no `positions`. */
#define HAS_REACHED(lsn)                                                                                             \
    "s.end_lsn >= " lsn                                                                                              \
    " AND NOT EXISTS (SELECT FROM jsonb_path_query(to_jsonb(s), '$.positions[*].end_lsn') p WHERE p::numeric < " lsn \
    " - '0/0')"

bool partition_states_has_reached(struct pg *pg, const char *name, int count, int partition,
                                  uint64_t position, bool *answer, struct error *err)
{
    return pg_query_bool(
        pg,
        "SELECT count(*) = $3::int - $2::int + 1 FROM runnel.subscriptions s WHERE name = ANY (" NAMES
        ") AND " HAS_REACHED("$4::pg_lsn"),
        PARAMS(name, partition == 0 ? "1" : "0", pg_number(partition == 0 ? count - 1 : 0).text,
               lsn_format(position).text),
        answer, err);
}

bool partition_states_complete_through(struct pg *pg, const char *name, int count, int64_t *time_us,
                                       struct error *err)
{
    PGresult *result =
        pg_query(pg,
                 "SELECT (extract(epoch FROM min(complete_through)) * 1e6)::int8, count(complete_through)"
                 " FROM runnel.subscriptions WHERE name = ANY (" NAMES ")",
                 PARAMS(name, "0", pg_number(count - 1).text), err);
    *time_us = result != NULL && pg_integer(result, 0, 1) == count ? pg_integer(result, 0, 0) : 0;
    PQclear(result);
    return result != NULL || error_is_sqlstate(err, "42P01");
}

bool partition_states_is_at(struct pg *pg, const char *name, int count, const uint64_t *positions,
                            bool *answer, struct error *err)
{
    struct buffer list = {0};
    for (int i = 0; i < count; i++)
        buffer_format(&list, "%s%s", i > 0 ? "," : "", lsn_format(positions[i]).text);
    bool ok = pg_query_bool(pg,
                            "SELECT count(*) = $3::int + 1 FROM unnest(" NAMES
                            ", string_to_array($4, ',')::pg_lsn[]) goal(name, lsn)"
                            " JOIN runnel.subscriptions s USING (name) WHERE " HAS_REACHED("lsn"),
                            PARAMS(name, "0", pg_number(count - 1).text, buffer_text(&list)), answer, err);
    buffer_free(&list);
    return ok;
}

bool partition_states_check_topic(struct pg *pg, const struct subscription_config *config, bool *is_anothers,
                                  struct error *err)
{
    bool exists;
    if (!target_state_find_schema(pg, &exists, err))
        return false;
    if (!exists)
        return true;
    const char *topic = policy_topic(config);
    PGresult *other =
        pg_query(pg, "SELECT topic FROM runnel.subscriptions WHERE name = $1 AND topic <> $2 AND epoch <> 0",
                 PARAMS(config->name, topic), err);
    *is_anothers = other != NULL && PQntuples(other) > 0;
    if (*is_anothers) {
        const char *former = PQgetvalue(other, 0, 0);
        error_set(err, ERROR_BLOCKING,
                  "on the target, the subscription %s comes from %s%s, not from the topic %s", config->name,
                  former[0] != '\0' ? "the topic " : "a publisher", former, topic);
        error_hint(
            err,
            "For a second feed, use another name. To move over, stop the other readers and run \"runnel resume %s --accept %s\", which makes the tables what this topic has.",
            config->name, err->id);
    }
    bool ok = other != NULL && !*is_anothers;
    PQclear(other);
    return ok;
}

bool partition_states_start_over(struct pg *pg, const struct subscription_config *config, struct error *err)
{
    return pg_run(
        pg,
        "WITH t AS (DELETE FROM runnel.tables WHERE starts_with(subscription, $1 || '#')),"
        " s AS (DELETE FROM runnel.subscriptions WHERE starts_with(name, $1 || '#'))"
        " UPDATE runnel.subscriptions SET topic = $2, owner = 0, epoch = 0, commit_lsn = '0/0', end_lsn = '0/0',"
        " complete_through = NULL, positions = NULL WHERE name = $1",
        PARAMS(config->name, policy_topic(config)), err);
}

bool partition_states_check_table(const struct target *target, const struct subscription_config *config,
                                  const struct target_table *table, struct error *err)
{
    if (config->partitions <= 1 || target->is_replica || table->references.count == 0)
        return true;
    error_set(
        err, ERROR_BLOCKING,
        "%s has a foreign key on the target, and the topic's partitions bring its rows and their parents in no order",
        table->label);
    error_table(err, table->source_label);
    error_hint(
        err,
        "Let the role set session_replication_role, drop the foreign key on the target, or send to a topic of one partition.");
    return false;
}

bool partition_states_find_rename(struct pg *pg, const struct subscription_config *config,
                                  const struct table_record *table, bool *is_renamed, struct error *err)
{
    *is_renamed = false;
    return config->partitions <= 1 ||
           pg_query_bool(pg,
                         "SELECT true FROM runnel.tables WHERE subscription = split_part($1, '#', 1)"
                         " AND subscription <> $1 AND target_oid = $2::int8 AND name <> $3 AND NOT is_gone",
                         PARAMS(config->name, pg_number(table->target_oid).text, table->base.label),
                         is_renamed, err);
}

/* It infers no deletes, so it owns nothing. */
static const char adopt_statement[] =
    "INSERT INTO runnel.tables SELECT (jsonb_populate_record(t, jsonb_build_object('subscription', $1::text,"
    " 'is_owned', false, 'late_rows', 0))).* FROM runnel.tables t"
    " WHERE subscription = split_part($1, '#', 1) AND NOT is_gone AND $2::jsonb ? name";

bool partition_states_follow_snapshot(struct pg *pg, struct target_state *state,
                                      const struct snapshot *snapshot, struct error *err)
{
    const struct schema *schema = snapshot->schema;
    json_t *sent = json_array();
    json_t *kept = json_array();
    state_want_only(&state->base, NULL);
    for (const struct table_definition *table = schema->tables; table < schema->tables + schema->table_count;
         table++) {
        json_array_append_new(table->lacks_rows ? kept : sent, text_to_json(table->label));
        state->base.wants_all |= table->lacks_rows && target_state_table(state, table->label) == NULL;
    }
    for (size_t i = 0; i < snapshot->others.count; i++) {
        json_array_append_new(kept, text_to_json(snapshot->others.items[i]));
        state->base.wants_all |= target_state_table(state, snapshot->others.items[i]) == NULL;
    }
    char *sent_text = json_dumps(sent, 0);
    char *kept_text = json_dumps(kept, 0);
    const char *name = state->config->name;
    bool ok = pg_exec(pg, err, "BEGIN") && target_state_save(pg, state, &state->base.marker, err) &&
              pg_run(pg, "DELETE FROM runnel.tables WHERE subscription = $1 AND NOT $2::jsonb ? name",
                     PARAMS(name, kept_text), err);
    PGresult *adopted = ok ? pg_query(pg, adopt_statement, PARAMS(name, sent_text), err) : NULL;
    state->base.wants_all |= adopted != NULL && (size_t)pg_rows_affected(adopted) < json_array_size(sent);
    ok = adopted != NULL && target_state_save_and_commit(pg, state, err);
    PQclear(adopted);
    free(kept_text);
    free(sent_text);
    json_decref(kept);
    json_decref(sent);
    return ok;
}
