#include "subscriber/sinks/postgres/refused.h"

#include "core/base/memory.h"
#include "core/pg/lsn.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/common_type.h"

#include <stdlib.h>

#define DATA_EXCEPTION "22"
#define NOT_NULL_VIOLATION "23502"

static struct table_record *record_of(const struct change *change)
{
    return ((const struct route *)change->shape->route)->record;
}

/* As PostgreSQL prints a field of a row. */
static void add_field(struct buffer *out, const struct value *value)
{
    bool is_quoted = value->state == VALUE_TEXT && value->text.size == 0;
    for (size_t i = 0; i < value->text.size; i++)
        is_quoted |= strchr("\"\\(), \t\n\r\v\f", value->text.data[i]) != NULL;
    buffer_add_text(out, is_quoted ? "\"" : "");
    for (size_t i = 0; i < value->text.size; i++) {
        if (value->text.data[i] == '"' || value->text.data[i] == '\\')
            buffer_add_byte(out, value->text.data[i]);
        buffer_add_byte(out, value->text.data[i]);
    }
    buffer_add_text(out, is_quoted ? "\"" : "");
}

/* "(a,b)=(1,x)". A new row goes by its dedup key. */
static const char *describe_key(const struct route *route, struct bytes tuple, bool is_new,
                                struct arena *arena)
{
    bool has_dedup_key = memchr(route->dedup_key, true, route->shape.column_count) != NULL;
    const bool *key = is_new && has_dedup_key ? route->dedup_key : route->has_key ? route->finds_row : NULL;
    struct value *values = arena_take(arena, route->shape.column_count * sizeof *values);
    if (!tuple_decode(tuple, values, route->shape.column_count))
        return "";
    struct buffer names = {0};
    struct buffer fields = {0};
    for (size_t i = 0; i < route->shape.column_count; i++) {
        if (key != NULL && !key[i])
            continue;
        buffer_add_text(&fields, names.size > 0 ? "," : "");
        add_field(&fields, &values[i]);
        buffer_separate(&names, ",");
        buffer_add_text(&names, route->shape.columns[i].name);
    }
    const char *text = arena_format(arena, "(%s)=(%s)", buffer_text(&names), buffer_text(&fields));
    buffer_free(&fields);
    buffer_free(&names);
    return text;
}

/* A JSON object of texts, without the unchanged values; NULL for no tuple. */
static const char *describe_row(const struct route *route, struct bytes tuple, struct arena *arena)
{
    struct value *values = arena_take(arena, route->shape.column_count * sizeof *values);
    if (tuple.size == 0 || !tuple_decode(tuple, values, route->shape.column_count))
        return NULL;
    json_t *row = json_object();
    for (size_t i = 0; i < route->shape.column_count; i++)
        if (values[i].state != VALUE_UNCHANGED)
            json_object_set_new(row, route->shape.columns[i].name,
                                values[i].state == VALUE_NULL
                                    ? json_null()
                                    : text_to_json(arena_copy(arena, values[i].text).data));
    char *text = json_dumps(row, 0);
    const char *copy = arena_string(arena, text);
    free(text);
    json_decref(row);
    return copy;
}

struct skipped_row refused_describe(const struct change *change, struct arena *arena)
{
    const struct route *route = change->shape->route;
    bool has_old_row = change->old_tuple.size > 0;
    return (struct skipped_row){.key = change->kind == RECORD_TRUNCATE
                                           ? route->shape.bound
                                           : describe_key(route,
                                                          has_old_row ? change->old_tuple : change->new_tuple,
                                                          change->kind == RECORD_INSERT, arena),
                                .operation = change->kind == RECORD_INSERT   ? "insert"
                                             : change->kind == RECORD_UPDATE ? "update"
                                             : change->kind == RECORD_DELETE ? "delete"
                                                                             : "truncate",
                                .lsn = arena_string(arena, lsn_format(change->lsn).text),
                                .old_row = describe_row(route, change->old_tuple, arena),
                                .new_row = describe_row(route, change->new_tuple, arena)};
}

bool refused_may_truncate(const struct target_state *state, struct answers *answers,
                          const struct change *change, struct error *err)
{
    const char *name = state->config->name;
    struct table_record *record = record_of(change);
    if (table_record_owns(state, record))
        return true;
    error_set(err, ERROR_BLOCKING, "the source truncated %s, where the target may have rows of its own",
              record->base.label);
    error_table(err, record->base.label);
    error_identify(err, "truncate %s at %s", record->base.label, lsn_format(change->lsn).text);
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to delete those too, or \"runnel skip %s %s\" to keep all "
        "rows.",
        name, err->id, name, err->id);
    return answers_has(answers, err->id, ANSWER_ACCEPT);
}

void refused_explain_misfit(const struct subscription_config *config, const struct route *route,
                            struct error *err)
{
    if (route->missing_column == NULL) {
        error_set(err, ERROR_BLOCKING, "%s has other columns or another key on the source now",
                  route->record->base.label);
        error_table(err, route->record->base.label);
        error_hint(err, "Alter it likewise on the target, then run \"runnel resume %s\".", config->name);
        return;
    }
    if (text_equal(route->missing_column, policy_origin_column(config))) {
        share_refuse_column(route->record->base.label, route->missing_column, err);
        return;
    }
    struct arena arena = {0};
    const char *column = quote_name(&arena, route->missing_column);
    error_set(err, ERROR_BLOCKING, "%s has the column %s on the source, but not on the target",
              route->table->label, column);
    error_table(err, route->table->label);
    text_copy(err->object, sizeof err->object, route->missing_column); /* refusal.c adds the fix */
    arena_free(&arena);
}

bool refused_set_aside(const struct target_state *state, struct answers *answers, struct change *change,
                       bool is_rejected, struct skips *skips, struct error *err)
{
    struct table_record *record = record_of(change);
    /* No other row is the cause of these, and following the source's schema may mend them. */
    bool must_go_in = table_record_keeps_past(record) &&
                      (error_is_sqlstate(err, DATA_EXCEPTION) || error_is_sqlstate(err, NOT_NULL_VIOLATION));
    if (record->base.stale_reason != NULL && (record->base.traits & STALE_ROUTINE) == 0 &&
        err->sqlstate[0] != '\0' && !must_go_in) {
        /* The table is known to differ, which may be the cause. Its reconcile has this change too. */
        table_record_mark_stale(record, record->base.stale_reason, STALE_SUSPENDS | record->base.traits);
        return true;
    }
    if (err->sqlstate[0] != '\0') {
        struct arena arena = {0};
        struct skipped_row row = refused_describe(change, &arena);
        skipped_explain(err, state->config->name, record->base.label, &row,
                        arena_format(&arena, "%s %llu", row.lsn, (unsigned long long)change->ordinal));
        const struct route *route = change->shape->route;
        for (size_t i = 0; i < route->shape.column_count; i++)
            common_type_advise(route->table, route->shape.columns[i].name, route->shape.columns[i].type_oid,
                               err);
        arena_free(&arena);
    }
    change->is_skipped = answers_has(answers, err->id, ANSWER_SKIP);
    if (change->is_skipped && is_rejected)
        table_record_note_repeat(record);
    if (change->is_skipped)
        *ARRAY_PUSH(skips->items, skips->count) = (struct skip){change, *err};
    return change->is_skipped;
}

bool refused_record_skips(struct pg *pg, struct target_state *state, const struct skips *skips,
                          struct error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < skips->count; i++) {
        if (skips->items[i].change->shape->route == NULL)
            continue;
        struct arena arena = {0};
        struct skipped_row row = refused_describe(skips->items[i].change, &arena);
        ok = skipped_add(pg, state->config->name, &row, &skips->items[i].refusal, err);
        state->skipped++;
        arena_free(&arena);
    }
    return ok;
}
