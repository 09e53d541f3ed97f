#include "publisher/filter/key_load.h"

#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "publisher/catalog/batches.h"
#include "publisher/catalog/catalog.h"
#include "publisher/filter/tag_load.h"

#define PAGES_AT_ONCE 256

static const char leaves_query[] =
    "WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION ALL"
    " SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid AND inhseqno = 1)"
    " SELECT oid FROM tree JOIN pg_class USING (oid) WHERE relkind = 'r' AND relpersistence = 'p'";

/* The key's columns are in the order in which a change has them. */
static const char leaf_query[] =
    "SELECT json_build_object('schema', n.nspname, 'name', c.relname,"
    " 'key', (SELECT json_object_agg(a.attname, a.atttypid::int8 ORDER BY a.attnum)"
    "  FROM pg_index i JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])"
    "  WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate"
    "  AND CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'd' THEN i.indisprimary END))"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1::oid";

static bool is_decided_by(const struct plan *plan, struct names key)
{
    for (size_t i = 0; i < plan->columns.count; i++)
        if (!plan->is_tag[i] && !names_contain(&key, plan->columns.items[i]))
            return false;
    for (size_t i = 0; i < plan->rule.tag_key.count; i++)
        if (!names_contain(&key, plan->rule.primary_tags.items[i]))
            return false;
    return true;
}

const char *key_load_basis(const struct plan *plan, struct names key, const uint32_t *type_oids,
                           struct arena *arena)
{
    struct buffer basis = {0};
    for (size_t i = 0; i < key.count && !is_decided_by(plan, key); i++) {
        const char *number;
        json_t *name;
        buffer_format(&basis, ",%u:", type_oids[i]);
        json_object_foreach (json_object_get(plan->table, "names"), number, name)
            if (text_equal(json_string_value(name), key.items[i]))
                buffer_add_text(&basis, number);
    }
    return arena_move_text(arena, &basis);
}

bool key_load_list(struct pg *pg, struct key_store *store, const struct plan *plan, struct error *err)
{
    uint32_t root = (uint32_t)number_field(plan->table, "oid");
    PGresult *leaves = pg_query(pg, leaves_query, PARAMS(pg_number(root).text), err);
    bool ok = leaves != NULL;
    for (int row = 0; ok && row < PQntuples(leaves); row++)
        ok = key_store_replace(store, pg_integer(leaves, row, 0), root, "", err) != NULL;
    PQclear(leaves);
    return ok;
}

struct reading {
    struct pg *pg;
    struct key_store *store;
    const struct plan *plan;
    struct key_set *set;
    struct arena arena;
    const char *name; /* of the leaf, as SQL; NULL if it is gone */
    const char *bare_name;
    bool is_compressed; /* then it has no pages to go by */
    struct names key;
    const char *basis;
    uint32_t filenode;
    uint32_t pages;
    struct buffer text;
    struct buffer tuple;
};

static bool find_leaf(struct reading *reading, struct error *err)
{
    json_t *leaf = pg_query_json(reading->pg, leaf_query, PARAMS(pg_number(reading->set->subject).text), err);
    if (leaf == NULL)
        return false;
    if (!json_is_null(leaf))
        reading->name =
            quote_qualified(&reading->arena, text_field(leaf, "schema"), text_field(leaf, "name"));
    reading->bare_name = arena_string(&reading->arena, text_field(leaf, "name"));
    json_t *key = json_object_get(leaf, "key");
    uint32_t *type_oids = arena_take(&reading->arena, json_object_size(key) * sizeof *type_oids);
    reading->key.items = (const char **)arena_take(&reading->arena, json_object_size(key) * sizeof(char *));
    const char *name;
    json_t *type;
    json_object_foreach (key, name, type) {
        type_oids[reading->key.count] = (uint32_t)json_integer_value(type);
        reading->key.items[reading->key.count++] = arena_string(&reading->arena, name);
    }
    reading->basis = key_load_basis(reading->plan, reading->key, type_oids, &reading->arena);
    json_decref(leaf);
    return true;
}

/* The division fails if another table has taken the name. */
static bool lock_leaf(struct reading *reading, struct error *err)
{
    PGresult *result = pg_command(
        reading->pg, err,
        "BEGIN READ ONLY; SET LOCAL lock_timeout = 50; SET LOCAL enable_seqscan = off;"
        " SET LOCAL max_parallel_workers_per_gather = 0; LOCK TABLE ONLY %s IN ACCESS SHARE MODE;"
        " SELECT pg_relation_filenode(t), pg_relation_size(t) / current_setting('block_size')::int,"
        " 1 / (t = '%lld'::oid)::int FROM to_regclass(%s) t",
        reading->name, (long long)reading->set->subject, quote_literal(&reading->arena, reading->name));
    if (result == NULL)
        return false;
    reading->filenode = (uint32_t)pg_integer(result, 0, 0);
    reading->pages = (uint32_t)pg_integer(result, 0, 1);
    PQclear(result);
    return user_path_prime_leaf(reading->pg, reading->name, err) &&
           batches_exist(reading->pg, (uint32_t)reading->set->subject, reading->bare_name,
                         &reading->is_compressed, err);
}

static bool take_key(void *context, struct bytes row, struct error *err)
{
    struct reading *reading = context;
    buffer_reset(&reading->tuple);
    for (size_t i = 0; i < reading->key.count; i++) {
        buffer_reset(&reading->text);
        unquote_copy_field(&reading->text, row, i);
        tuple_add(&reading->tuple, &(struct value){VALUE_TEXT, buffer_bytes(&reading->text)});
    }
    return key_store_put(reading->store, reading->set, buffer_bytes(&reading->tuple), true, err);
}

/* Adds the keys of those rows that pass, and ends the transaction. */
static bool read_keys(struct reading *reading, const char *rows, struct error *err)
{
    struct arena *arena = &reading->arena;
    struct buffer columns = {0};
    for (size_t i = 0; i < reading->key.count; i++) {
        buffer_separate(&columns, ", ");
        buffer_add_text(&columns, quote_name(arena, reading->key.items[i]));
    }
    const char *sql =
        arena_format(arena, "COPY (SELECT %s FROM %s %s " PLAN_ROW " WHERE %s AND %s) TO STDOUT",
                     arena_move_text(arena, &columns), reading->is_compressed ? "" : "ONLY", reading->name,
                     rows, plan_condition(reading->plan, arena));
    PGresult *end = pg_copy_out(reading->pg, sql, (struct receiver){take_key, reading}, err)
                        ? pg_command(reading->pg, err, "COMMIT; SELECT pg_current_wal_insert_lsn() - '0/0'")
                        : NULL;
    if (end == NULL)
        return false;
    reading->set->exact_from_lsn = (uint64_t)pg_integer(end, 0, 0);
    PQclear(end);
    return true;
}

static bool end_reading(struct reading *reading, bool ok)
{
    struct error ignored; /* the next use of a lost connection fails */
    PGTransactionStatusType status = PQtransactionStatus(reading->pg->conn);
    if (status == PQTRANS_INERROR || status == PQTRANS_INTRANS)
        (void)!pg_exec(reading->pg, &ignored, "ROLLBACK");
    buffer_free(&reading->tuple);
    buffer_free(&reading->text);
    arena_free(&reading->arena);
    return ok;
}

static bool restart(struct reading *reading, struct error *err)
{
    const struct key_set *set = reading->set;
    reading->set = key_store_replace(reading->store, set->subject, set->root, reading->basis, err);
    return reading->set != NULL;
}

/* Rows that come to later pages, or move to earlier ones, are in the stream. A rewrite moves them with no
 * event. */
static bool read_pages(struct reading *reading, struct error *err)
{
    struct key_set *set = reading->set;
    bool is_first = set->filenode == 0;
    if ((is_first &&
         !tag_load_outlast_writers(reading->pg, (uint32_t)set->subject, reading->plan->label.text, err)) ||
        !lock_leaf(reading, err))
        return false;
    if (is_first) {
        set->filenode = reading->filenode;
        set->end_page = reading->pages;
    } else if (set->filenode != reading->filenode) {
        return restart(reading, err);
    }
    uint32_t end = reading->is_compressed
                       ? set->end_page
                       : set->next_page + LESSER(set->end_page - set->next_page, PAGES_AT_ONCE);
    if (!read_keys(
            reading,
            reading->is_compressed
                ? "true"
                : arena_format(&reading->arena, "ctid >= '(%u,0)' AND ctid < '(%u,0)'", set->next_page, end),
            err))
        return false;
    set->next_page = end;
    set->loaded_lsn = set->exact_from_lsn;
    set->is_loaded = end == set->end_page;
    return key_store_save(reading->store, set, err);
}

static bool advance(struct reading *reading, struct error *err)
{
    if (!find_leaf(reading, err))
        return false;
    if (reading->name == NULL)
        return key_store_discard(reading->store, reading->set, err);
    if (!text_equal(reading->basis, reading->set->basis) && !restart(reading, err))
        return false;
    if (reading->basis[0] != '\0')
        return read_pages(reading, err);
    reading->set->is_loaded = true;
    return key_store_save(reading->store, reading->set, err);
}

bool key_load_pages(struct pg *pg, struct key_store *store, const struct plan *plan, struct key_set *set,
                    struct error *err)
{
    struct reading reading = {pg, store, plan, .set = set};
    return end_reading(&reading, advance(&reading, err));
}

static const char *key_condition(struct reading *reading, struct bytes key)
{
    struct arena *arena = &reading->arena;
    struct value *values = arena_take(arena, reading->key.count * sizeof *values);
    const char *condition = tuple_decode(key, values, reading->key.count) ? "true" : NULL;
    for (size_t i = 0; condition != NULL && i < reading->key.count; i++)
        condition = arena_format(arena, "%s AND %s = %s", condition, quote_name(arena, reading->key.items[i]),
                                 quote_literal(arena, arena_copy(arena, values[i].text).data));
    return condition;
}

static bool read_row(struct reading *reading, struct bytes key, struct error *err)
{
    if (!find_leaf(reading, err))
        return false;
    const char *condition =
        text_equal(reading->basis, reading->set->basis) ? key_condition(reading, key) : NULL;
    if (reading->name == NULL || condition == NULL)
        return restart(reading, err);
    return key_store_put(reading->store, reading->set, key, false, err) && lock_leaf(reading, err) &&
           read_keys(reading, condition, err) && key_store_save(reading->store, reading->set, err);
}

bool key_load_row(struct pg *pg, struct key_store *store, const struct plan *plan, struct key_set *set,
                  struct bytes key, struct error *err)
{
    struct reading reading = {pg, store, plan, .set = set};
    return end_reading(&reading, read_row(&reading, key, err));
}
