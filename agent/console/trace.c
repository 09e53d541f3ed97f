#include "agent/console/trace.h"

#include "agent/console/changes.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"
#include "core/pg/quote.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/postgres/inquiry.h"
#include "subscriber/sinks/postgres/target.h"

#include <stdlib.h>

#define DISCARDED "discarded by dedup"
#define MOST_CHANGES 1000

struct tracing {
    const struct console_scope *scope;
    const char *table;
    const json_t *key;
    const struct stop *stop;
    struct arena arena;
};

static bool collect(void *context, json_t *part, const struct stop *stop)
{
    (void)stop;
    json_t *answer = context;
    if (json_object_get(part, "rows") != NULL)
        json_array_extend(json_object_get(answer, "rows"), json_object_get(part, "rows"));
    else if (json_object_get(part, "note") != NULL)
        json_array_append(json_object_get(answer, "notes"), json_object_get(part, "note"));
    else if (json_object_get(part, "gap") != NULL)
        json_array_append(json_object_get(answer, "gaps"), json_object_get(part, "gap"));
    else
        json_object_update(answer, part);
    json_decref(part);
    return true;
}

/* {"plan", "columns", "rows", "notes", "gaps"} */
static json_t *ask(struct tracing *tracing, const char *what, const char *backend, const char *rest,
                   bool is_wide, struct error *err)
{
    struct arena *arena = &tracing->arena;
    const char *table = strpbrk(tracing->table, ".*") != NULL
                            ? tracing->table
                            : arena_format(arena, "public.%s", tracing->table);
    struct console_request request = {
        arena_format(arena, "SELECT %s FROM %s.%s %s", what, backend, quote_name(arena, table), rest),
        .is_wide = is_wide, .max_cost = INT64_MAX};
    json_t *answer = json_pack("{s[] s[] s[]}", "rows", "notes", "gaps");
    if (console_run(tracing->scope, &request, (struct console_listener){collect, answer, tracing->stop}, err))
        return answer;
    json_decref(answer);
    return NULL;
}

/* A whole number goes bare, so that it needs no server, unless the column takes it for text. */
static const char *condition(struct tracing *tracing, bool has_bare_numbers)
{
    struct arena *arena = &tracing->arena;
    const char *sql = "WHERE true";
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)tracing->key, name, value) {
        const char *text = json_is_string(value) ? json_string_value(value) : "";
        bool is_bare = has_bare_numbers && text[0] != '\0' && text[strspn(text, "0123456789")] == '\0';
        sql = arena_format(arena, "%s AND %s = %s", sql, quote_name(arena, name),
                           is_bare ? text : quote_literal(arena, text));
    }
    return sql + strlen("WHERE true AND ");
}

static json_t *ask_about_row(struct tracing *tracing, const char *what, const char *backend, const char *rest,
                             bool is_wide, struct error *err)
{
    json_t *answer = NULL;
    for (int turn = 0; answer == NULL && turn < 2 && (turn == 0 || err->kind == ERROR_USAGE); turn++)
        answer = ask(tracing, what, backend,
                     arena_format(&tracing->arena, "WHERE %s %s", condition(tracing, turn == 0), rest),
                     is_wide, err);
    return answer;
}

static const char *look_at_source(struct tracing *tracing, struct error *err)
{
    for (int is_wide = 0; is_wide <= 1; is_wide++) {
        json_t *answer = ask_about_row(tracing, "_table", "source", "LIMIT 1", is_wide, err);
        size_t count = json_array_size(json_object_get(answer, "rows"));
        json_decref(answer);
        if (answer == NULL || count > 0)
            return answer == NULL ? NULL : is_wide ? "filtered out" : "has it";
    }
    return "lacks it";
}

/* The story may be another agent's. */
static bool names_commits(const json_t *changes)
{
    bool does = true;
    for (size_t i = 0; does && i < json_array_size(changes); i++)
        does = json_is_string(json_array_get(json_array_get(changes, i), COLUMN_LSN));
    return does;
}

json_t *trace_story(const struct console_scope *scope, const char *table, const json_t *key,
                    const struct stop *stop, struct error *err)
{
    struct tracing tracing = {scope, table, key, .stop = stop};
    json_t *answer = ask_about_row(&tracing, "*", "journal",
                                   arena_format(&tracing.arena, "LIMIT %d", MOST_CHANGES + 1), true, err);
    json_t *tables = json_object_get(json_object_get(answer, "plan"), "tables");
    json_t *changes = json_object_get(answer, "rows");
    json_t *story = NULL;
    if (answer != NULL && (json_array_size(tables) != 1 || json_array_size(changes) > MOST_CHANGES)) {
        error_set(err, ERROR_USAGE, "that names several tables, or rows with more than %d changes",
                  MOST_CHANGES);
        error_hint(err, "Name one table and its whole key, or use \"runnel query\".");
    } else if (answer != NULL && !names_commits(changes)) {
        error_set(err, ERROR_RETRY, "the publisher's story of the row is malformed");
    } else if (answer != NULL) {
        const char *source = look_at_source(&tracing, err);
        if (source == NULL)
            json_array_append_new(json_object_get(answer, "notes"),
                                  json_sprintf("The source was not asked: %s.", err->message));
        story = json_pack("{sO sO sO sO sO ss?}", "table", json_array_get(tables, 0), "columns",
                          json_object_get(answer, "columns"), "changes", changes, "notes",
                          json_object_get(answer, "notes"), "gaps", json_object_get(answer, "gaps"), "source",
                          source);
    }
    json_decref(answer);
    arena_free(&tracing.arena);
    return story;
}

/* A row of an answer, by the names of its columns. */
static json_t *by_name(const json_t *columns, const json_t *row)
{
    json_t *object = json_object();
    for (size_t i = 0; i < json_array_size(row); i++)
        json_object_set(object, text_field(json_array_get(columns, i), "name"), json_array_get(row, i));
    return object;
}

/* In the columns that both have. */
static bool agree(const json_t *a, json_t *b)
{
    const char *name;
    json_t *value;
    json_object_foreach (b, name, value)
        if (json_object_get(a, name) != NULL && !json_is_false(json_object_get(a, name)) &&
            !json_equal(json_object_get(a, name), value))
            return false;
    return true;
}

/* The rows of `skipped` are its commit's LSN, the operation, and the new and the old row. */
static bool was_skipped(const json_t *change, const json_t *skipped)
{
    bool was = false;
    for (size_t i = 0; !was && i < json_array_size(skipped); i++) {
        const json_t *row = json_array_get(skipped, i);
        if (!json_equal(json_array_get(row, 0), json_object_get(change, "_lsn")) ||
            !json_equal(json_array_get(row, 1), json_object_get(change, "_op")))
            continue;
        const char *text =
            json_string_value(json_array_get(row, json_is_string(json_array_get(row, 2)) ? 2 : 3));
        json_t *values = text != NULL ? json_loads(text, 0, NULL) : NULL;
        was = agree(change, values);
        json_decref(values);
    }
    return was;
}

struct standing {
    uint64_t end_lsn;
    const json_t *skipped;
    json_t *row; /* on the target, or NULL */
    bool discards;
    const char *greater_wins; /* the column of `dedup: newest`, or NULL */
    bool ignores_deletes;
};

/* Only the inserts that no update or delete follows can be told from the target's row. */
static const char *fate_of(const struct standing *standing, const json_t *change, bool is_followed)
{
    const char *operation = text_field(change, "_op");
    if (lsn_parse(text_field(change, "_lsn")) >= standing->end_lsn)
        return "waiting";
    if (was_skipped(change, standing->skipped))
        return "skipped";
    if (standing->ignores_deletes && (text_equal(operation, "delete") || text_equal(operation, "truncate")))
        return "ignored";
    bool is_discarded = standing->discards && text_equal(operation, "insert") && !is_followed &&
                        standing->row != NULL && !agree(change, standing->row);
    return is_discarded ? DISCARDED : "applied";
}

/* NULL is the smallest. Times are in one zone and style, so that their texts are in order. */
static bool is_less(const json_t *a, const json_t *b, bool are_numbers)
{
    if (!json_is_string(a) || !json_is_string(b))
        return json_is_null(a) && json_is_string(b);
    return are_numbers ? strtold(json_string_value(a), NULL) < strtold(json_string_value(b), NULL)
                       : strcmp(json_string_value(a), json_string_value(b)) < 0;
}

/* A change lost to an earlier one of the story, or all of them to a row that the target had before. */
static void mark_losers(const struct standing *standing, const json_t *story, json_t *fates)
{
    const json_t *columns = json_object_get(story, "columns"), *changes = json_object_get(story, "changes");
    size_t at = 0;
    bool was_deleted = false;
    while (at < json_array_size(columns) &&
           !text_equal(text_field(json_array_get(columns, at), "name"), standing->greater_wins))
        at++;
    bool are_numbers = text_equal(text_field(json_array_get(columns, at), "kind"), "number");
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(changes); i++) {
        const char *operation = json_string_value(json_array_get(json_array_get(changes, i), COLUMN_OP));
        const json_t *value = json_array_get(json_array_get(changes, i), at);
        if (!text_equal(json_string_value(json_array_get(fates, i)), "applied"))
            continue;
        if (text_same(operation, "delete") || text_same(operation, "truncate")) {
            best = NULL;
            was_deleted = true;
        } else if (is_less(value, best, are_numbers)) {
            json_array_set_new(fates, i, json_string(DISCARDED));
        } else {
            best = value;
        }
    }
    bool lost_all =
        !was_deleted && is_less(best, json_object_get(standing->row, standing->greater_wins), are_numbers);
    bool any_waits = false;
    for (size_t i = 0; i < json_array_size(fates); i++)
        any_waits |= text_equal(json_string_value(json_array_get(fates, i)), "waiting");
    for (size_t i = 0; lost_all && !any_waits && i < json_array_size(fates); i++)
        if (text_equal(json_string_value(json_array_get(fates, i)), "applied"))
            json_array_set_new(fates, i, json_string(DISCARDED));
}

static const char *fate_without_changes(const json_t *story)
{
    if (json_array_size(json_object_get(story, "changes")) > 0)
        return NULL;
    return text_equal(text_field(story, "source"), "filtered out") ? "filtered out"
                                                                   : "outside what is retained";
}

json_t *trace_delivery(const json_t *story, const json_t *reader)
{
    const json_t *changes = json_object_get(story, "changes");
    const char *applied = text_field(reader, "applied_lsn");
    json_t *fates = json_array();
    for (size_t i = 0; i < json_array_size(changes); i++) {
        uint64_t lsn = lsn_parse(json_string_value(json_array_get(json_array_get(changes, i), COLUMN_LSN)));
        json_array_append_new(fates, json_string(applied[0] == '\0'         ? "unknown"
                                                 : lsn < lsn_parse(applied) ? "delivered"
                                                                            : "waiting"));
    }
    return json_pack("{ss so ss?}", "name", text_field(reader, "name"), "fates", fates, "fate",
                     fate_without_changes(story));
}

static json_t *list_fates(const struct standing *standing, const json_t *story)
{
    const json_t *changes = json_object_get(story, "changes");
    json_t *fates = json_array();
    bool is_followed = false;
    for (size_t i = json_array_size(changes); i-- > 0;) {
        json_t *change = by_name(json_object_get(story, "columns"), json_array_get(changes, i));
        const char *fate = fate_of(standing, change, is_followed);
        is_followed |= text_equal(fate, "applied") && !text_equal(text_field(change, "_op"), "insert");
        json_array_insert_new(fates, 0, json_string(fate));
        json_decref(change);
    }
    if (standing->greater_wins != NULL)
        mark_losers(standing, story, fates);
    return json_pack("{so ss? sb}", "fates", fates, "fate", fate_without_changes(story), "has_row",
                     standing->row != NULL);
}

static const char *within_story(struct arena *arena, const json_t *story)
{
    const json_t *changes = json_object_get(story, "changes");
    if (json_array_size(changes) == 0)
        return "LIMIT 0";
    const json_t *first = json_array_get(changes, 0),
                 *last = json_array_get(changes, json_array_size(changes) - 1);
    return arena_format(arena, "WHERE commit_lsn BETWEEN SYMMETRIC '%s' AND '%s'",
                        lsn_format(lsn_parse(json_string_value(json_array_get(first, COLUMN_LSN)))).text,
                        lsn_format(lsn_parse(json_string_value(json_array_get(last, COLUMN_LSN)))).text);
}

json_t *trace_fates(const struct console_scope *scope, const json_t *story, const json_t *key,
                    const struct stop *stop, struct error *err)
{
    const struct subscription_config *config = scope->subscription;
    struct tracing tracing = {scope, text_field(story, "table"), key, .stop = stop};
    struct standing standing = {0};
    struct patterns name = {0};
    struct pg_address address = target_address(config);
    struct pg *pg = pg_open(&address, PG_SQL, stop, err);
    /* The marker first, so that what it has passed shows in the rest. */
    bool ok = pg != NULL && target_find_end(pg, config->name, &standing.end_lsn, err) &&
              patterns_add(&name, tracing.table, err);
    json_t *skipped = ok ? ask(&tracing, "commit_lsn, operation, new_row, old_row", "skipped",
                               within_story(&tracing.arena, story), false, err)
                         : NULL;
    json_t *there = skipped != NULL ? ask_about_row(&tracing, "*", "target", "LIMIT 1", false, err) : NULL;
    json_t *fates = NULL;
    if (there != NULL) {
        const json_t *row = json_array_get(json_object_get(there, "rows"), 0);
        standing.skipped = json_object_get(skipped, "rows");
        standing.row = row != NULL ? by_name(json_object_get(there, "columns"), row) : NULL;
        struct table_policy policy = policy_for(config, name.items[0].schema, name.items[0].table).policy;
        standing.ignores_deletes = policy.deletes == DELETES_IGNORE;
        standing.discards = policy.dedup.rule == DEDUP_DISCARD;
        standing.greater_wins = policy.dedup.rule == DEDUP_NEWEST ? policy.dedup.column : NULL;
        fates = list_fates(&standing, story);
    }
    json_decref(standing.row);
    json_decref(there);
    json_decref(skipped);
    patterns_free(&name);
    pg_close(pg);
    arena_free(&tracing.arena);
    return fates;
}
