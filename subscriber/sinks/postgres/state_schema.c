/* Creating, finding and dropping the target state's schema, and taking a subscription in it. */
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/pg/replica_mode.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/target_state.h"

#include <stdlib.h>

#define TARGET_STATE_VERSION 1

#define HELPER_LOCK "('x' || left(md5('runnel helper ' || $1), 16))::bit(64)"

static const char definitions[] =
    "CREATE TABLE runnel.format (version int PRIMARY KEY);"
    "CREATE TABLE runnel.subscriptions (name text PRIMARY KEY, owner int8 NOT NULL,"
    " source_id int8 NOT NULL DEFAULT 0, epoch int8 NOT NULL DEFAULT 0, timeline int8 NOT NULL DEFAULT 0,"
    " commit_lsn pg_lsn NOT NULL DEFAULT '0/0', end_lsn pg_lsn NOT NULL DEFAULT '0/0',"
    " block int8 NOT NULL DEFAULT 0, xid int8 NOT NULL DEFAULT 0, commit_time timestamptz, complete_through timestamptz,"
    " needs_tables bool NOT NULL DEFAULT true, first_oid int8 NOT NULL DEFAULT 0, topic text NOT NULL);"
    "CREATE VIEW runnel.completeness AS SELECT split_part(name, '#', 1) AS subscription,"
    " CASE WHEN every(complete_through IS NOT NULL) THEN min(complete_through) END AS complete_through"
    " FROM runnel.subscriptions GROUP BY 1;"
    "CREATE TABLE runnel.tables (subscription text, name text, schema_name text NOT NULL,"
    " table_name text NOT NULL, written_into text NOT NULL, written_as text NOT NULL,"
    " origin_column text NOT NULL, origin text NOT NULL,"
    " target_oid int8 NOT NULL, ledger_oid int8 NOT NULL, is_gone bool NOT NULL, is_owned bool NOT NULL,"
    " is_copying bool NOT NULL, lacks_indexes bool NOT NULL, was_empty bool NOT NULL,"
    " has_foreign_rows bool NOT NULL, has_former_rows bool NOT NULL,"
    " has_repeats bool NOT NULL, lacks_history bool NOT NULL,"
    " history_from timestamptz, rows_copied int8 NOT NULL, newest_time timestamptz, late_rows int8 NOT NULL,"
    " doubt text, is_suspended bool NOT NULL, is_agreed bool NOT NULL, is_unguarded bool NOT NULL,"
    " is_routine bool NOT NULL, is_filling bool NOT NULL, is_redoing bool NOT NULL,"
    " reaches_back bool NOT NULL, series jsonb NOT NULL,"
    " kept jsonb NOT NULL, source jsonb NOT NULL, PRIMARY KEY (subscription, name));"
    "CREATE UNIQUE INDEX a_table_has_one_owner ON runnel.tables (written_into, origin) WHERE is_owned AND NOT is_gone;"
    "CREATE VIEW runnel.lineage AS SELECT DISTINCT written_into, jsonb_array_elements_text(source -> 'lineage') hop"
    " FROM runnel.tables WHERE NOT is_gone; GRANT SELECT ON runnel.lineage TO PUBLIC;"
    "CREATE TABLE runnel.backfills (subscription text, table_name text, from_us int8, to_us int8,"
    " leaf int8 NOT NULL DEFAULT 0, next_page int8 NOT NULL DEFAULT 0, inserted int8 NOT NULL DEFAULT 0,"
    " updated int8 NOT NULL DEFAULT 0, is_done bool NOT NULL DEFAULT false,"
    " PRIMARY KEY (subscription, table_name, from_us, to_us));"
    "CREATE TABLE runnel.objects (subscription text, key text, origin text NOT NULL, source_digest text NOT NULL,"
    " target_digest text NOT NULL, PRIMARY KEY (subscription, key));"
    "CREATE TABLE runnel.ranges (subscription text, table_name text, leaf int8, first_page int8,"
    " end_page int8 NOT NULL, filenode int8 NOT NULL, cut int8 NOT NULL, row_count int8 NOT NULL,"
    " PRIMARY KEY (subscription, table_name, leaf, first_page));"
    "CREATE TABLE runnel.skipped (subscription text, number int8 GENERATED ALWAYS AS IDENTITY, id text NOT NULL,"
    " table_name text NOT NULL, key text NOT NULL, operation text NOT NULL, commit_lsn pg_lsn, old_row json,"
    " new_row json, sqlstate text, reason text NOT NULL, skipped_at timestamptz NOT NULL DEFAULT now(),"
    " PRIMARY KEY (subscription, number));";

static bool check_version(struct pg *pg, struct error *err)
{
    PGresult *result = pg_query(pg, "SELECT max(version) FROM runnel.format", NO_PARAMS, err);
    if (result == NULL) {
        if (error_is_sqlstate(err, "42501"))
            error_hint(err, "Connect as the role that owns the schema \"runnel\", or as a member of it.");
        return false;
    }
    long long version = pg_integer(result, 0, 0);
    PQclear(result);
    if (version == TARGET_STATE_VERSION)
        return true;
    error_set(err, ERROR_BLOCKING,
              "the target's schema \"runnel\" has format version %lld, and this Runnel knows only %d",
              version, TARGET_STATE_VERSION);
    error_hint(err, "Run the release of Runnel that wrote it, or a later one.");
    return false;
}

bool target_state_find_schema(struct pg *pg, bool *exists, struct error *err)
{
    return pg_query_bool(pg,
                         "SELECT true FROM pg_tables WHERE schemaname = 'runnel' AND tablename = 'format'",
                         NO_PARAMS, exists, err) &&
           (!*exists || check_version(pg, err));
}

static bool refuse_lock(const char *name, struct error *err)
{
    error_set(err, ERROR_RETRY, "another agent is applying the subscription %s to this target", name);
    error_hint(err, "This one takes over when that one is gone. For a second source, use another name.");
    return false;
}

bool target_state_lock_shared(struct pg *pg, const char *name, struct error *err)
{
    bool taken;
    return pg_query_bool(pg, "SELECT pg_try_advisory_lock_shared(" SQL_SUBSCRIPTION_LOCK "::int8)",
                         PARAMS(name), &taken, err) &&
           (taken || refuse_lock(name, err));
}

bool target_state_lock(struct pg *pg, const char *name, int *last_holder, struct error *err)
{
    char *lock = memory_format(SUBSCRIPTION_LOCK "%s", name);
    bool taken;
    bool ok = pg_try_lock(pg, lock, last_holder, &taken, err);
    free(lock);
    return ok && (taken || refuse_lock(name, err));
}

bool target_state_join(struct pg *pg, const char *name, struct error *err)
{
    return pg_run(pg, "SELECT pg_advisory_lock_shared(" HELPER_LOCK "::int8)", PARAMS(name), err);
}

bool target_state_end_helpers(struct pg *pg, const char *name, struct error *err)
{
    /* Those of another role may be out of reach. They can commit nothing, and time out. */
    return pg_run(
               pg,
               "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"
               " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
               " AND (classid::int8::bit(32) || objid::int8::bit(32)) = " HELPER_LOCK,
               PARAMS(name), err) ||
           error_is_sqlstate(err, "42501");
}

/* Whichever role publishes this database in turn must be able to read the lineage, and gets nothing else. */
static bool create_target_state(struct pg *pg, struct error *err)
{
    bool is_prepared;
    return pg_query_bool(pg, "SELECT to_regnamespace('runnel') IS NOT NULL", NO_PARAMS, &is_prepared, err) &&
           pg_define_plainly(pg, err, "%s%s INSERT INTO runnel.format VALUES (%d)",
                             is_prepared ? ""
                                         : "CREATE SCHEMA runnel; GRANT USAGE ON SCHEMA runnel TO PUBLIC;",
                             definitions, TARGET_STATE_VERSION);
}

/* An agent that knows no positions would skip those tables' changes. It cannot take such a subscription over,
 * for it does not set `positions_owner`, but it goes on with any other that writes this database. */
static bool add_positions(struct pg *pg, struct error *err)
{
    bool has_them;
    return pg_query_bool(pg,
                         "SELECT true FROM pg_attribute WHERE attrelid = 'runnel.subscriptions'::regclass"
                         " AND attname = 'positions'",
                         NO_PARAMS, &has_them, err) &&
           (has_them ||
            pg_define(
                pg, err,
                "ALTER TABLE runnel.subscriptions ADD positions jsonb, ADD positions_owner int8,"
                " ADD CONSTRAINT only_a_later_runnel_can_go_on CHECK (positions IS NULL OR positions_owner = owner)"));
}

/* A listing puts the types on record that an earlier release has made, while they are still like the
 * source's. */
static bool add_types(struct pg *pg, struct error *err)
{
    bool has_them;
    return pg_query_bool(pg, "SELECT to_regclass('runnel.types') IS NOT NULL", NO_PARAMS, &has_them, err) &&
           (has_them ||
            pg_define_plainly(
                pg, err,
                "CREATE TABLE runnel.types (subscription text, schema_name text, type_name text,"
                " source jsonb NOT NULL, PRIMARY KEY (subscription, schema_name, type_name)); " SET_OWN_PATH
                ";"
                " UPDATE runnel.subscriptions SET needs_tables = true WHERE topic = ''"));
}

static bool add_sequences(struct pg *pg, struct error *err)
{
    bool has_them;
    return pg_query_bool(pg, "SELECT to_regclass('runnel.sequences') IS NOT NULL", NO_PARAMS, &has_them,
                         err) &&
           (has_them ||
            pg_define_plainly(
                pg, err,
                "CREATE TABLE runnel.sequences (subscription text, schema_name text, sequence_name text, last_value int8,"
                " increment int8 NOT NULL, table_name text, column_name text, lsn pg_lsn NOT NULL,"
                " PRIMARY KEY (subscription, schema_name, sequence_name))"));
}

/* What the first release did not have. */
static bool add_later_parts(struct pg *pg, struct error *err)
{
    return add_positions(pg, err) && add_types(pg, err) && add_sequences(pg, err);
}

bool target_state_begin_alone(struct pg *pg, struct error *err)
{
    return pg_exec(
        pg, err,
        "BEGIN; SELECT pg_advisory_xact_lock(('x' || left(md5('runnel schema'), 16))::bit(64)::int8)");
}

bool target_state_complete_schema(struct pg *pg, struct error *err)
{
    bool exists;
    return target_state_begin_alone(pg, err) && target_state_find_schema(pg, &exists, err) &&
           (!exists || add_later_parts(pg, err)) && pg_exec(pg, err, "COMMIT");
}

bool target_state_take_over(struct pg *pg, const char *name, const char *topic, uint64_t *owner,
                            struct error *err)
{
    bool exists;
    *owner = random_id();
    return target_state_begin_alone(pg, err) && target_state_find_schema(pg, &exists, err) &&
           (exists || create_target_state(pg, err)) && add_later_parts(pg, err) &&
           pg_run(
               pg,
               "INSERT INTO runnel.subscriptions (name, owner, positions_owner, topic) VALUES ($1, $2::int8, $2::int8, $3)"
               " ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, positions_owner = excluded.owner, topic = excluded.topic",
               PARAMS(name, pg_number((int64_t)*owner).text, topic), err) &&
           pg_exec(pg, err, "COMMIT");
}

/* Whatever of the user's depends on the schema keeps it there. A function for replica mode is a grant, and
 * stays as other grants do, in the emptied schema. */
static bool drop_schema(struct pg *pg, struct error *err)
{
    bool has_grant;
    if (!pg_query_bool(pg,
                       "SELECT true FROM pg_proc WHERE pronamespace = 'runnel'::regnamespace"
                       " AND starts_with(proname, '" REPLICA_MODE_FUNCTION "') LIMIT 1",
                       NO_PARAMS, &has_grant, err))
        return false;
    if (pg_define_plainly(
            pg, err,
            "DROP VIEW runnel.completeness, runnel.lineage;"
            " DROP TABLE runnel.sequences, runnel.types, runnel.objects, runnel.backfills, runnel.skipped, runnel.ranges, runnel.tables,"
            " runnel.subscriptions, runnel.format;%s",
            has_grant ? "" : " DROP SCHEMA runnel"))
        return true;
    return err->kind == ERROR_BLOCKING;
}

bool target_state_drop(struct pg *pg, const char *name, struct error *err)
{
    bool is_in_use;
    return target_state_begin_alone(pg, err) && add_later_parts(pg, err) &&
           pg_run(pg,
                  "WITH k AS (DELETE FROM runnel.skipped WHERE split_part(subscription, '#', 1) = $1),"
                  " o AS (DELETE FROM runnel.objects WHERE subscription = $1),"
                  " q AS (DELETE FROM runnel.sequences WHERE subscription = $1),"
                  " y AS (DELETE FROM runnel.types WHERE subscription = $1),"
                  " r AS (DELETE FROM runnel.ranges WHERE split_part(subscription, '#', 1) = $1),"
                  " b AS (DELETE FROM runnel.backfills WHERE split_part(subscription, '#', 1) = $1),"
                  " t AS (DELETE FROM runnel.tables WHERE split_part(subscription, '#', 1) = $1)"
                  " DELETE FROM runnel.subscriptions WHERE split_part(name, '#', 1) = $1",
                  PARAMS(name), err) &&
           pg_query_bool(pg, "SELECT true FROM runnel.subscriptions LIMIT 1", NO_PARAMS, &is_in_use, err) &&
           (is_in_use || drop_schema(pg, err)) && pg_exec(pg, err, "COMMIT");
}
