#include "subscriber/sinks/postgres/schema/follow.h"

#include "core/base/crash.h"
#include "core/base/json_pool.h"
#include "core/change/name.h"
#include "core/change/record.h"
#include "subscriber/distrust.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/former_names.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/schema/columns.h"
#include "subscriber/sinks/postgres/schema/evidence.h"
#include "subscriber/sinks/postgres/schema/known.h"
#include "subscriber/sinks/postgres/schema/labels.h"
#include "subscriber/sinks/postgres/schema/renames.h"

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
    if (evidence != EVIDENCE_LACKING &&
        !(complete_columns(alteration, columns, arena, err) && columns_follow(alteration, err)))
        return false;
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
    return true;
}

static struct schema *describe(struct feed *feed, struct lease *lease, struct error *err)
{
    if (feed_is_one_way(feed))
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
                   struct bytes encoded_shape, json_t *renamed, bool *may_pass, struct error *err)
{
    struct arena arena = {0};
    struct target_tables tables = {0};
    struct shape shape;
    struct table_record *record = followed_table(state, encoded_shape, &arena, &shape);
    *may_pass = false;
    if (record == NULL) {
        arena_free(&arena);
        return true;
    }
    struct schema *schema = describe(feed, lease, err);
    bool ok =
        schema != NULL && distrust_check_shape(state->config, &shape, err) &&
        lease_take(lease, LEASE_BRIEF, err) && labels_follow(lease->target.pg, schema, may_pass, err) &&
        tables_load(lease->target.pg, state->config,
                    json_pack("[o]", tables_name(record->base.label, &record->placement)), &tables, err);
    if (ok && tables.by_label != NULL) {
        struct pg *pg = lease->target.pg;
        if (json_object_get(renamed, record->base.label) == NULL)
            json_object_set_new(renamed, record->base.label, json_object());
        struct alteration alteration = {pg,     state,
                                        record, tables.by_label,
                                        schema, .renamed = json_object_get(renamed, record->base.label)};
        ok = begin(pg, err) && target_state_save_tables(pg, state, err) &&
             alter_for_shape(feed, &alteration, &shape, &arena, err);
        *may_pass |= alteration.has_altered || record->base.is_dirty;
        ok = ok && commit(pg, state, err);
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
    bool is = json_equal(now, json_object_get(record->source, "columns"));
    json_decref(now);
    for (size_t i = 0; is && i < source->column_count; i++)
        is = source->columns[i].generated != 0 || tables_column(table, source->columns[i].name) != NULL;
    return is;
}

static bool alter_whole(struct pg *pg, const struct target_state *state, struct table_record *record,
                        const struct schema *schema, const struct target_table *table, struct error *err)
{
    const struct table_definition *source = schema_table(schema, record->base.label);
    struct alteration alteration = {
        pg, state, record, table, schema, source->columns, source->column_count, .whole = source};
    return columns_follow(&alteration, err);
}

/* A table that the target has from elsewhere is a person's to fit. But one that is shared, or that was let
 * go, is Runnel's. Its rows are reconciled when it is listed. */
static bool follow_unlisted(struct pg *pg, const struct target_state *state, const struct schema *schema,
                            const struct table_definition *source, const struct target_table *table,
                            struct error *err)
{
    json_t *facts = pg_query_json(
        pg,
        "SELECT source FROM runnel.tables WHERE subscription = $1 AND name = $2 AND target_oid = $3::int8",
        PARAMS(state->config->name, source->label, pg_number(table->oid).text), err);
    if (facts == NULL || (json_is_null(facts) && table->share.column == NULL))
        return facts != NULL;
    struct target_state scratch = {.config = state->config, .former_names = json_incref(state->former_names)};
    struct table_record *record = target_state_add_table(&scratch, source->schema, source->name);
    json_object_set_new(record->source, "columns",
                        json_is_null(facts) ? known_new(source)
                                            : json_incref(json_object_get(facts, "columns")));
    bool ok = begin(pg, err) && alter_whole(pg, &scratch, record, schema, table, err) &&
              target_state_commit(pg, state, err);
    target_state_free(&scratch);
    json_decref(facts);
    return ok;
}

/* Settles which of the source's tables each record is of, and so which rules hold for it. */
static bool follow_names(struct pg *pg, struct target_state *state, const struct schema *schema,
                         const json_t *labels, struct error *err)
{
    if (!former_names_learn(pg, state, schema, err) || !renames_follow(pg, state, schema, err))
        return false;
    EACH_RECORD (state, record) {
        if (!labels_have(labels, record->base.label))
            continue;
        const struct table_definition *source = schema_table(schema, record->base.label);
        uint32_t oid = state_oid_of(&state->base, &record->base);
        /* It could not go along with its table, and has not had the changes of this one. */
        if (source != NULL && oid != 0 && oid != source->oid)
            table_record_mark_stale(record, reason_text(REASON_NEW_TABLE), 0);
        table_record_place(state, record);
        reuse_note_snapshot(state, record, schema);
    }
    return true;
}

bool follow_snapshot(struct pg *pg, struct target_state *state, const struct schema *schema,
                     const json_t *labels, struct error *err)
{
    struct target_tables tables = {0};
    bool has_added = false;
    if (!follow_names(pg, state, schema, labels, err))
        return false;
    if (state->config->schema == SCHEMA_NONE) {
        EACH_RECORD (state, record) /* the listing notes them anew */
            if (schema_table(schema, record->base.label) != NULL)
                json_object_del(record->source, "columns");
        return true;
    }
    bool ok = labels_follow(pg, schema, &has_added, err) && tables_load_for(pg, state, schema, &tables, err);
    for (size_t i = 0; ok && i < schema->table_count; i++) {
        const struct table_definition *source = &schema->tables[i];
        const struct target_table *table = tables_find(&tables, source->label);
        struct table_record *record = target_state_table(state, source->label);
        if (table == NULL || !table->is_table)
            continue;
        if (record == NULL)
            ok = follow_unlisted(pg, state, schema, source, table, err);
        else if (!is_as_known(record, source, table))
            ok = begin(pg, err) && alter_whole(pg, state, record, schema, table, err) &&
                 commit(pg, state, err);
    }
    tables_free(&tables);
    return ok;
}
