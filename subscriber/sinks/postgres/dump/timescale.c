#include "subscriber/sinks/postgres/dump/timescale.h"

#include "core/base/buffer.h"
#include "core/base/memory.h"
#include "core/pg/quote.h"

#include <stdlib.h>

/* clang-format off */
/* `ht` has each hypertable, under its aggregate's name if it stores one. */
#define WITH_HYPERTABLES \
    "WITH ht AS (SELECT h.id, a.raw_hypertable_id raw_id, a.materialized_only, c.oid relid, c.oid::regclass::text store, view_definition," \
    "  coalesce(v.oid, c.oid)::regclass::text name, CASE WHEN v.oid IS NULL THEN 'TABLE' ELSE 'MATERIALIZED VIEW' END kind," \
    "  coalesce(i.compression_enabled, t.compression_enabled) compresses, e.extnamespace::regnamespace home, v.oid view," \
    "  d.column_name, d.column_type FROM pg_extension e, _timescaledb_catalog.hypertable h" \
    " JOIN pg_namespace n ON n.nspname = h.schema_name JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = h.table_name" \
    " LEFT JOIN _timescaledb_catalog.continuous_agg a ON a.mat_hypertable_id = h.id" \
    " LEFT JOIN pg_class v ON v.relname = a.user_view_name AND v.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = a.user_view_schema)" \
    " LEFT JOIN timescaledb_information.continuous_aggregates i ON (view_schema, view_name) = (a.user_view_schema, a.user_view_name)" \
    " LEFT JOIN timescaledb_information.hypertables t ON (t.hypertable_schema, t.hypertable_name) = (h.schema_name, h.table_name)," \
    " LATERAL (SELECT * FROM _timescaledb_catalog.dimension WHERE hypertable_id = h.id ORDER BY id LIMIT 1) d" \
    " WHERE extname = 'timescaledb' AND (v.oid IS NOT NULL OR t.hypertable_name IS NOT NULL))," \
    " base AS (WITH RECURSIVE up(id, above) AS (SELECT id, id FROM ht UNION SELECT up.id, raw_id FROM up JOIN ht ON ht.id = above)" \
    "  SELECT up.id, name FROM up JOIN ht ON ht.id = above WHERE raw_id IS NULL)"

/* Each branch gives a rank, the hypertable, the entry's type and name, its statements and their undoing. */
static const char tables_branches[] =
    "SELECT 1, ht.id, 'HYPERTABLE', name, string_agg(concat(format('SELECT %s.%s(%L, %L::name, if_not_exists => true, ', home,"
    "  CASE WHEN d.column_name = ht.column_name THEN 'create_hypertable' ELSE 'add_dimension' END, name, d.column_name),"
    "  'number_partitions => ' || num_slices, 'chunk_time_interval => ' || interval_length,"
    "  CASE WHEN partitioning_func <> 'get_partition_hash' THEN format(', %spartitioning_func => %L', CASE WHEN d.column_name = ht.column_name"
    "   THEN 'time_' END, format('%I.%I', partitioning_func_schema, partitioning_func)) END,"
    "  CASE WHEN d.column_name = ht.column_name THEN ', create_default_indexes => false, migrate_data => true' END, ');',"
    "  format(' SELECT %s.%s(%L, %s, %L);', home, CASE WHEN num_slices IS NULL THEN 'set_chunk_time_interval' ELSE 'set_number_partitions' END,"
    "   name, coalesce(interval_length, num_slices), d.column_name),"
    "  CASE WHEN integer_now_func IS NOT NULL THEN format(' SELECT %s.set_integer_now_func(%L, %L, true);', home, name,"
    "   format('%I.%I', integer_now_func_schema, integer_now_func)) END), ' ' ORDER BY d.id), ''"
    "  FROM ht JOIN _timescaledb_catalog.dimension d ON d.hypertable_id = ht.id WHERE view IS NULL GROUP BY ht.id, name"
    " UNION ALL SELECT 0, id, 'CAGG', name, format('CREATE MATERIALIZED VIEW %s WITH (timescaledb.continuous, timescaledb.create_group_indexes = false)"
    " AS %s WITH NO DATA;', name, rtrim(view_definition, ';')), format('DROP MATERIALIZED VIEW %s CASCADE;', name) FROM ht WHERE view IS NOT NULL"
    " UNION ALL SELECT 2, id, 'TIMESCALE', name || ': real time', format('ALTER %s %s SET (timescaledb.materialized_only = %s);', kind, name,"
    "  materialized_only::text), '' FROM ht WHERE view IS NOT NULL"
    " UNION ALL SELECT 2, id, 'TIMESCALE', format('%s: index on %s', name, what), format('CREATE INDEX ON %s USING %s;', name, what), ''"
    "  FROM ht JOIN pg_index ON indrelid = relid, substring(pg_get_indexdef(indexrelid) from ' USING (.*)') what"
    "  WHERE view IS NOT NULL AND what <> format('btree (%I DESC)', column_name)"
    " UNION ALL SELECT 3, id, 'TIMESCALE', name || ': compression', concat(format('ALTER %s %s SET (timescaledb.compress', kind, name),"
    "  ', timescaledb.compress_segmentby = ' || quote_literal(segmentby), ', timescaledb.compress_orderby = ' || quote_literal(orderby),"
    "  ', timescaledb.compress_chunk_time_interval = ' || quote_literal(compress_interval_length), ');'), ''"
    "  FROM ht LEFT JOIN timescaledb_information.hypertable_compression_settings ON hypertable = relid WHERE compresses";

/* A policy's offsets are intervals, or numbers for an integer time. What else its config has is merged in. */
static const char jobs_branches[] =
    "WITH job AS (SELECT j.*, ht.id, name, home, view, substring(proc_name from '^policy_(retention|compression|reorder|refresh_continuous_aggregate)$') policy,"
    "  config - '{hypertable_id,mat_hypertable_id}'::text[] own FROM timescaledb_information.jobs j"
    "  JOIN ht ON ht.id = coalesce(config ->> 'hypertable_id', config ->> 'mat_hypertable_id')::int WHERE proc_schema ~ '^_timescaledb_'),"
    " found AS (SELECT *, format('FROM timescaledb_information.jobs WHERE proc_name = %L AND to_regclass(format(''%%I.%%I'', hypertable_schema, hypertable_name))"
    " = %L::regclass AND config @> %L', proc_name, name, own) same, policy = 'retention' AND view IS NULL waits FROM job WHERE policy IS NOT NULL)"
    " SELECT 4, id, 'TIMESCALE', format('%s: %s policy %s', name, policy, own), format('SELECT %s.alter_job(%1$s.add_%s_policy(%L, %s%s), schedule_interval => %L, scheduled => %s);',"
    "  home, replace(policy, 'refresh_', ''), name, (SELECT string_agg(format('%s => %s', key, CASE jsonb_typeof(value) WHEN 'number' THEN value::text"
    "   WHEN 'boolean' THEN value::text WHEN 'null' THEN 'NULL' ELSE quote_literal(value #>> '{}') || CASE WHEN key <> 'index_name' THEN '::interval' ELSE '' END END), ', ' ORDER BY key)"
    "   FROM jsonb_each(own) WHERE key ~ '_(after|before|offset)$|^(index_name|buckets_per_batch|max_batches_per_execution|refresh_newest_first)$'),"
    "  CASE WHEN policy ~ '^refresh' THEN format(', schedule_interval => %L', schedule_interval) END, schedule_interval, (scheduled AND NOT waits)::text),"
    "  format('SELECT %s.delete_job(job_id) %s;', home, same) FROM found"
    " UNION ALL SELECT 5, id, 'CUTOVER', name || ': running retention', format('SELECT %s.alter_job(job_id, scheduled => true) %s;', home, same), ''"
    "  FROM found WHERE waits AND scheduled"
    " UNION ALL SELECT 5, NULL, 'CUTOVER', format('job %I.%I %s', proc_schema, proc_name, config), format('SELECT %s.add_job(%L, %L, %L, scheduled => %s);',"
    "  extnamespace::regnamespace, format('%I.%I', proc_schema, proc_name), schedule_interval, config, scheduled::text),"
    "  format('SELECT %s.delete_job(job_id) FROM timescaledb_information.jobs WHERE (proc_schema, proc_name) = (%L, %L) AND config IS NOT DISTINCT FROM %L;',"
    "   extnamespace::regnamespace, proc_schema, proc_name, config)"
    "  FROM timescaledb_information.jobs, pg_extension WHERE extname = 'timescaledb' AND proc_schema !~ '^_timescaledb_'";

static const char facts_query[] = WITH_HYPERTABLES
    " SELECT json_agg(json_build_object('type', type, 'name', e.name, 'sql', sql, 'undo', undo, 'base', base.name, 'relation', ht.name,"
    " 'view', view::int8) ORDER BY rank, id, e.name) FROM (%s UNION ALL (%s)) e(rank, id, type, name, sql, undo)"
    " LEFT JOIN base USING (id) LEFT JOIN ht USING (id)";

/* By name, parents first. "end" is SQL for where it is filled to, or null. */
static const char aggregates_query[] = WITH_HYPERTABLES
    " SELECT json_object_agg(ht.name, json_build_object('home', ht.home, 'store', ht.store, 'bucket', quote_ident(ht.column_name),"
    " 'oldest', format('SELECT quote_nullable(min(%I)) FROM %s', raw.column_name, raw.store), 'type', ht.column_type,"
    " 'columns', (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = ht.view AND attnum > 0),"
    " 'end', CASE WHEN mark <= CASE ht.column_type WHEN 'int2'::regtype THEN -32768 WHEN 'int4'::regtype THEN -2147483648 ELSE -210866803200000000 END THEN NULL"
    "  WHEN ht.column_type::text ~ 'int' THEN format('%L::%s', mark, ht.column_type)"
    "  ELSE format('%L::%s', _timescaledb_functions.to_timestamp(mark), ht.column_type) END) ORDER BY ht.id)"
    " FROM ht JOIN ht raw ON raw.id = ht.raw_id, _timescaledb_functions.cagg_watermark(ht.id) mark";
/* clang-format on */

static json_t *ask(struct pg *pg, const char *query, struct error *err)
{
    bool is_installed;
    if (!pg_query_bool(pg, "SELECT true FROM pg_extension WHERE extname = 'timescaledb'", NO_PARAMS,
                       &is_installed, err))
        return NULL;
    return is_installed ? pg_query_json(pg, query, NO_PARAMS, err) : json_null();
}

json_t *dump_timescale_read(struct pg *pg, struct error *err)
{
    char *query = memory_format(facts_query, tables_branches, jobs_branches);
    json_t *facts = ask(pg, query, err);
    free(query);
    return facts;
}

static void add_entries(struct survey *survey, const json_t *facts, bool are_aggregates)
{
    struct arena *arena = &survey->script.arena;
    size_t i;
    const json_t *fact;
    json_array_foreach (facts, i, fact) {
        const char *type = arena_string(arena, text_field(fact, "type"));
        if (text_equal(type, "CAGG") == are_aggregates &&
            json_object_get(survey->left_out, text_field(fact, "base")) == NULL)
            script_add(&survey->script,
                       (struct dump_entry){.type = type,
                                           .schema = "",
                                           .name = arena_string(arena, text_field(fact, "name")),
                                           .owner = "",
                                           .subject = "",
                                           .identity = "",
                                           .settings = "",
                                           .sql = arena_string(arena, text_field(fact, "sql")),
                                           .undo = arena_string(arena, text_field(fact, "undo")),
                                           .is_late = !text_equal(type, "HYPERTABLE")});
    }
}

void dump_timescale_add_first(struct survey *survey, const json_t *facts)
{
    add_entries(survey, facts, true);
}

/* TimescaleDB refuses the word. Blanks keep the entry's `first_size`. */
static void strike_only(struct arena *arena, struct dump_entry *entry, const char *table)
{
    const char *words = arena_format(arena, "TABLE ONLY %s", table);
    const char **texts[] = {&entry->sql, &entry->undo};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        for (const char *at = *texts[i]; at != NULL && (at = strstr(at, words)) != NULL; at++)
            if (strchr(" \n", at[strlen(words)]) != NULL)
                memset((char *)at + strlen("TABLE "), ' ', strlen("ONLY"));
}

/* The dump has it as a view of its store. Only its owner is left of that. */
static void keep_owner(struct arena *arena, struct dump_entry *entry, const char *name, bool is_left_out)
{
    entry->type = "TIMESCALE";
    entry->sql = is_left_out ? ""
                             : arena_format(arena, "ALTER MATERIALIZED VIEW %s OWNER TO %s;", name,
                                            quote_name(arena, entry->owner));
    entry->undo = "";
    entry->catalog = 0;
    entry->is_late = true;
}

/* A view that may read an aggregate, or another such view, comes after it. */
static void put_off_views(struct script *script)
{
    struct dump_entry *end = script->entries + script->count;
    for (const struct dump_entry *late = script->entries; late != end; late++) {
        if (!late->is_late || !entry_is(late, "CAGG,VIEW,MATERIALIZED VIEW"))
            continue;
        for (struct dump_entry *entry = script->entries; entry != end; entry++)
            entry->is_late |=
                entry_is(entry, "VIEW,MATERIALIZED VIEW") && strstr(entry->sql, late->name) != NULL;
    }
}

static bool has_aggregates(const struct script *script)
{
    return script->count > 0 && entry_is(script->entries, "CAGG");
}

void dump_timescale_add_last(struct survey *survey, const json_t *facts)
{
    struct script *script = &survey->script;
    size_t i;
    const json_t *fact;
    json_array_foreach (facts, i, fact) {
        const char *type = text_field(fact, "type");
        for (struct dump_entry *entry = script->entries; entry != script->entries + script->count; entry++) {
            if (text_equal(type, "HYPERTABLE") &&
                entry_is(entry, "TABLE,CONSTRAINT,FK CONSTRAINT,CHECK CONSTRAINT,INDEX,DETAIL"))
                strike_only(&script->arena, entry, text_field(fact, "name"));
            else if (text_equal(type, "CAGG") && entry_is(entry, "VIEW") &&
                     entry->oid == number_field(fact, "view"))
                keep_owner(&script->arena, entry, text_field(fact, "name"),
                           json_object_get(survey->left_out, text_field(fact, "base")) != NULL);
        }
    }
    if (has_aggregates(script))
        put_off_views(script);
    add_entries(survey, facts, false);
}

static bool copy_old_buckets(struct mirror *mirror, const json_t *aggregate, const json_t *there,
                             struct error *err)
{
    struct pg *pg = mirror->target->pg;
    char *oldest = pg_query_text(mirror->source_pg, text_field(aggregate, "oldest"), NO_PARAMS, err);
    if (oldest == NULL)
        return false;
    const char *columns = text_field(aggregate, "columns");
    const char *is_old = arena_format(&mirror->arena, "(%s > %s::%s) IS NOT TRUE",
                                      text_field(aggregate, "bucket"), oldest, text_field(aggregate, "type"));
    free(oldest);
    uint64_t rows;
    return pg_exec(pg, err, "BEGIN; DELETE FROM %s WHERE %s; COPY %s (%s) FROM STDIN",
                   text_field(there, "store"), is_old, text_field(there, "store"), columns) &&
           pg_copy_out(mirror->source_pg,
                       arena_format(&mirror->arena, "COPY (SELECT %s FROM %s WHERE %s) TO STDOUT", columns,
                                    text_field(aggregate, "store"), is_old),
                       pg_copy_receiver(pg), err) &&
           pg_copy_end(pg, &rows, err) && target_state_commit(pg, mirror->state, err);
}

bool dump_timescale_fill(struct mirror *mirror, bool takes_all, struct error *err)
{
    if (!has_aggregates(&mirror->source.script))
        return true;
    struct pg *pg = mirror->target->pg;
    json_t *wanted = ask(mirror->source_pg, aggregates_query, err);
    json_t *present = wanted != NULL ? ask(pg, aggregates_query, err) : NULL;
    bool ok = present != NULL;
    const char *name;
    json_t *aggregate;
    json_object_foreach (wanted, name, aggregate) {
        const json_t *there = json_object_get(present, name);
        if (!ok || there == NULL || text_field(aggregate, "end")[0] == '\0' ||
            (!takes_all && text_field(there, "end")[0] != '\0') ||
            json_object_get(mirror->records, arena_format(&mirror->arena, "CAGG %s", name)) == NULL)
            continue;
        ok = pg_exec(pg, err, "CALL %s.refresh_continuous_aggregate(%s, NULL, %s)", text_field(there, "home"),
                     quote_literal(&mirror->arena, name), text_field(aggregate, "end")) &&
             copy_old_buckets(mirror, aggregate, there, err);
        if (!ok)
            error_context(err, "cannot fill the continuous aggregate %s", name);
    }
    json_decref(present);
    json_decref(wanted);
    return ok;
}
