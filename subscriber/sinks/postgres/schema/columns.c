#include "subscriber/sinks/postgres/schema/columns.h"

#include "core/base/json_pool.h"
#include "core/base/log.h"
#include "core/change/name.h"
#include "core/change/record.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/schema/key.h"
#include "subscriber/sinks/postgres/schema/known.h"
#include "subscriber/sinks/postgres/schema/retype.h"

#include <stdlib.h>

struct work {
    struct alteration *of;
    const struct subscription_config *config;
    json_t *known;
    json_t *present; /* by the name that each has now, the place of the target's column in `of->table` */
    bool is_shared;
    struct arena arena;
};

static void stale_reason(struct work *work)
{
    table_record_mark_stale(work->of->record, reason_text(REASON_COLUMNS), 0);
}

static const char *quoted(struct work *work, const char *name)
{
    return quote_name(&work->arena, name);
}

/* NULL also for one that was just added. */
static const struct target_column *on_target(const struct work *work, const char *name)
{
    const json_t *place = json_object_get(work->present, name);
    return place != NULL ? &work->of->table->columns[json_integer_value(place)] : NULL;
}

static bool explain(struct work *work, const char *action, struct error *err)
{
    if (err->kind != ERROR_BLOCKING)
        return false;
    error_context(err, "cannot alter %s as on the source", work->of->table->label);
    error_table(err, work->of->record->base.label);
    error_hint(err,
               "Run on the target, as the table's owner: ALTER TABLE %s %s; then run \"runnel resume %s\".",
               work->of->table->label, action, work->config->name);
    return false;
}

static bool run(struct work *work, const char *action, struct error *err)
{
    work->of->has_altered = true;
    return pg_exec(work->of->pg, err, "ALTER TABLE %s %s", work->of->table->quoted, action);
}

/* The action may quote a default, which is no row's data. */
static bool alter(struct work *work, const char *action, struct error *err)
{
    if (!run(work, action, err))
        return explain(work, action, err);
    log_info("altered %s: %.200s", work->of->table->label, action);
    return true;
}

static const struct column_definition *wanted_by_number(const struct work *work, int64_t number)
{
    for (size_t i = 0; number != 0 && i < work->of->column_count; i++)
        if (work->of->columns[i].number == number)
            return &work->of->columns[i];
    return NULL;
}

/* Whether the target's column has the type that the source's had, rather than one that a person chose. */
static bool has_followed_type(struct work *work, const char *name)
{
    const struct target_column *there = on_target(work, name);
    return there != NULL && text_equal(known_type_text(&work->arena, &there->declared),
                                       text_field(known_column(work->known, name), "type"));
}

/* A renamed enum counts as another, for labels are added by the type's name. */
static bool has_same_type(struct work *work, const json_t *entry, const struct column_definition *column)
{
    const struct type_definition *type = schema_type(work->of->schema, &column->type);
    return text_equal(text_field(entry, "type"), known_type_text(&work->arena, &column->type)) ||
           ((type == NULL || type->kind != TYPE_ENUM) &&
            number_field(entry, "type_oid") == column->type.oid &&
            number_field(entry, "modifier") == column->type.modifier);
}

/* Renames */

static void move_key(json_t *object, const char *from, const char *to)
{
    if (json_object_get(object, from) == NULL)
        return;
    json_object_set(object, to, json_object_get(object, from));
    json_object_del(object, from);
}

static void note_rename(struct work *work, const char *from, const char *to)
{
    json_t *key = json_unshare(work->of->record->source, "key");
    for (size_t i = 0; i < json_array_size(key); i++)
        if (text_same(json_string_value(json_array_get(key, i)), from))
            json_array_set_new(key, i, json_string(to));
    move_key(json_unshare(work->of->record->source, "generated"), from, to);
    move_key(json_object_get(work->known, "by_name"), from, to);
    move_key(work->present, from, to);
}

static const char *renaming(struct work *work, const char *from, const char *to)
{
    return arena_format(&work->arena, "RENAME COLUMN %s TO %s", quoted(work, from), quoted(work, to));
}

static bool rename_column(struct work *work, const char *from, const char *to, struct error *err)
{
    if (!alter(work, renaming(work, from, to), err))
        return false;
    note_rename(work, from, to);
    return true;
}

/* Another column of the source has taken the name of a dropped one. If it has the same type, it takes that
 * one's place too. If not, the dropped one steps aside with its values. */
static bool vacate(struct work *work, const struct column_definition *column, struct error *err)
{
    json_t *former = known_column(work->known, column->name);
    stale_reason(work);
    bool needs_expression = column->generated != 0 && !flag_field(former, "is_generated");
    if (work->is_shared || former == NULL || (has_same_type(work, former, column) && !needs_expression) ||
        !has_followed_type(work, column->name))
        return true;
    char stem[48];
    text_copy(stem, sizeof stem, column->name);
    const char *aside = arena_format(&work->arena, "%s_dropped", stem);
    for (int n = 2; on_target(work, aside) != NULL; n++)
        aside = arena_format(&work->arena, "%s_dropped%d", stem, n);
    json_object_set_new(former, "number", json_integer(0));
    return rename_column(work, column->name, aside, err);
}

/* NULL unless the column was known under another. */
static const char *former_name(struct work *work, const struct column_definition *column)
{
    const char *name = known_name_of(work->known, column->number);
    return name != NULL && !text_equal(name, column->name) ? arena_string(&work->arena, name) : NULL;
}

/* Changes went by name meanwhile, so where names went round, they reached the wrong columns. */
static bool clear_the_way(struct work *work, const struct column_definition *column, struct error *err)
{
    const json_t *holder = known_column(work->known, column->name);
    if (wanted_by_number(work, number_field(holder, "number")) == NULL)
        return vacate(work, column, err);
    stale_reason(work);
    return rename_column(
        work, column->name,
        arena_format(&work->arena, "runnel_renaming_%lld", (long long)number_field(holder, "number")), err);
}

static bool follow_rename(struct work *work, const struct column_definition *column, struct error *err)
{
    const char *former = former_name(work, column);
    const struct dedup *dedup = &work->of->record->placement.policy.dedup;
    if (former == NULL)
        return true;
    if (dedup->rule == DEDUP_NEWEST && text_equal(dedup->column, former))
        table_record_mark_stale(work->of->record, "the column of its dedup rule was renamed", STALE_SUSPENDS);
    if (on_target(work, former) == NULL) { /* a person has renamed it, or else it is added again */
        move_key(json_object_get(work->known, "by_name"), former, column->name);
        return true;
    }
    if (on_target(work, column->name) != NULL && !work->is_shared && !clear_the_way(work, column, err))
        return false;
    if (on_target(work, column->name) != NULL || work->is_shared) {
        json_object_set_new(known_column(work->known, former), "number", json_integer(0));
        return true;
    }
    if (work->of->renamed != NULL)
        json_object_set_new(work->of->renamed, former, json_string(column->name));
    return rename_column(work, former, column->name, err);
}

/* Each column */

static bool drop_fill(struct work *work, const char *name, struct error *err)
{
    const char *action = arena_format(&work->arena, "ALTER %s DROP DEFAULT", quoted(work, name));
    return run(work, action, err) || explain(work, action, err);
}

/* The old rows get the value that the source shows for them. That is known only if no column has come and
 * gone unseen, for it may have had this name; and a default without a fill may have been written by a
 * rewrite. */
static bool add(struct work *work, const struct column_definition *column, struct error *err)
{
    bool has_fill = column->fill != NULL && !work->is_shared && column->generated == 0;
    bool is_next = column->number == number_field(work->known, "slots") + 1;
    bool is_proven = is_next && known_column(work->known, column->name) == NULL &&
                     !column->may_have_own_values &&
                     (column->fill != NULL
                          ? has_fill
                          : column->default_text[0] == '\0' && !column->not_null && column->generated == 0);
    struct column_definition made = *column;
    struct buffer action = {0};
    made.not_null &= has_fill;
    if (is_next)
        json_object_set_new(work->known, "slots", json_integer(column->number));
    json_t *entry = known_set(work->known, column);
    if (create_leaves_out(work->config, column))
        return true;
    if (!is_proven && (column->is_sent || !is_next))
        stale_reason(work);
    /* Another origin, or the reader of another partition, may have been quicker. */
    buffer_format(&action, "ADD COLUMN IF NOT EXISTS %s ", quoted(work, column->name));
    bool ok = create_column_type(work->of->pg, work->config, work->of->schema, &made, &action, err);
    if (has_fill)
        buffer_format(&action, " DEFAULT %s", quote_literal(&work->arena, column->fill));
    ok = ok && alter(work, buffer_text(&action), err);
    buffer_free(&action);
    if (has_fill && work->of->whole == NULL)
        json_object_set_new(entry, "has_fill", json_true());
    return ok && (!has_fill || work->of->whole == NULL || drop_fill(work, column->name, err));
}

static bool allow_null(struct work *work, const char *name, struct error *err)
{
    const struct target_column *there = on_target(work, name);
    const struct target_table *table = work->of->table;
    /* The key is a person's to change. */
    if (there == NULL || !there->not_null || work->is_shared || there->is_always_identity ||
        (table->index_count > 0 && names_contain(&table->indexes[0].columns, there->name)))
        return true;
    return alter(work, arena_format(&work->arena, "ALTER %s DROP NOT NULL", quoted(work, name)), err);
}

/* Without a rewrite, of which the publisher would give notice, these print every value as before. */
static bool keeps_texts(const json_t *entry, const struct column_definition *column)
{
    return number_field(entry, "type_oid") == column->type.oid ||
           (text_starts_with(text_field(entry, "type"), "pg_catalog.varchar(") &&
            text_equal(column->type.schema, "pg_catalog") && text_equal(column->type.name, "text"));
}

static bool follow_type(struct work *work, const json_t *entry, const struct column_definition *column,
                        struct error *err)
{
    if (!keeps_texts(entry, column) || work->is_shared || !has_followed_type(work, column->name))
        stale_reason(work);
    if (work->is_shared || !has_followed_type(work, column->name))
        return true;
    work->of->has_altered = true;
    return retype_column(work->of, column, on_target(work, column->name), err);
}

static bool follow_expression(struct work *work, const json_t *entry, const struct column_definition *column,
                              struct error *err)
{
    if (!flag_field(entry, "is_generated") || column->generated != 0)
        return true;
    const struct target_column *there = on_target(work, column->name);
    stale_reason(work);
    return there == NULL || !there->is_generated || work->is_shared ||
           alter(work, arena_format(&work->arena, "ALTER %s DROP EXPRESSION", quoted(work, column->name)),
                 err);
}

static bool follow_column(struct work *work, const struct column_definition *column, struct error *err)
{
    json_t *entry = known_column(work->known, column->name);
    if (column->type.name == NULL) /* nothing is known of it but the shape */
        return true;
    bool is_same = entry != NULL && column->number != 0 && number_field(entry, "number") == column->number;
    if (on_target(work, column->name) != NULL && !is_same && !vacate(work, column, err))
        return false;
    if (on_target(work, column->name) == NULL && !(is_same && column->generated != 0))
        return add(work, column, err);
    bool has_fill = flag_field(entry, "has_fill");
    bool is_retyped = is_same && !has_same_type(work, entry, column);
    if (has_fill && (work->of->whole != NULL || is_retyped)) {
        has_fill = false;
        if (!drop_fill(work, column->name, err))
            return false;
    }
    /* Until the snapshot, or two shapes of one transaction would take turns for ever. */
    bool is_put_off = flag_field(entry, "is_put_off") && work->of->whole == NULL && !is_retyped;
    if (!follow_expression(work, entry, column, err) ||
        (is_retyped && !follow_type(work, entry, column, err)) ||
        (flag_field(entry, "not_null") && !column->not_null && !allow_null(work, column->name, err)))
        return false;
    entry = known_set(work->known, column);
    if (has_fill)
        json_object_set_new(entry, "has_fill", json_true());
    if (is_put_off)
        json_object_set_new(entry, "is_put_off", json_true());
    return true;
}

/* Those that are gone */

static bool is_wanted(const struct work *work, const char *name)
{
    for (size_t i = 0; i < work->of->column_count; i++)
        if (text_equal(work->of->columns[i].name, name))
            return true;
    return work->of->whole == NULL &&
           json_object_get(json_object_get(work->of->record->source, "generated"), name) != NULL;
}

static bool follow_absence(struct work *work, const char *name, json_t *entry, struct error *err)
{
    const struct target_column *there = on_target(work, name);
    if (there != NULL && there->is_required && !work->is_shared && work->config->schema != SCHEMA_FULL &&
        !key_release(work->of, name, there->name, err))
        return false;
    if (work->of->whole == NULL)
        return there == NULL || !there->is_required || allow_null(work, name, err);
    if (there != NULL && work->config->schema != SCHEMA_FULL) {
        bool had_fill = flag_field(entry, "has_fill");
        json_object_set_new(entry, "number", json_integer(0));
        json_object_del(entry, "has_fill");
        return (!had_fill || drop_fill(work, name, err)) &&
               (!(had_fill || there->is_required) || allow_null(work, name, err));
    }
    /* What depended on it went on the source too, and may have taken another column along. */
    bool ok =
        there == NULL ||
        alter(work, arena_format(&work->arena, "DROP COLUMN IF EXISTS %s CASCADE", quoted(work, name)), err);
    json_object_del(json_object_get(work->known, "by_name"), name);
    return ok;
}

static bool follow_all(struct work *work, struct error *err)
{
    const struct alteration *of = work->of;
    bool ok = true;
    for (size_t i = 0; ok && i < of->column_count; i++)
        ok = follow_rename(work, &of->columns[i], err);
    for (size_t i = 0; ok && i < of->column_count; i++)
        ok = follow_column(work, &of->columns[i], err);
    const char *name;
    json_t *entry;
    void *next;
    json_object_foreach_safe (json_object_get(work->known, "by_name"), next, name, entry)
        ok = ok && (is_wanted(work, name) || follow_absence(work, name, entry, err));
    if (of->whole != NULL)
        json_object_set_new(work->known, "slots", json_integer(of->whole->column_slots));
    return ok;
}

bool columns_follow(struct alteration *alteration, struct error *err)
{
    struct table_record *record = alteration->record;
    json_t *before = json_deep_copy(record->source);
    struct work work = {alteration, alteration->state->config, json_unshare(record->source, "columns"),
                        json_object(), .is_shared = alteration->state->config->origin_column != NULL};
    for (size_t i = 0; i < alteration->table->column_count; i++)
        json_object_set_new(work.present, alteration->table->columns[i].name, json_integer((json_int_t)i));
    if (alteration->whole != NULL && !known_is_of(work.known, alteration->whole))
        known_rebase(work.known, alteration->whole);
    bool ok = follow_all(&work, err);
    record->base.is_dirty |= !json_equal(before, record->source);
    json_decref(before);
    json_decref(work.present);
    arena_free(&work.arena);
    return ok;
}
