#include "publisher/catalog/batches.h"

#include "core/pg/quote.h"
#include "publisher/catalog/timescale.h"

/* clang-format off */
/* $1 and $2 are the publications. */
static const char batches_query[] =
    "SELECT json_object_agg(s.relid::oid, json_build_object('oid', c.oid::int8, 'kind', 'b', 'schema', n.nspname, 'name', c.relname,"
    " 'has_identity', c.relreplident = 'f', 'inserts', " SQL_PUBLISHED_BY("$1") ", 'updates', " SQL_PUBLISHED_BY("$2") "))"
    " FROM _timescaledb_catalog.compression_settings s JOIN pg_class c ON c.oid = s.compress_relid"
    " JOIN pg_namespace n ON n.oid = c.relnamespace";

/* Takes the table's name as a literal, its oid, and its name. A delete that is yet to commit has set xmax. */
#define UNTOUCHED_QUERY \
    "SET LOCAL lock_timeout = 50; SET LOCAL statement_timeout = 1000; SELECT sum(_ts_meta_count) = (SELECT numrows_pre_compression" \
    " FROM _timescaledb_catalog.compression_chunk_size WHERE chunk_id = " SQL_CHUNK_ID("%s") ")" \
    " AND every(xmax = 0 AND xmin = (SELECT xmin FROM pg_attribute WHERE attrelid = %s AND attnum = -1)) FROM ONLY %s"
/* clang-format on */

bool member_is_batches(const json_t *member)
{
    return text_equal(text_field(member, "kind"), "b");
}

static const json_t *member_of(const json_t *table, int64_t oid)
{
    return json_object_get(json_object_get(table, "members"), pg_number(oid).text);
}

static void add_member(json_t *table, const char *chunk_oid, json_t *batches)
{
    json_t *members = json_object_get(table, "members");
    json_t *chunk = json_object_get(members, chunk_oid);
    int64_t oid = number_field(batches, "oid");
    bool by_schema = flag_field(chunk, "by_schema") &&
                     text_equal(text_field(batches, "schema"), text_field(chunk, "schema"));
    json_object_set_new(chunk, "batches", json_integer(oid));
    json_object_del(batches, "oid");
    json_object_update_new(
        batches,
        json_pack(
            "{sI ss ss sb sb sI sI}", "parent", (json_int_t)number_field(table, "oid"), "chunk", chunk_oid,
            "bound", text_field(chunk, "time_range"), "by_schema", by_schema, "wants_updates",
            flag_field(chunk, "has_identity") && !flag_field(table, "only_grows"), "inserts_by",
            (json_int_t)(by_schema ? number_field(table, "chunks_by") : number_field(batches, "inserts")),
            "updates_by", (json_int_t)number_field(batches, "updates")));
    json_object_set(members, pg_number(oid).text, batches);
}

bool batches_read(struct pg *pg, const struct source_names *names, json_t *catalog, struct error *err)
{
    json_t *by_chunk = pg_query_json(pg, batches_query, PARAMS(names->inserts, names->updates), err);
    const char *label;
    const char *chunk;
    json_t *table;
    json_t *batches;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        json_object_foreach (table_is_hypertable(table) ? by_chunk : NULL, chunk, batches) {
            if (json_object_get(json_object_get(table, "members"), chunk) == NULL)
                continue;
            add_member(table, chunk, batches);
            if (member_has_unsent_writes(table, batches))
                catalog_add_writes(catalog, label, 0);
        }
    bool ok = by_chunk != NULL;
    json_decref(by_chunk);
    return ok;
}

/* One that cannot be read just now does not count as untouched. */
static bool inspect(struct pg *pg, const char *oid, json_t *batches, struct error *err)
{
    struct arena arena = {0};
    const char *name = text_field(batches, "name");
    PGresult *result = pg_command(pg, err, UNTOUCHED_QUERY, quote_literal(&arena, name), oid,
                                  quote_qualified(&arena, text_field(batches, "schema"), name));
    bool ok = result != NULL || (pg_is_idle(pg) && err->kind != ERROR_STOPPED);
    if (result != NULL && pg_bool(result, 0, 0))
        json_object_set_new(batches, "is_untouched", json_true());
    PQclear(result);
    arena_free(&arena);
    return ok;
}

bool batches_inspect_new(struct pg *pg, const json_t *known, json_t *catalog, struct error *err)
{
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        const json_t *old =
            json_object_get(json_object_get(json_object_get(known, "tables"), label), "members");
        json_object_foreach (flag_field(table, "shows_batches") ? json_object_get(table, "members") : NULL,
                             oid, member)
            if (member_is_batches(member) && flag_field(member, "by_schema") &&
                json_object_get(old, oid) == NULL &&
                json_object_get(old, text_field(member, "chunk")) != NULL && !inspect(pg, oid, member, err))
                return false;
    }
    return true;
}

/* Where the table "shows_batches", capture sees even those that came and went between two looks. */
bool batches_may_have_changed(const json_t *old, const json_t *table, const char *chunk)
{
    const json_t *was = json_object_get(json_object_get(old, "members"), chunk);
    const json_t *is = json_object_get(json_object_get(table, "members"), chunk);
    const json_t *batches = member_of(table, number_field(is, "batches"));
    const json_t *before = member_of(old, number_field(is, "batches"));
    if (batches == NULL)
        return json_object_get(was, "state") != NULL &&
               !text_equal(text_field(was, "state"), text_field(is, "state"));
    if (before == NULL)
        return !flag_field(batches, "is_untouched");
    return number_field(before, "inserts_by") != number_field(batches, "inserts_by") ||
           number_field(before, "updates_by") != number_field(batches, "updates_by");
}

json_t *batches_recognise(const json_t *table, const char *schema, const char *name)
{
    const char *oid;
    json_t *chunk;
    json_object_foreach (json_object_get(table, "members"), oid, chunk) {
        const char *stem = text_field(chunk, "name");
        if (member_is_chunk(chunk) && text_equal(schema, text_field(chunk, "schema")) &&
            text_starts_with(name, stem) && name[strlen(stem)] == '_')
            return json_pack("{ss ss ss sb}", "kind", "b", "chunk", oid, "bound", text_field(chunk, "bound"),
                             "is_lost", true);
    }
    return NULL;
}

bool batches_exist(struct pg *pg, uint32_t oid, const char *name, bool *answer, struct error *err)
{
    *answer = false;
    return !timescale_owns("", name) ||
           pg_query_bool(pg, "SELECT _timescaledb_functions.chunk_status($1::oid) & 1 = 1",
                         PARAMS(pg_number(oid).text), answer, err);
}
