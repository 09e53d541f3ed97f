#include "publisher/capture/departed.h"

#include "core/change/departure.h"
#include "core/pg/quote.h"
#include "publisher/catalog/catalog.h"

void departed_free(struct departed *departed)
{
    buffer_free(&departed->text);
}

void departed_note_look(struct departed *departed, const struct commit *transaction)
{
    departed->look_lsns[1] = departed->look_lsns[0];
    departed->look_lsns[0] = transaction->lsn;
}

/* The last look saw the leaf in place, at some time after the one before it had committed. */
static bool was_quiet(const struct departed *departed, uint64_t last_change_lsn)
{
    return last_change_lsn < departed->look_lsns[1];
}

/* Pruning leaves only the leaves that overlap the bound, and usually none. Capture waits meanwhile. */
static bool is_vacant(struct pg *pg, const json_t *table, const char *bound, bool *answer, struct error *err)
{
    struct arena arena = {0};
    const char *name = quote_qualified(&arena, text_field(table, "schema"), text_field(table, "name"));
    PGresult *result =
        pg_command(pg, err,
                   "SET LOCAL lock_timeout = 200; SET LOCAL statement_timeout = 2000;"
                   " SELECT %s::regclass::oid = %lld AND NOT EXISTS (SELECT FROM %s WHERE %s)",
                   quote_literal(&arena, name), (long long)number_field(table, "oid"), name, bound);
    arena_free(&arena);
    if (result == NULL)
        return false;
    *answer = pg_bool(result, 0, 0);
    PQclear(result);
    return true;
}

/* Any role may emit a message, so the catalog must know of the departure too. */
static bool is_remembered(const json_t *found, const struct record *notice, const struct departure *departure)
{
    const json_t *table = json_array_get(found, 0);
    return departure->bound[0] != '\0' &&
           text_equal(text_field(json_array_get(found, 1), "bound"), departure->bound) &&
           text_equal(text_field(table, "schema"), notice->schema) &&
           text_equal(text_field(table, "name"), notice->table);
}

bool departed_judge(struct departed *departed, struct relations *relations, const struct commit *transaction,
                    struct record *notice, struct error *err)
{
    struct pg *pg = relations_connection(relations);
    struct departure departure = departure_parse(notice->text);
    json_t *found;
    departure.is_exact = false;
    if (!relations_find_retired(relations, departure.oid, transaction, &found, err))
        return false;
    if (is_remembered(found, notice, &departure) && departed->given_up_lsn != transaction->lsn &&
        was_quiet(departed, relations_last_change_lsn(relations, departure.oid))) {
        if (!relations_await_visible(relations, departed->writer_xid, err))
            return false;
        if (!is_vacant(pg, json_array_get(found, 0), departure.bound, &departure.is_exact, err)) {
            if (!pg_is_idle(pg) || err->kind == ERROR_STOPPED)
                return false;
            departed->given_up_lsn = transaction->lsn;
        }
    }
    buffer_reset(&departed->text);
    departure_format(&departed->text, &departure);
    notice->text = buffer_text(&departed->text);
    return true;
}
