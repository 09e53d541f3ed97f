#include "subscriber/sinks/kafka/debezium/blueprints.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/kafka/copied_rows.h"
#include "subscriber/sinks/kafka/debezium/keys.h"

#define LIFETIME_MS 10000
/* So that describing a large catalog takes a small share of the time. */
#define LIFETIME_FACTOR 50

struct drawn_shape {
    uint64_t generation;
    struct blueprint *blueprint;
    bool *has_null;
};

struct drawn_table {
    struct blueprint *blueprint;
    UT_hash_handle hh;
};

static void forget(struct blueprints *blueprints)
{
    HASH_CLEAR(hh, blueprints->tables);
    arena_free(&blueprints->current);
    schema_free(blueprints->schema);
}

void blueprints_free(struct blueprints *blueprints)
{
    forget(blueprints);
    arena_free(&blueprints->lasting);
    json_decref(blueprints->warnings);
}

static void renew_lifetime(struct blueprints *blueprints, int64_t cost_ms)
{
    int64_t least_ms = (int64_t)test_size("RUNNEL_DESCRIPTION_LIFETIME_MS", LIFETIME_MS);
    blueprints->expires_ms = clock_steady_ms() + GREATER(least_ms, LIFETIME_FACTOR * cost_ms);
    blueprints->is_expired = false;
}

void blueprints_use_schema(struct blueprints *blueprints, struct schema *schema)
{
    forget(blueprints);
    blueprints->schema = schema;
    blueprints->generation++;
    renew_lifetime(blueprints, 0);
}

void blueprints_begin_transaction(struct blueprints *blueprints, uint64_t lsn)
{
    blueprints->transaction_lsn = lsn;
    blueprints->is_expired = clock_steady_ms() >= blueprints->expires_ms;
}

void blueprints_expire(struct blueprints *blueprints)
{
    blueprints->expires_ms = 0;
}

/* Unless it is needed, the last description serves while the source is away. */
static bool describe(struct blueprints *blueprints, bool is_needed, struct error *err)
{
    int64_t started_ms = clock_steady_ms();
    struct schema *schema = encoding_describe(blueprints->context, err);
    if (schema != NULL) {
        blueprints_use_schema(blueprints, schema);
        blueprints->described_lsn = blueprints->transaction_lsn;
    }
    renew_lifetime(blueprints, schema != NULL ? clock_steady_ms() - started_ms : 0);
    return schema != NULL || (!is_needed && err->kind != ERROR_STOPPED);
}

static struct blueprint *draw(struct blueprints *blueprints, const struct shape *shape,
                              const struct table_definition *former, const bool *has_null, struct error *err)
{
    struct findings findings = {0};
    struct blueprint_input input = {blueprints->settings, blueprints->schema, shape, has_null, former};
    struct blueprint *blueprint = blueprint_new(&blueprints->current, &input, &findings);
    if (blueprints->warnings == NULL)
        blueprints->warnings = json_object();
    for (size_t i = 0; i < findings.count; i++) {
        const struct error *warning = &findings.items[i].error;
        if (findings.items[i].is_warning && json_object_get(blueprints->warnings, warning->id) == NULL)
            log_failure(LOG_LEVEL_WARNING, warning);
        json_object_set_new(blueprints->warnings, warning->id, json_null());
    }
    bool ok = findings_pass(&findings, err);
    findings_free(&findings);
    return ok ? blueprint : NULL;
}

static bool is_described(const struct schema *schema, const struct sent_shape *sent)
{
    const struct table_definition *table = schema != NULL ? schema_table(schema, sent->label) : NULL;
    for (size_t i = 0; table != NULL && i < sent->shape.column_count; i++) {
        const struct shape_column *then = &sent->shape.columns[i];
        const struct column_definition *now = table_column(table, then->name);
        if (now == NULL || now->type.oid != then->type_oid || now->type.modifier != then->type_modifier)
            return false;
    }
    return table != NULL && keys_agree(&sent->shape, table);
}

/* A change that has waited may be older than an ALTER or a DROP, and its key's bytes must not change. */
static struct blueprint *draw_change(struct blueprints *blueprints, const struct sent_shape *sent,
                                     const bool *has_null, struct error *err)
{
    struct schema *former = schema_new();
    if (*sent->definition != NULL && !is_described(blueprints->schema, sent))
        schema_add_table(former, *sent->definition);
    struct blueprint *blueprint =
        draw(blueprints, &sent->shape, is_described(former, sent) ? former->tables : NULL, has_null, err);
    schema_free(former);
    return blueprint;
}

/* Returns whether it has found one that the blueprint does not allow. */
static bool note_nulls(struct drawn_shape *drawn, const struct value *row)
{
    bool has_news = false;
    for (size_t i = 0; row != NULL && i < drawn->blueprint->field_count; i++) {
        const struct field *field = &drawn->blueprint->fields[i];
        if (!field->is_optional && row[field->column].state == VALUE_NULL)
            has_news = drawn->has_null[field->column] = true;
    }
    return has_news;
}

struct blueprint *blueprints_of_change(struct blueprints *blueprints, struct sent_shape *shape,
                                       const struct value *const rows[2], struct error *err)
{
    bool is_new = shape->own == NULL;
    bool is_needed = is_new && blueprints->described_lsn != blueprints->transaction_lsn &&
                     !is_described(blueprints->schema, shape);
    if ((is_needed || blueprints->is_expired) &&
        !describe(blueprints, is_needed || blueprints->schema == NULL, err))
        return NULL;
    if (is_new)
        shape->own = arena_zeroed(&blueprints->lasting, sizeof(struct drawn_shape));
    struct drawn_shape *drawn = shape->own;
    if (drawn->generation != blueprints->generation) {
        *drawn = (struct drawn_shape){blueprints->generation, draw_change(blueprints, shape, NULL, err),
                                      arena_zeroed(&blueprints->current, shape->shape.column_count)};
        if (drawn->blueprint == NULL)
            return NULL;
    }
    bool has_news = note_nulls(drawn, rows[0]);
    if (note_nulls(drawn, rows[1]) || has_news)
        drawn->blueprint = draw_change(blueprints, shape, drawn->has_null, err);
    return drawn->blueprint;
}

struct blueprint *blueprints_of_table(struct blueprints *blueprints, const char *schema, const char *table,
                                      struct error *err)
{
    struct label label = name_label(schema, table);
    struct arena *arena = &blueprints->current;
    struct drawn_table *drawn;
    if (blueprints->schema == NULL && !describe(blueprints, true, err))
        return NULL;
    HASH_FIND_STR(blueprints->tables, label.text, drawn);
    if (drawn != NULL)
        return drawn->blueprint;
    const struct table_definition *definition = schema_table(blueprints->schema, label.text);
    struct table_definition gone = {.schema = arena_string(arena, schema),
                                    .name = arena_string(arena, table)};
    struct blueprint *blueprint =
        draw(blueprints, copied_rows_shape(arena, definition != NULL ? definition : &gone), NULL, NULL, err);
    if (blueprint == NULL)
        return NULL;
    drawn = arena_zeroed(arena, sizeof *drawn);
    drawn->blueprint = blueprint;
    HASH_ADD_KEYPTR(hh, blueprints->tables, blueprint->label, strlen(blueprint->label), drawn);
    return blueprint;
}
