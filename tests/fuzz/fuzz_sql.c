/* The first piece is the output of pg_dump if it starts as that does, and else a query or a filter. The other
 * pieces are the values of the condition's columns, each of which has its type from its first letter. */
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/bound.h"
#include "filters/jsonb.h"
#include "filters/predicate.h"
#include "filters/select.h"
#include "subscriber/sinks/postgres/dump/script.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdlib.h>

#define NOW_US 1769860800000000

static uint32_t type_of(const char *column)
{
    static const uint32_t oids[UINT8_MAX + 1] = {
        ['b'] = 16,   ['c'] = 1042, ['d'] = 1082, ['f'] = 701,  ['i'] = 20,   ['j'] = 3802, ['l'] = 3220,
        ['n'] = 1700, ['r'] = 700,  ['s'] = 25,   ['t'] = 1114, ['u'] = 2950, ['z'] = 1184};
    return oids[(uint8_t)column[0]];
}

static void evaluate(const struct filter *filter, const struct pieces *pieces)
{
    struct names columns = filter_columns(filter);
    struct arena arena = {0};
    struct error err;
    uint32_t *types = arena_take(&arena, columns.count * sizeof *types);
    struct value *values = arena_zeroed(&arena, columns.count * sizeof *values);
    for (size_t i = 0; i < columns.count; i++) {
        types[i] = type_of(columns.items[i]);
        if (i + 1 < pieces->count)
            values[i] = (struct value){VALUE_TEXT, pieces->items[i + 1]};
    }
    struct predicate *predicate = predicate_bind_query(filter, NULL, types, &err);
    if (predicate != NULL) {
        enum verdict verdict = predicate_test(predicate, values);
        assert(verdict == predicate_test(predicate, values));
        assert(predicate_render(predicate, columns.items, &arena)[0] == '(');
    }
    /* Only a server can bind a step by key. */
    if (pieces->count > 1)
        jsonb_field(&(struct bytes){pieces->items[1].data, pieces->items[1].size}, bytes_of("\"b\""));
    predicate_free(predicate);
    arena_free(&arena);
}

static bool take_query(const char *text, const struct pieces *pieces)
{
    struct error err;
    struct select *select = select_parse(text, NOW_US, &err);
    bool ok = select != NULL;
    assert(ok || err.kind == ERROR_USAGE);
    if (ok && select->where != NULL)
        evaluate(select->where, pieces);
    select_free(select);
    return ok;
}

/* A partition's bound is a condition too. */
static bool take_condition(const char *text, const struct pieces *pieces)
{
    struct error err;
    struct filter *filter = filter_parse(text, &err);
    bool ok = filter != NULL;
    assert(ok || err.kind == ERROR_USAGE);
    if (ok)
        evaluate(filter, pieces);
    filter_free(filter);
    return bound_is_plain(text) || ok;
}

static bool take_script(const char *text)
{
    struct script script = {0};
    bool ok = script_parse(&script, text);
    for (size_t i = 0; ok && i < script.count; i++) {
        /* Outside the arena, where AddressSanitizer sees its end. */
        struct dump_entry entry = script.entries[i];
        char *sql = memory_string(entry.sql);
        const char *name, *query;
        entry.sql = sql;
        assert(script_find(&script, entry.key) == &script.entries[i] && entry.first_size <= strlen(sql));
        entry_view(&script.arena, &entry, &name, &query);
        entry_inverse(&script.arena, &entry);
        free(sql);
    }
    script_free(&script);
    return ok;
}

bool fuzz_take(struct bytes input)
{
    struct pieces pieces = pieces_split(input);
    char *text = memcpy(memory_new(pieces.items[0].size + 1), pieces.items[0].data, pieces.items[0].size);
    bool ok = text_starts_with(text, "--\n")     ? take_script(text)
              : text_starts_with(text, "SELECT") ? take_query(text, &pieces)
                                                 : take_condition(text, &pieces);
    free(text);
    pieces_free(&pieces);
    return ok;
}
