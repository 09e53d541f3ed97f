#include "subscriber/sinks/postgres/promotion.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/random.h"
#include "core/pg/inspect.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/sequences.h"

#include <string.h>

#define MICROSECONDS(time) "(extract(epoch FROM " time ") * 1000000)::int8"
/* A topic's later partitions are NAME#PARTITION. */
#define IS_OWN(column) "split_part(" column ", '#', 1) = $1"

/* clang-format off */
static const char look_query[] =
    "SELECT source_id, end_lsn - '0/0', jsonb_array_length(coalesce(positions, '[]')) > 0,"
    " EXISTS (SELECT FROM runnel.tables WHERE subscription = $1 AND origin_column <> ''), holders > 0, writers > 0"
    " FROM runnel.subscriptions, (SELECT count(*) holders, count(xact_start) writers FROM pg_locks l"
    "  LEFT JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND granted"
    "  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    "  AND (classid::int8::bit(32) || objid::int8::bit(32)) = " SQL_SUBSCRIPTION_LOCK ") sessions WHERE name = $1";

/* $2 says that gaps are allowed. A subscription with objects has `schema: full`. */
static const char check_query[] =
    "WITH s AS (SELECT * FROM runnel.subscriptions WHERE " IS_OWN("name") "),"
    " t AS (SELECT * FROM runnel.tables WHERE " IS_OWN("subscription") " AND NOT is_gone),"
    " whole AS (SELECT EXISTS (SELECT FROM runnel.objects WHERE subscription = $1) is_full)"
    " SELECT NOT $2::bool, 'the target has never been complete: its first copy is not finished',"
    "  'Restore a backup of the source instead, or add --allow-gaps to promote the target as it is.', NULL"
    "  FROM s WHERE complete_through IS NULL HAVING count(*) > 0"
    " UNION ALL (SELECT DISTINCT false, CASE WHEN is_copying THEN format('%s has only some of its rows: its copy is not finished', written_into)"
    "  WHEN is_suspended THEN format('%s has had no changes since it came into doubt: %s', written_into, doubt)"
    "  WHEN doubt IS NOT NULL THEN format('%s may differ from the source: %s', written_into, doubt)"
    "  WHEN lacks_indexes THEN format('%s lacks its indexes', written_into)"
    "  ELSE format('%s may lack its last updates and deletes, which the source does not send', written_into) END, '', NULL"
    "  FROM t WHERE is_copying OR doubt IS NOT NULL OR lacks_indexes OR source ? 'unproven' ORDER BY 2)"
    " UNION ALL (SELECT DISTINCT false, format('%s is behind the other tables', label), '', NULL"
    "  FROM s, jsonb_array_elements(positions) p, jsonb_array_elements_text(p -> 'tables') label ORDER BY 2)"
    " UNION ALL SELECT false, 'the target has not followed the last changes of the source''s schema, and may lack whole tables',"
    "  'Compare it with the applications'' migrations.', NULL FROM s WHERE needs_tables AND complete_through IS NOT NULL HAVING count(*) > 0"
    " UNION ALL SELECT false, format('the target lacks the changes that were skipped: %s', count(*)), 'They are in runnel.skipped.', NULL"
    "  FROM runnel.skipped WHERE " IS_OWN("subscription") " HAVING count(*) > 0"
    " UNION ALL SELECT false, format('the subscription %s writes this source''s changes here too, and goes on', name),"
    "  format('Run \"runnel promote %s\" as well.', name), NULL FROM runnel.subscriptions o WHERE name <> $1"
    "  AND strpos(name, '#') = 0 AND source_id = (SELECT source_id FROM s WHERE name = $1) AND positions IS DISTINCT FROM '[]'"
    " UNION ALL SELECT false, 'the defaults, constraints, views and triggers of the source were not replicated',"
    "  'Create those that the applications need, if the target lacks them.', NULL FROM whole WHERE NOT is_full"
    " UNION ALL SELECT false, format('no stream brings the contents of %s', string_agg(c.oid::regclass::text, ', ' ORDER BY relname)),"
    "  'Refresh the materialised views. Unlogged tables are empty.', NULL FROM whole, pg_class c"
    "  WHERE is_full AND (relkind = 'm' OR relkind = 'r' AND relpersistence = 'u') HAVING count(*) > 0"
    " UNION ALL SELECT false, format('the large objects that %s may name were not replicated', string_agg(DISTINCT written_into, ', ')), '', NULL"
    "  FROM t JOIN pg_attribute ON attrelid = target_oid::oid AND attnum > 0 JOIN pg_type y ON y.oid = atttypid"
    "  WHERE 'oid'::regtype IN (y.oid, typbasetype) HAVING count(*) > 0";

static const char times_query[] =
    "SELECT " MICROSECONDS("CASE WHEN every(complete_through IS NOT NULL) THEN min(complete_through) END") ","
    " " MICROSECONDS("max(commit_time)") " FROM runnel.subscriptions WHERE " IS_OWN("name");

static const char record_statement[] =
    "INSERT INTO runnel.promotions SELECT name, source_id, now(), '{}' FROM runnel.subscriptions WHERE name = $1"
    " ON CONFLICT (subscription, source_id) DO UPDATE SET promoted_at = now(), accepted_for = '{}'";
/* clang-format on */

/* When the promotion was that keeps this subscription from the source, or zero. */
static bool find_promotion(struct pg *pg, const char *name, uint64_t source_id, bool is_new, int64_t *time_us,
                           struct error *err)
{
    bool has_any;
    *time_us = 0;
    if (!pg_query_bool(pg, "SELECT to_regclass('runnel.promotions') IS NOT NULL", NO_PARAMS, &has_any, err))
        return false;
    if (!has_any)
        return true;
    PGresult *result = pg_query(
        pg,
        "SELECT " MICROSECONDS(
            "max(promoted_at)") " FROM runnel.promotions, split_part($1, '#', 1) own"
                                " WHERE own <> ALL (accepted_for) AND CASE WHEN $3::bool THEN source_id = $2::int8 ELSE subscription = own"
                                " AND source_id = (SELECT source_id FROM runnel.subscriptions WHERE name = own) END",
        PARAMS(name, pg_number((int64_t)source_id).text, is_new ? "true" : "false"), err);
    if (result != NULL)
        *time_us = pg_integer(result, 0, 0);
    PQclear(result);
    return result != NULL;
}

bool promotion_look(struct pg *pg, const char *name, struct promotion_look *look, struct error *err)
{
    bool has_schema;
    int64_t promoted_us;
    *look = (struct promotion_look){0};
    if (!target_state_find_schema(pg, &has_schema, err))
        return false;
    if (!has_schema)
        return true;
    PGresult *result = pg_query(pg, look_query, PARAMS(name), err);
    bool ok = result != NULL && find_promotion(pg, name, 0, false, &promoted_us, err);
    if (ok && PQntuples(result) > 0)
        *look = (struct promotion_look){.exists = true,
                                        .is_shared = pg_bool(result, 0, 3),
                                        .is_promoted = promoted_us != 0,
                                        .source_id = (uint64_t)pg_integer(result, 0, 0),
                                        .end_lsn = (uint64_t)pg_integer(result, 0, 1),
                                        .has_positions = pg_bool(result, 0, 2),
                                        .has_agent = pg_bool(result, 0, 4),
                                        .is_being_written = pg_bool(result, 0, 5)};
    PQclear(result);
    return ok;
}

bool promotion_check(struct pg *pg, const char *name, bool allows_gaps, struct findings *findings,
                     struct error *err)
{
    return inspect_by_query(pg, check_query, PARAMS(name, allows_gaps ? "true" : "false"), findings, err);
}

/* The new token comes first, so that the rows are final when they are read. Positions, even none, keep out a
 * release that knows no promotions. */
static bool shut_out_agents(struct pg *pg, const char *name, struct error *err)
{
    return pg_define_plainly(
               pg, err,
               "CREATE TABLE IF NOT EXISTS runnel.promotions (subscription text, source_id int8,"
               " promoted_at timestamptz NOT NULL, accepted_for text[] NOT NULL, PRIMARY KEY (subscription, source_id))") &&
           pg_run(pg,
                  "UPDATE runnel.subscriptions SET owner = $2::int8, positions_owner = $2::int8,"
                  " positions = coalesce(positions, '[]') WHERE " IS_OWN("name"),
                  PARAMS(name, pg_number((int64_t)random_id()).text), err) &&
           pg_run(pg, record_statement, PARAMS(name), err);
}

static json_t *new_report(struct pg *pg, const char *name, json_t *plan, struct error *err)
{
    int64_t promoted_us;
    PGresult *times = find_promotion(pg, name, 0, false, &promoted_us, err)
                          ? pg_query(pg, times_query, PARAMS(name), err)
                          : NULL;
    if (times == NULL)
        return NULL;
    json_t *report = json_pack("{so so so sI sO}", "time", clock_to_json(promoted_us), "complete_through",
                               clock_to_json(pg_integer(times, 0, 0)), "last_commit_time",
                               clock_to_json(pg_integer(times, 0, 1)), "sequences",
                               (json_int_t)json_object_size(plan), "sequence_values", plan);
    PQclear(times);
    return report;
}

/* A sequence is set whether or not the transaction commits, but only ever forward. */
json_t *promotion_run(struct pg *pg, const char *name, bool dry_run, struct findings *findings,
                      struct error *err)
{
    int64_t promoted_us;
    bool is_meant = !dry_run && findings_pass(findings, err);
    if (!target_state_begin_alone(pg, err) || !find_promotion(pg, name, 0, false, &promoted_us, err) ||
        (is_meant && promoted_us == 0 && !shut_out_agents(pg, name, err)))
        return NULL;
    json_t *plan = sequences_plan(pg, name, promoted_us != 0, findings, err);
    bool ok = plan != NULL;
    if (ok && is_meant && findings_pass(findings, err)) {
        ok = sequences_advance(pg, plan, err);
        crash_point("promotion_before_commit");
        ok = ok && pg_exec(pg, err, "COMMIT");
    } else if (ok) {
        ok = pg_exec(pg, err, "ROLLBACK");
    }
    json_t *report = ok ? new_report(pg, name, plan, err) : NULL;
    json_decref(plan);
    return report;
}

static void ask(const struct subscription_config *config, int64_t promoted_us, struct error *err)
{
    int length = (int)strcspn(config->name, "#");
    /* The first of a topic's partitions asks for all. */
    error_set(err, config->partition == 0 ? ERROR_BLOCKING : ERROR_RETRY,
              "the target was promoted at %s, and takes nothing more from this source",
              clock_format(promoted_us).text);
    error_identify(err, "promoted %lld", (long long)promoted_us);
    error_hint(
        err,
        "Run \"runnel drop %.*s\" to end the subscription. Or, to make the target a copy of the source again "
        "and lose what was written to it since, run \"runnel resume %.*s --accept %s\".",
        length, config->name, length, config->name, err->id);
}

bool promotion_heed(struct pg *pg, struct target_state *state, uint64_t source_id, bool is_new,
                    struct answers *answers, struct error *err)
{
    const struct subscription_config *config = state->config;
    int64_t promoted_us;
    if (!find_promotion(pg, config->name, source_id, is_new, &promoted_us, err))
        return false;
    if (promoted_us == 0)
        return true;
    struct error question;
    ask(config, promoted_us, &question);
    if (config->partition > 0 || !answers_has(answers, question.id, ANSWER_ACCEPT)) {
        *err = question;
        return false;
    }
    log_info("the promoted target follows its source again, as asked");
    EACH_RECORD (state, table) {
        table_record_mark_stale(table, "the target was promoted, and may have been written",
                                STALE_SUSPENDS | STALE_AGREED);
        reuse_note_break(state, table);
    }
    state->base.wants_all = true;
    if (!pg_exec(pg, err, "BEGIN") ||
        !pg_run(
            pg,
            "UPDATE runnel.promotions SET accepted_for = accepted_for || $1::text WHERE source_id = $2::int8",
            PARAMS(config->name, pg_number((int64_t)source_id).text), err) ||
        !target_state_save_and_commit(pg, state, err))
        return false;
    answers_use_up(answers, question.id);
    return true;
}
