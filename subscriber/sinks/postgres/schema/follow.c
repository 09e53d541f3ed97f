#include "subscriber/sinks/postgres/schema/follow.h"

#include "core/base/crash.h"
#include "core/base/json_pool.h"
#include "core/base/log.h"
#include "core/change/name.h"
#include "core/change/record.h"
#include "subscriber/distrust.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/former_names.h"
#include "subscriber/sinks/postgres/guard.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/schema/columns.h"
#include "subscriber/sinks/postgres/schema/dependents.h"
#include "subscriber/sinks/postgres/schema/evidence.h"
#include "subscriber/sinks/postgres/schema/keys.h"
#include "subscriber/sinks/postgres/schema/known.h"
#include "subscriber/sinks/postgres/schema/own_columns.h"
#include "subscriber/sinks/postgres/schema/renames.h"
#include "subscriber/sinks/postgres/schema/types.h"

#define MALFORMED_VALUE "22P02"

static bool begin(struct pg *pg, struct error *err)
{
    return pg_exec(pg, err, "BEGIN; " SET_BRIEF_LOCK_TIMEOUT);
}

static bool commit(struct pg *pg, struct target_state *state, struct error *err)
{
    if (!target_state_save(pg, state, &state->base.marker, err))
        return false;
    crash_point("altered_before_commit");
    return pg_exec(pg, err, "COMMIT");
}

/* At a change */

/* Names the built-in types of the columns that are to be added on the word of a shape alone. */
static bool complete_columns(struct alteration *alteration, struct column_definition *columns,
                             struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < alteration->column_count; i++) {
        if (columns[i].type.name != NULL || tables_column(alteration->table, columns[i].name) != NULL)
            continue;
        json_t *type = pg_query_json(
            alteration->pg,
            "SELECT json_build_object('name', typname) FROM pg_type WHERE oid = $1::oid AND oid < 10000",
            PARAMS(pg_number(columns[i].type.oid).text), err);
        if (type == NULL)
            return false;
        columns[i].type.schema = "pg_catalog";
        columns[i].type.name = json_is_object(type) ? arena_string(arena, text_field(type, "name")) : NULL;
        json_decref(type);
    }
    return true;
}

/* Changes go by name, so they may not fit where the source has passed names around. */
static bool has_moved_names(const json_t *known, const struct table_definition *source)
{
    for (size_t i = 0; source != NULL && i < source->column_count; i++) {
        const json_t *entry = known_column(known, source->columns[i].name);
        if (entry != NULL && number_field(entry, "number") != source->columns[i].number)
            return true;
    }
    return false;
}

/* It may have been renamed since. */
static const struct table_definition *find_source(const struct schema *schema, const struct shape *shape)
{
    for (size_t i = 0; shape->oid != 0 && i < schema->table_count; i++)
        if (schema->tables[i].oid == shape->oid)
            return &schema->tables[i];
    return schema_table(schema, name_label(shape->schema, shape->table).text);
}

/* The definition may be of a later time, so its keys count only if the shape names its rows by the same. */
static bool has_keys_of(const struct shape *shape, const struct table_definition *source)
{
    size_t count = 0;
    for (size_t i = 0; source != NULL && i < shape->column_count; i++) {
        if (shape->columns[i].is_key && !names_contain(&source->identity, shape->columns[i].name))
            return false;
        count += shape->columns[i].is_key;
    }
    return source != NULL && shape->identity == IDENTITY_KEY && count == source->identity.count;
}

/* One that the source no longer has gets only its name. */
static struct column_definition *by_name(const struct shape *shape, const struct table_definition *source,
                                         struct arena *arena)
{
    struct column_definition *columns = arena_take(arena, shape->column_count * sizeof *columns);
    for (size_t i = 0; i < shape->column_count; i++) {
        const char *name = shape->columns[i].name;
        const struct column_definition *now = source != NULL ? table_column(source, name) : NULL;
        columns[i] = now != NULL ? *now : (struct column_definition){.name = name};
    }
    return columns;
}

static bool alter_for_shape(struct feed *feed, struct alteration *alteration, const struct shape *shape,
                            struct arena *arena, struct error *err)
{
    struct table_record *record = alteration->record;
    json_t *known = json_unshare(record->source, "columns");
    const struct table_definition *source = find_source(alteration->schema, shape);
    struct column_definition *columns = arena_take(arena, shape->column_count * sizeof *columns);
    enum evidence evidence = evidence_weigh(known, shape, source, columns);
    alteration->columns = columns;
    alteration->column_count = shape->column_count;
    alteration->keys_of = has_keys_of(shape, source) ? source : NULL;
    alteration->known = known;
    /* Its values are written by name and key, whatever the evidence. */
    if (!own_columns_make_way(alteration, by_name(shape, source, arena), shape->column_count, err) ||
        !keys_check_shape(alteration, shape, err))
        return false;
    if (evidence != EVIDENCE_LACKING &&
        !(complete_columns(alteration, columns, arena, err) && columns_follow(alteration, err) &&
          dependents_bring_back(alteration, err)))
        return false;
    /* A guess would leave the columns in an order that only a rebuild could mend. */
    if (alteration_is_full(alteration) && alteration->latitude == ALTER_BRIEFLY &&
        (alteration->is_unproven || evidence != EVIDENCE_CERTAIN))
        return alteration_give_up("its rows do not say what was done", err);
    /* The sender of a one-way feed decides when a table comes again. */
    if (feed_is_one_way(feed))
        return true;
    bool is_stuck = evidence == EVIDENCE_LACKING ||
                    (!alteration->has_altered && !record->base.is_dirty && has_moved_names(known, source));
    record->base.is_dirty |= known_put_off_types(known, shape);
    /* In a gap, anything may have been done to the table. */
    if (is_stuck &&
        (!table_record_keeps_past(record) || json_object_get(record->source, FACT_GAP_AFTER) != NULL))
        table_record_mark_stale(record, reason_text(REASON_COLUMNS), STALE_SUSPENDS);
    else if (evidence != EVIDENCE_CERTAIN &&
             (record->base.stale_reason == NULL || (record->base.traits & STALE_ROUTINE) != 0))
        table_record_mark_stale(record, reason_text(REASON_COLUMNS), 0);
    if (is_stuck)
        guard_note_alteration(record);
    return true;
}

/* In place of an alteration that has failed. */
static bool suspend(struct alteration *alteration, struct error *err)
{
    if (err->kind != ERROR_BLOCKING || alteration->latitude != ALTER_BRIEFLY)
        return false;
    log_info("%s waits for the source's definition: %s", alteration->record->base.label, err->message);
    table_record_mark_stale(alteration->record, reason_text(REASON_COLUMNS), STALE_SUSPENDS);
    guard_note_alteration(alteration->record);
    return alteration_undo(alteration, err) && begin(alteration->pg, err);
}

static struct schema *describe(struct feed *feed, struct lease *lease, const struct subscription_state *state,
                               struct error *err)
{
    if (state->is_one_way || state->lacks_source)
        return schema_new();
    struct schema *schema = lease_suspend(lease, err) ? feed->ask->describe(feed, lease->stop, err) : NULL;
    if (schema == NULL || distrust_check(lease->config, schema, err))
        return schema;
    schema_free(schema);
    return NULL;
}

/* NULL unless the target follows the columns of that shape's table. A truncate's shape has none. */
static struct table_record *followed_table(const struct target_state *state, struct bytes encoded_shape,
                                           struct arena *arena, struct shape *shape)
{
    if (state->config->schema == SCHEMA_NONE || !shape_decode(encoded_shape, arena, shape) ||
        shape->column_count == 0)
        return NULL;
    return target_state_table(state, name_label(shape->schema, shape->table).text);
}

bool follow_change(struct feed *feed, struct lease *lease, struct target_state *state,
                   struct refusal *refusal, json_t *renamed, bool *may_pass, struct error *err)
{
    struct arena arena = {0};
    struct target_tables tables = {0};
    struct shape shape;
    struct table_record *record = followed_table(state, buffer_bytes(&refusal->shape), &arena, &shape);
    *may_pass = false;
    if (record == NULL) {
        arena_free(&arena);
        return true;
    }
    bool may_wait = table_record_may_wait(state, record);
    struct schema *schema = describe(feed, lease, &state->base, err);
    bool ok =
        schema != NULL && distrust_check_shape(state->config, &shape, err) &&
        lease_take(lease, LEASE_BRIEF, err) &&
        types_extend(lease->target.pg, state, schema,
                     !may_wait && error_is_sqlstate(&refusal->error, MALFORMED_VALUE), may_pass, err) &&
        tables_load(lease->target.pg, state->config,
                    json_pack("[o]", tables_name(record->base.label, &record->placement)), &tables, err);
    if (ok && tables.by_label != NULL) {
        struct pg *pg = lease->target.pg;
        if (json_object_get(renamed, record->base.label) == NULL)
            json_object_set_new(renamed, record->base.label, json_object());
        struct alteration alteration = {pg,
                                        state,
                                        record,
                                        tables.by_label,
                                        schema,
                                        may_wait ? ALTER_BRIEFLY : ALTER_WITH_ROWS,
                                        .renamed = json_object_get(renamed, record->base.label)};
        ok = target_state_save_alone(pg, state, &state->base.marker, err) && begin(pg, err) &&
             (alter_for_shape(feed, &alteration, &shape, &arena, err) || suspend(&alteration, err));
        *may_pass |= alteration.has_altered || record->base.is_dirty;
        ok = ok && commit(pg, state, err);
        alteration_free(&alteration);
    }
    tables_free(&tables);
    schema_free(schema);
    arena_free(&arena);
    return ok;
}

/* At a snapshot */

static bool is_as_known(const struct table_record *record, const struct table_definition *source,
                        const struct target_table *table)
{
    json_t *now = known_new(source);
    bool is =
        json_equal(now, json_object_get(record->source, "columns")) && !table_record_awaits_rebuild(record);
    json_decref(now);
    for (size_t i = 0; is && i < source->column_count; i++) {
        const struct target_column *there = tables_column(table, source->columns[i].name);
        is = there != NULL ? !known_is_set_aside(there) : source->columns[i].generated != 0;
    }
    return is;
}

/* The rows of an unfinished copy are nobody's yet. */
static bool discard_copy(struct pg *pg, const struct target_state *state, const struct table_record *record,
                         const struct target_table *table, struct error *err)
{
    return pg_exec(pg, err, "%s %s",
                   table->may_truncate && !table->is_referenced ? "TRUNCATE" : "DELETE FROM", table->rows) &&
           pg_run(pg, "DELETE FROM runnel.ranges WHERE subscription = $1 AND table_name = $2",
                  PARAMS(state->config->name, record->base.label), err);
}

static bool alter_whole(struct alteration *of, struct error *err)
{
    return columns_follow(of, err) && dependents_bring_back(of, err);
}

/* With the table locked, so that nobody gives it a row meanwhile. */
static bool alter_if_empty(struct alteration *of, struct error *err)
{
    struct error cause = *err;
    bool has_rows;
    if (!begin(of->pg, err) || !pg_exec(of->pg, err, "LOCK %s", of->table->quoted) ||
        (of->record->base.state == TABLE_COPYING &&
         !discard_copy(of->pg, of->state, of->record, of->table, err)) ||
        !tables_has_rows(of->pg, of->table, &has_rows, err))
        return false;
    *err = cause;
    return !has_rows && alter_whole(of, err);
}

static bool leave_to_job(struct table_record *record, bool is_in_family, const struct error *cause)
{
    bool needs_dump = is_in_family || record->base.state == TABLE_COPYING ||
                      text_equal(text_field(record->source, FACT_REBUILD), REBUILD_BY_DUMP);
    log_info("%s is altered beside the stream: %s", record->base.label, cause->message);
    table_record_set_fact(record, FACT_REBUILD, json_string(needs_dump ? REBUILD_BY_DUMP : REBUILD_BY_JOB));
    table_record_mark_stale(record, reason_text(REASON_COLUMNS), STALE_SUSPENDS | record->base.traits);
    guard_note_alteration(record);
    return true;
}

/* A mirror gets what is quick to do, and leaves the rest to a job. Any other table must take it now, unless
 * it is empty. */
static bool follow_table(struct pg *pg, struct target_state *state, struct table_record *record,
                         const struct schema *schema, const struct target_table *table, struct error *err)
{
    bool is_full = state->config->schema == SCHEMA_FULL;
    bool is_copying = record->base.state == TABLE_COPYING;
    bool has_job = table_record_may_rebuild(state, record) && (!is_copying || is_full) &&
                   !(state->base.is_one_way && schema_table(schema, record->base.label)->lacks_rows);
    bool is_brief = has_job && !table->is_in_family;
    struct alteration of =
        alteration_at_snapshot(pg, state, record, table, schema, is_brief ? ALTER_BRIEFLY : ALTER_WITH_ROWS);
    bool ok = target_state_save_alone(pg, state, &state->base.marker, err) && begin(pg, err) &&
              alter_whole(&of, err);
    if (!ok && err->kind == ERROR_BLOCKING && (!has_job || is_copying) && !table->is_in_family &&
        !alteration_is_shared(&of)) {
        struct error cause = *err;
        bool is_undone = alteration_undo(&of, err);
        alteration_free(&of);
        of = alteration_at_snapshot(pg, state, record, table, schema, ALTER_EMPTY);
        *err = is_undone ? cause : *err;
        ok = is_undone && alter_if_empty(&of, err);
    }
    if (ok) {
        table_record_set_fact(record, FACT_REBUILD, NULL);
    } else if (err->kind == ERROR_BLOCKING && has_job) {
        ok = leave_to_job(record, is_full && table->is_in_family, err) && alteration_undo(&of, err) &&
             begin(pg, err);
    }
    alteration_free(&of);
    return ok && commit(pg, state, err);
}

/* A mirror that was let go is listed again at once, so that it follows as any other. */
static bool recall_mirror(struct pg *pg, struct target_state *state, const struct table_definition *source,
                          const struct target_table *table, struct error *err)
{
    struct table_record *record = NULL;
    if (!begin(pg, err) || !target_state_recall(pg, state, source->label, table->label, &record, err))
        return false;
    if (record == NULL || record->target_oid != table->oid || !table_record_may_rebuild(state, record)) {
        if (record != NULL) {
            state_remove_table(&state->base, &record->base);
            table_record_free(record);
        }
        return pg_exec(pg, err, "ROLLBACK");
    }
    table_record_mark_stale(record, "it is published again", STALE_SUSPENDS | STALE_AGREED);
    if (record->base.source_id == source->source_id)
        guard_note_all_gone(record);
    return commit(pg, state, err);
}

/* A table that the target has from elsewhere is a person's to fit. But one that is shared, or that was let
 * go, is Runnel's. Its rows are reconciled when it is listed. */
static bool follow_unlisted(struct pg *pg, struct target_state *state, const struct schema *schema,
                            const struct table_definition *source, const struct target_table *table,
                            struct error *err)
{
    json_t *facts = pg_query_json(
        pg,
        "SELECT source FROM runnel.tables WHERE subscription = $1 AND name = $2 AND target_oid = $3::int8",
        PARAMS(state->config->name, source->label, pg_number(table->oid).text), err);
    if (facts == NULL || (json_is_null(facts) && table->share.column == NULL))
        return facts != NULL;
    bool ok = json_is_null(facts) || recall_mirror(pg, state, source, table, err);
    if (ok && target_state_table(state, source->label) == NULL) {
        struct target_state scratch = {.config = state->config,
                                       .former_names = json_incref(state->former_names)};
        struct table_record *record = target_state_add_table(&scratch, source->schema, source->name);
        record->rows = ROWS_WERE_THERE;
        record->has_former_rows = true; /* so that it keeps its keys, and every value */
        json_object_set_new(record->source, "columns",
                            json_is_null(facts) ? known_new(source)
                                                : json_incref(json_object_get(facts, "columns")));
        struct alteration of = alteration_at_snapshot(pg, &scratch, record, table, schema, ALTER_WITH_ROWS);
        ok = begin(pg, err) && alter_whole(&of, err) && target_state_commit(pg, state, err);
        alteration_free(&of);
        target_state_free(&scratch);
    }
    json_decref(facts);
    return ok;
}

bool follow_names(struct pg *pg, struct target_state *state, const struct schema *schema,
                  const json_t *labels, struct error *err)
{
    if (!former_names_learn(pg, state, schema, err) || !renames_follow(pg, state, schema, err))
        return false;
    EACH_RECORD (state, record) {
        if (!labels_have(labels, record->base.label))
            continue;
        const struct table_definition *source = schema_table(schema, record->base.label);
        const json_t *known = json_object_get(record->source, "columns");
        uint32_t oid = state_oid_of(&state->base, &record->base);
        /* It could not go along with its table, and has not had the changes of this one. */
        if (source != NULL && oid != 0 && oid != source->oid)
            table_record_mark_stale(record, reason_text(REASON_NEW_TABLE), 0);
        if (source != NULL && (uint64_t)number_field(known, "source_id") == source->source_id &&
            !known_is_of(known, source))
            guard_note_all_gone(record);
        if (source != NULL && json_object_get(record->source, FACT_COUNTED) == NULL)
            guard_note_statistics(record, source);
        table_record_place(state, record);
        reuse_note_snapshot(state, record, schema);
    }
    return state->config->schema == SCHEMA_NONE || types_follow(pg, state, schema, err);
}

static bool follow_definition(struct pg *pg, struct target_state *state, const struct schema *schema,
                              const struct table_definition *source, const struct target_table *table,
                              struct error *err)
{
    if (target_state_table(state, source->label) == NULL &&
        !follow_unlisted(pg, state, schema, source, table, err))
        return false;
    struct table_record *record = target_state_table(state, source->label);
    return record == NULL || is_as_known(record, source, table) ||
           follow_table(pg, state, record, schema, table, err);
}

bool follow_definitions(struct pg *pg, struct target_state *state, const struct schema *schema,
                        struct error *err)
{
    struct target_tables tables = {0};
    if (state->config->schema == SCHEMA_NONE) {
        EACH_RECORD (state, record) { /* the listing notes them anew */
            if (schema_table(schema, record->base.label) != NULL) {
                json_object_del(record->source, "columns");
                table_record_set_fact(record, FACT_REBUILD, NULL);
            }
        }
        return true;
    }
    /* An ALTER reaches a table's heirs too, so those follow after it, as they are then. */
    bool ok = true;
    for (int generation = 0, last = 0; ok && generation <= last; generation++) {
        ok = tables_load_for(pg, state, schema, &tables, err);
        for (size_t i = 0; ok && i < schema->table_count; i++) {
            const struct target_table *table = tables_find(&tables, schema->tables[i].label);
            last = GREATER(last, table != NULL ? table->generation : 0);
            ok = table == NULL || !table->is_table || table->generation != generation ||
                 follow_definition(pg, state, schema, &schema->tables[i], table, err);
        }
    }
    tables_free(&tables);
    return ok;
}
