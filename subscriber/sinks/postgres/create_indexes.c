/* The keys and indexes of a table that Runnel has created. create.h declares it. */
#include "core/change/schema_json.h"
#include "core/pg/quote.h"
#include "core/pg/sql.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/create.h"

#include <stdlib.h>

static const char *list_of(struct arena *arena, const char *origin_column, const struct names *names)
{
    const char *list = origin_column != NULL ? quote_name(arena, origin_column) : "";
    for (size_t i = 0; i < names->count; i++)
        list = arena_format(arena, "%s%s%s", list, list[0] != '\0' ? ", " : "",
                            quote_name(arena, names->items[i]));
    return list;
}

/* $1 the table, $2 the columns, $3 whether it must be unique. */
static const char index_query[] =
    "SELECT quote_ident(relname) FROM pg_index i JOIN pg_class c ON c.oid = indexrelid,"
    " LATERAL (SELECT " SQL_INDEX_COLUMNS(
        "i") "::jsonb) l(has) WHERE indrelid = $1::regclass AND indexprs IS NULL"
             " AND has @> $2::jsonb AND has <@ $2::jsonb AND (indisunique AND indpred IS NULL OR NOT $3::bool) LIMIT 1";

/* Its name as SQL; "" if there is none, and NULL on failure. */
static const char *find_index(struct pg *pg, const char *table, const struct names *columns, bool is_unique,
                              struct arena *arena, struct error *err)
{
    json_t *names = names_to_json(columns);
    char *text = json_dumps(names, JSON_COMPACT);
    char *found = pg_query_text(pg, index_query, PARAMS(table, text, is_unique ? "t" : "f"), err);
    const char *index = found != NULL ? arena_string(arena, found) : NULL;
    free(found);
    free(text);
    json_decref(names);
    return index;
}

/* So that its updates are streamed if the target is published in turn. A column that allows NULL rules it
 * out. */
static bool use_as_identity(struct pg *pg, const char *table, const struct names *columns,
                            struct arena *arena, struct error *err)
{
    const char *index = find_index(pg, table, columns, true, arena, err);
    return index != NULL &&
           (index[0] == '\0' ||
            pg_define_plainly(pg, err, "ALTER TABLE %s REPLICA IDENTITY USING INDEX %s", table, index) ||
            error_is_sqlstate(err, "42809"));
}

/* A table that the target has partitioned by other columns can have no such key. */
static bool is_of_partitions(const struct error *err)
{
    return error_is_sqlstate(err, "0A000") || error_is_sqlstate(err, "TS103");
}

/* Its primary key, unless the target has one, and an index on each other list of columns that rows are looked
 * up by. */
static bool index_keys(struct pg *pg, const struct subscription_config *config,
                       const struct table_definition *table, const struct table_policy *policy,
                       const struct names *dedup_key, const char *name, struct arena *arena,
                       struct error *err)
{
    const struct names *keys[] = {&table->primary_key, &table->identity, dedup_key};
    bool may_be_unique = policy->write != WRITE_HISTORY && policy->dedup.rule != DEDUP_KEEP;
    bool has_unique_identity = may_be_unique && table->identity_is_unique && table->identity.count > 0;
    bool has_key;
    bool ok = pg_query_bool(pg, "SELECT true FROM pg_index WHERE indrelid = $1::regclass AND indisprimary",
                            PARAMS(name), &has_key, err);
    for (size_t n = 0; ok && n < COUNT_OF(keys); n++) {
        bool is_primary = n == 0 && may_be_unique, is_unique = is_primary || (n == 1 && has_unique_identity);
        bool is_needed = keys[n]->count > 0 && !(n == 0 && has_key);
        for (size_t earlier = 0; earlier < n; earlier++)
            is_needed &= !names_are_same(keys[earlier], keys[n]);
        const char *index =
            is_needed && !is_primary ? find_index(pg, name, keys[n], is_unique, arena, err) : "";
        const char *list = list_of(arena, config->origin_column, keys[n]);
        if (!(ok = index != NULL) || !is_needed || index[0] != '\0')
            continue;
        ok = is_unique &&
             (is_primary ? pg_define_plainly(pg, err, "ALTER TABLE %s ADD PRIMARY KEY (%s)%s", name, list,
                                             table->key_is_deferrable ? " DEFERRABLE" : "")
                         : pg_define_plainly(pg, err, "CREATE UNIQUE INDEX ON %s (%s)", name, list));
        if (!ok && (!is_unique || is_of_partitions(err)))
            ok = pg_define_plainly(pg, err, "CREATE INDEX ON %s (%s)%s", name, list,
                                   policy->write == WRITE_HISTORY ? " WHERE " VALID_TO " IS NULL" : "");
    }
    struct names identity = table->identity;
    if (config->origin_column != NULL) {
        identity.items = (const char **)arena_take(arena, (identity.count + 1) * sizeof *identity.items);
        memcpy((void *)identity.items, (const void *)table->identity.items,
               identity.count * sizeof *identity.items);
        identity.items[identity.count++] = config->origin_column;
    }
    return ok && (has_key || table->primary_key.count > 0 || !has_unique_identity ||
                  use_as_identity(pg, name, &identity, arena, err));
}

bool create_indexes(struct pg *pg, const struct subscription_config *config,
                    const struct table_definition *table, const struct placement *placement,
                    struct error *err)
{
    struct arena arena = {0};
    const char *name = quote_qualified(&arena, placement->schema, placement->name);
    const char *origin_column = config->origin_column;
    struct names dedup_key = policy_series_key(&arena, table).columns;
    bool is_keyless = table->primary_key.count + table->identity.count + dedup_key.count == 0;
    bool ok = index_keys(pg, config, table, &placement->policy, &dedup_key, name, &arena, err);

    if (origin_column == NULL && dedup_key.count > 0)
        ok = ok && pg_define_plainly(pg, err, CREATE_ANALYSIS, name, list_of(&arena, NULL, &dedup_key));
    else if (origin_column == NULL)
        ok = ok && pg_define_plainly(pg, err, "ANALYZE %s", name);
    else if (is_keyless || placement->policy.write == WRITE_HISTORY)
        ok = ok &&
             pg_define_plainly(pg, err, "CREATE INDEX ON %s (%s)", name, quote_name(&arena, origin_column));
    arena_free(&arena);
    if (!ok && err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot index %s", table->label);
        error_table(err, table->label);
    }
    return ok;
}
