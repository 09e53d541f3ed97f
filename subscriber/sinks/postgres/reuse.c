#include "subscriber/sinks/postgres/reuse.h"

#include "core/base/log.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/schema/known.h"

enum key_reuse reuse_of(const struct table_record *table)
{
    const struct table_policy *policy = &table->placement.policy;
    bool is_archive = table_record_keeps_past(table);
    bool was_replaced =
        table->has_former_rows && policy->dedup.is_default && (is_archive || table->origin_column[0] != '\0');
    bool was_broken = is_archive && json_object_get(table->source, FACT_BROKEN_AFTER) != NULL;
    if (!(was_replaced || was_broken) || policy->write == WRITE_HISTORY || table_record_collapses(table))
        return REUSE_HARMLESS;
    return flag_field(table->source, FACT_DISPLACES) ? REUSE_DISPLACES : REUSE_ASKS;
}

static void note_break(struct table_record *table, int64_t after_us)
{
    if (!table_record_keeps_past(table) || table->base.state == TABLE_COPYING)
        return;
    after_us =
        GREATER(GREATER(after_us, table->newest_time_us), number_field(table->source, FACT_BROKEN_AFTER));
    table_record_set_fact(table, FACT_BROKEN_AFTER, json_integer(after_us));
}

void reuse_note_break(const struct target_state *state, struct table_record *table)
{
    note_break(table, GREATER(state->base.marker.commit.time_us, state->base.complete_through_us));
}

void reuse_note_new_keys(const struct target_state *state, struct table_record *table)
{
    table_record_set_fact(table, FACT_RENUMBERED, json_true());
    reuse_note_break(state, table);
}

void reuse_note_gap(const struct target_state *state, struct table_record *table)
{
    /* A commit may carry any time that its writer chose, and a heartbeat has the clock's. */
    int64_t after_us = state->base.complete_through_us != 0 ? state->base.complete_through_us
                                                            : state->base.marker.commit.time_us;
    if (json_object_get(table->source, FACT_GAP_AFTER) == NULL)
        table_record_set_fact(table, FACT_GAP_AFTER, json_integer(after_us));
}

void reuse_guard_gap(struct table_record *table, const struct schema *now)
{
    const struct table_definition *source = now != NULL ? schema_table(now, table->base.label) : NULL;
    bool is_unbroken = now != NULL && now->source.started_us <= number_field(table->source, FACT_GAP_AFTER) &&
                       (source == NULL || known_is_of(json_object_get(table->source, "columns"), source));
    if (table->placement.policy.write != WRITE_HISTORY && !table_record_collapses(table) &&
        (!is_unbroken || reuse_of(table) != REUSE_HARMLESS))
        table_record_set_fact(table, FACT_ONLY_INSERTS, json_true());
}

/* A restored server keeps its ids, and its WAL may have grown past the marker again. All that shows then is
 * that it was started during the gap. A dump that is restored in place shows as tables with new oids. */
void reuse_note_snapshot(const struct target_state *state, struct table_record *table,
                         const struct schema *schema)
{
    const struct table_definition *source = schema_table(schema, table->base.label);
    const json_t *known = json_object_get(table->source, "columns");
    const json_t *gap = json_object_get(table->source, FACT_GAP_AFTER);
    if (gap != NULL && schema->source.started_us > json_integer_value(gap))
        note_break(table, json_integer_value(gap));
    if (source != NULL && (uint64_t)number_field(known, "source_id") == source->source_id &&
        !known_is_of(known, source))
        reuse_note_new_keys(state, table);
    table_record_set_fact(table, FACT_GAP_AFTER, NULL);
}

bool reuse_spares_extra(const struct table_record *table, int64_t now_us)
{
    return table->placement.policy.write == WRITE_MIRROR && table_record_retention_ms(table) != 0 &&
           now_us - table_record_retention_ms(table) * 1000 <= number_field(table->source, FACT_BROKEN_AFTER);
}

void reuse_ask(const struct target_state *state, const struct table_record *table, struct error *question)
{
    error_set(question, ERROR_BLOCKING,
              "the source may have reused keys of %s, and would overwrite rows that only the target has",
              table->base.label);
    error_table(question, table->base.label);
    /* One id for all partitions of a topic, so that one answer serves. */
    const char *name = state->config->name;
    error_identify(question, "reused keys %.*s %s", (int)strcspn(name, "#"), name, table->base.label);
    error_detail(
        question,
        "The source or that table may have been restored, replaced or reset since. So either those rows were updated, or a serial has given their keys out again. To have old and new rows side by side instead, give the table another \"into\"%s, or move the target's rows to other keys and resume.",
        state->config->is_of_fleet ? ", give the box another peer name" : "");
}

bool reuse_prepare(struct pg *pg, struct error *err)
{
    bool exists;
    return pg_query_bool(pg, "SELECT to_regclass('runnel.displaced') IS NOT NULL", NO_PARAMS, &exists, err) &&
           (exists ||
            pg_define(
                pg, err,
                "SELECT pg_advisory_xact_lock(('x' || left(md5('runnel displaced'), 16))::bit(64)::int8);"
                " CREATE TABLE IF NOT EXISTS runnel.displaced (subscription text NOT NULL, written_into text NOT NULL,"
                " old_row json NOT NULL, displaced_at timestamptz NOT NULL DEFAULT now())"));
}

bool reuse_accept(struct pg *pg, struct table_record *table, struct error *err)
{
    log_info("rows of %s that a reused key replaces are saved in runnel.displaced, as asked",
             table->base.label);
    table_record_set_fact(table, FACT_DISPLACES, json_true());
    return reuse_prepare(pg, err);
}

const char *reuse_statement(struct arena *arena, enum key_reuse reuse, const char *subscription,
                            const struct target_table *table, const char *rows)
{
    if (reuse != REUSE_DISPLACES)
        return arena_format(arena, "SELECT FROM %s LIMIT 1", rows);
    return arena_format(
        arena,
        "INSERT INTO runnel.displaced (subscription, written_into, old_row) SELECT %s, %s, pg_catalog.to_json(t.*) FROM %s",
        quote_literal(arena, subscription), quote_literal(arena, table->label), rows);
}

static const char *row_text(struct arena *arena, const struct mapping *mapping, const char *row,
                            bool only_key)
{
    struct buffer list = {0};
    for (size_t i = 0; i < mapping->column_count; i++)
        if (!only_key || mapping->columns[i].is_key)
            buffer_format(&list, "%s%s.%s", list.size > 0 ? ", " : "", row, mapping->targets[i]->quoted);
    return arena_format(arena, "ROW(%s)::text COLLATE \"C\"", arena_move_text(arena, &list));
}

bool reuse_meet_diff(const struct diff *diff, enum key_reuse reuse, const char *subscription, uint64_t *rows,
                     struct error *err)
{
    const struct mapping *mapping = diff->mapping;
    const struct target_table *table = mapping->table;
    struct arena arena = {0};
    const char *changed = arena_format(&arena, "%s t, %s p WHERE " DIFF_PRESENT_ROW " AND " DIFF_IS_CHANGED,
                                       diff->rows, diff->pairs);
    /* A missing row takes the place of a soft-deleted one with its key. */
    const char *revived =
        arena_format(&arena,
                     "%s t, %s p JOIN %s w ON " DIFF_WANTED_ROW " WHERE " DIFF_IS_MISSING " AND t." DELETED_AT
                     " IS NOT NULL%s AND %s = p.key AND %s <> %s",
                     table->rows, diff->pairs, diff->wanted, table->share.and_condition,
                     row_text(&arena, mapping, "t", true), row_text(&arena, mapping, "t", false),
                     row_text(&arena, mapping, "w", false));
    const char *const kinds[] = {changed, mapping->write == WRITE_SOFT_DELETE ? revived : NULL};
    bool ok = true;
    *rows = 0;
    for (size_t i = 0; ok && i < COUNT_OF(kinds) && kinds[i] != NULL; i++) {
        PGresult *result =
            pg_command(diff->pg, err, "%s", reuse_statement(&arena, reuse, subscription, table, kinds[i]));
        ok = result != NULL;
        *rows += ok ? pg_rows_affected(result) : 0;
        PQclear(result);
    }
    arena_free(&arena);
    return ok;
}
