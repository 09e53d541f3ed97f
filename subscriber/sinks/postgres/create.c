#include "subscriber/sinks/postgres/create.h"

#include "core/base/log.h"
#include "core/change/name.h"
#include "core/pg/quote.h"

#include <stdlib.h>

#define MAX_TYPE_DEPTH 64

struct creation {
    struct pg *pg;
    const struct subscription_config *config;
    const struct schema *schema;
    struct arena arena;
    int depth;
};

static bool ensure_table(struct creation *creation, const struct table_definition *table,
                         enum write_mode write, struct error *err);
static bool add_column(struct creation *creation, const struct column_definition *column, struct buffer *out,
                       struct error *err);

const char *create_spell_type(struct pg *pg, const struct type_name *type, struct arena *arena,
                              struct error *err)
{
    char *found = pg_query_text(
        pg,
        "SELECT format_type(CASE WHEN $3::bool THEN t.typarray ELSE t.oid END, $4::int) FROM pg_type t"
        " JOIN pg_namespace n ON n.oid = t.typnamespace WHERE n.nspname = $1 AND t.typname = $2",
        PARAMS(type->schema, type->name, type->is_array ? "t" : "f", pg_number(type->modifier).text), err);
    const char *spelling = found != NULL ? arena_string(arena, found) : NULL;
    free(found);
    return spelling;
}

/* IF NOT EXISTS would need the privilege even so. */
bool create_schema(struct pg *pg, const char *name, struct error *err)
{
    struct arena arena = {0};
    bool exists;
    bool ok =
        pg_query_bool(pg, "SELECT true FROM pg_namespace WHERE nspname = $1", PARAMS(name), &exists, err) &&
        (exists || pg_exec(pg, err, "CREATE SCHEMA %s", quote_name(&arena, name)));
    arena_free(&arena);
    return ok;
}

static const char *collation_of(struct creation *creation, const struct column_definition *column)
{
    return quote_qualified(&creation->arena, column->collation_schema, column->collation);
}

/* Another origin may lack a column, unless it is part of `key`. */
static struct column_definition relaxed(const struct creation *creation,
                                        const struct column_definition *column, struct names key)
{
    struct column_definition copy = *column;
    copy.not_null &= creation->config->origin_column == NULL || names_contain(&key, column->name);
    return copy;
}

bool create_leaves_out(const struct subscription_config *config, const struct column_definition *column)
{
    return config->is_remote && column->generated != 0 && !column->is_sent;
}

static void separate_column(struct buffer *out)
{
    if (out->data[out->size - 1] != '(')
        buffer_add_text(out, ", ");
}

static bool add_columns(struct creation *creation, const struct column_definition *columns, size_t count,
                        struct names key, struct buffer *out, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct column_definition column = relaxed(creation, &columns[i], key);
        if (create_leaves_out(creation->config, &column))
            continue;
        separate_column(out);
        buffer_format(out, "%s ", quote_name(&creation->arena, column.name));
        if (!add_column(creation, &column, out, err))
            return false;
    }
    return true;
}

static bool add_range(struct creation *creation, const struct column_definition *subtype, struct buffer *sql,
                      struct error *err)
{
    buffer_add_text(sql, "RANGE (SUBTYPE = ");
    if (!add_column(creation, &(struct column_definition){.type = subtype->type, .collation = ""}, sql, err))
        return false;
    if (subtype->collation[0] != '\0')
        buffer_format(sql, ", COLLATION = %s", collation_of(creation, subtype));
    buffer_add_byte(sql, ')');
    return true;
}

static bool add_definition(struct creation *creation, const struct type_definition *type, struct buffer *sql,
                           struct error *err)
{
    if (type->kind == TYPE_ENUM) {
        buffer_add_text(sql, "ENUM (");
        for (size_t i = 0; i < type->labels.count; i++)
            buffer_format(sql, "%s%s", i > 0 ? ", " : "",
                          quote_literal(&creation->arena, type->labels.items[i]));
        buffer_add_byte(sql, ')');
        return true;
    }
    if (type->kind == TYPE_COMPOSITE) {
        buffer_add_byte(sql, '(');
        bool ok = add_columns(creation, type->members, type->member_count, (struct names){0}, sql, err);
        buffer_add_byte(sql, ')');
        return ok;
    }
    if (type->kind == TYPE_RANGE)
        return add_range(creation, &type->members[0], sql, err);
    struct column_definition base = relaxed(creation, &type->members[0], (struct names){0});
    bool has_checks = creation->config->origin_column == NULL && !creation->config->is_remote;
    bool ok = add_column(creation, &base, sql, err);
    for (size_t i = 0; has_checks && i < type->checks.count; i++)
        buffer_format(sql, " CHECK (%s)", type->checks.items[i]);
    return ok;
}

bool create_can_make_type(const struct type_definition *type, int depth)
{
    if (type == NULL || type->extension[0] != '\0' || depth > MAX_TYPE_DEPTH)
        return false;
    return type->kind == TYPE_ENUM || type->kind == TYPE_COMPOSITE ||
           ((type->kind == TYPE_DOMAIN || type->kind == TYPE_RANGE) && type->member_count == 1);
}

static bool create_type(struct creation *creation, const struct type_name *name, struct error *err)
{
    const struct type_definition *type = schema_type(creation->schema, name);
    struct label label = name_label(name->schema, name->name);
    if (!create_can_make_type(type, creation->depth)) {
        error_set(err, ERROR_BLOCKING, "the target lacks the type %s, which Runnel cannot create",
                  label.text);
        error_hint(err, "Create the type, or the table, on the target, then resume.");
        return false;
    }
    if (schema_table(creation->schema, label.text) != NULL)
        return ensure_table(creation, schema_table(creation->schema, label.text), WRITE_MIRROR, err);
    struct buffer sql = {0};
    buffer_format(&sql, "CREATE %s %s AS ", type->kind == TYPE_DOMAIN ? "DOMAIN" : "TYPE",
                  quote_qualified(&creation->arena, type->schema, type->name));
    bool ok = add_definition(creation, type, &sql, err) && create_schema(creation->pg, type->schema, err) &&
              pg_run(creation->pg, buffer_text(&sql), NO_PARAMS, err);
    buffer_free(&sql);
    return ok;
}

/* All that follows a column's name. */
static bool add_column(struct creation *creation, const struct column_definition *column, struct buffer *out,
                       struct error *err)
{
    const char *type = create_spell_type(creation->pg, &column->type, &creation->arena, err);
    if (type != NULL && type[0] == '\0') {
        creation->depth++;
        type = create_type(creation, &column->type, err)
                   ? create_spell_type(creation->pg, &column->type, &creation->arena, err)
                   : NULL;
        creation->depth--;
    }
    if (type == NULL)
        return false;
    buffer_add_text(out, type);
    if (column->collation[0] != '\0')
        buffer_format(out, " COLLATE %s", collation_of(creation, column));
    if (column->generated != 0 && !creation->config->is_remote)
        buffer_format(out, " GENERATED ALWAYS AS (%s) %s", column->expression,
                      column->generated == 'v' && creation->pg->version >= 180000 ? "VIRTUAL" : "STORED");
    if (column->not_null)
        buffer_add_text(out, " NOT NULL");
    return true;
}

/* Compressing a large value in the default way takes longer than all else that is done with it. */
static bool set_storage(struct creation *creation, const struct table_definition *table,
                        const struct column_definition *column, struct error *err)
{
    const char *storage = column->storage == 'e'   ? "EXTERNAL"
                          : column->storage == 'm' ? "MAIN"
                          : column->storage == 'x' ? "EXTENDED"
                                                   : NULL;
    const char *alter = arena_format(&creation->arena, "ALTER TABLE %s ALTER %s SET",
                                     quote_qualified(&creation->arena, table->schema, table->name),
                                     quote_name(&creation->arena, column->name));
    bool has_lz4 = false;
    return (storage == NULL || pg_exec(creation->pg, err, "%s STORAGE %s", alter, storage)) &&
           (!column->has_lz4 ||
            pg_query_bool(
                creation->pg,
                "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'",
                NO_PARAMS, &has_lz4, err)) &&
           (!has_lz4 || pg_exec(creation->pg, err, "%s COMPRESSION lz4", alter));
}

static bool ensure_table(struct creation *creation, const struct table_definition *table,
                         enum write_mode write, struct error *err)
{
    bool exists;
    if (!pg_query_bool(creation->pg, "SELECT true FROM pg_tables WHERE schemaname = $1 AND tablename = $2",
                       PARAMS(table->schema, table->name), &exists, err))
        return false;
    if (exists)
        return true;
    struct buffer sql = {0};
    buffer_format(&sql, "CREATE TABLE %s (", quote_qualified(&creation->arena, table->schema, table->name));
    bool ok = add_columns(creation, table->columns, table->column_count, table_key(table), &sql, err);
    const char *origin_column = creation->config->origin_column;
    if (origin_column != NULL) {
        separate_column(&sql);
        buffer_format(&sql, "%s text NOT NULL", quote_name(&creation->arena, origin_column));
    }
    if (write != WRITE_MIRROR) {
        separate_column(&sql);
        buffer_format(&sql, "%s%s timestamptz",
                      write == WRITE_HISTORY ? VALID_FROM " timestamptz NOT NULL, " : "",
                      policy_end_column(write));
    }
    buffer_add_byte(&sql, ')');
    ok = ok && create_schema(creation->pg, table->schema, err) &&
         pg_run(creation->pg, buffer_text(&sql), NO_PARAMS, err);
    for (size_t i = 0; ok && i < table->column_count; i++)
        ok = create_leaves_out(creation->config, &table->columns[i]) ||
             set_storage(creation, table, &table->columns[i], err);
    buffer_free(&sql);
    return ok;
}

bool create_column_type(struct pg *pg, const struct subscription_config *config, const struct schema *schema,
                        const struct column_definition *column, struct buffer *out, struct error *err)
{
    struct creation creation = {.pg = pg, .config = config, .schema = schema};
    bool ok = add_column(&creation, column, out, err);
    arena_free(&creation.arena);
    return ok;
}

bool create_take_turn(struct pg *pg, const struct subscription_config *config, struct error *err)
{
    return pg_exec(pg, err,
                   "SELECT pg_advisory_xact_lock%s(('x' || left(md5('runnel tables'), 16))::bit(64)::int8)",
                   config->origin_column != NULL ? "" : "_shared");
}

bool create_table(struct pg *pg, const struct subscription_config *config, const struct schema *schema,
                  const struct table_definition *table, const struct placement *placement, struct error *err)
{
    struct creation creation = {.pg = pg, .config = config, .schema = schema};
    struct table_definition placed = *table;
    placed.schema = placement->schema;
    placed.name = placement->name;
    bool ok = ensure_table(&creation, &placed, placement->policy.write, err);
    for (size_t i = 0; ok && i < table->column_count; i++)
        if (create_leaves_out(config, &table->columns[i]))
            log_warning(
                "%s is created without its generated column %s, because a peer's expression is never run; add it on the target if it is needed",
                table->label, quote_name(&creation.arena, table->columns[i].name));
    arena_free(&creation.arena);
    if (!ok && err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot create %s", table->label);
        error_table(err, table->label);
        if (err->sqlstate[0] != '\0')
            error_hint(err,
                       "Give the target what it lacks, or create the table there yourself, then resume.");
    }
    return ok && (config->origin_column == NULL || create_indexes(pg, config, table, placement, err));
}

static const char *list_of(struct arena *arena, const char *origin_column, const struct names *names)
{
    const char *list = origin_column != NULL ? quote_name(arena, origin_column) : "";
    for (size_t i = 0; i < names->count; i++)
        list = arena_format(arena, "%s%s%s", list, list[0] != '\0' ? ", " : "",
                            quote_name(arena, names->items[i]));
    return list;
}

static bool same_columns(const struct names *a, const struct names *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = names_contain(b, a->items[i]);
    return same;
}

/* So that its updates are streamed if the target is published in turn. */
static bool use_as_identity(struct pg *pg, const char *table, struct error *err)
{
    char *index = pg_query_text(
        pg,
        "SELECT quote_ident(relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
        " WHERE indrelid = $1::regclass AND indisunique AND NOT EXISTS (SELECT FROM pg_attribute"
        "  WHERE attrelid = indrelid AND attnum = ANY (indkey) AND NOT attnotnull) LIMIT 1",
        PARAMS(table), err);
    bool ok =
        index != NULL && (index[0] == '\0' ||
                          pg_exec(pg, err, "ALTER TABLE %s REPLICA IDENTITY USING INDEX %s", table, index));
    free(index);
    return ok;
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
        bool is_primary = n == 0, is_identity = n == 1;
        bool is_needed = keys[n]->count > 0 && !(is_primary && has_key);
        for (size_t earlier = 0; earlier < n; earlier++)
            is_needed &= !same_columns(keys[earlier], keys[n]);
        const char *list = list_of(arena, config->origin_column, keys[n]);
        if (is_needed && is_primary && may_be_unique)
            ok = pg_exec(pg, err, "ALTER TABLE %s ADD PRIMARY KEY (%s)%s", name, list,
                         table->key_is_deferrable ? " DEFERRABLE" : "");
        else if (is_needed)
            ok = pg_exec(pg, err, "CREATE %s INDEX ON %s (%s)%s",
                         is_identity && has_unique_identity ? "UNIQUE" : "", name, list,
                         policy->write == WRITE_HISTORY ? " WHERE " VALID_TO " IS NULL" : "");
    }
    return ok && (has_key || table->primary_key.count > 0 || !has_unique_identity ||
                  use_as_identity(pg, name, err));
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
    /* A small sample, enough to plan look-ups by. Given columns, it leaves autovacuum's own analysis due. */
    if (origin_column == NULL && dedup_key.count > 0)
        ok = ok && pg_exec(pg, err, "SET LOCAL default_statistics_target = 10; ANALYZE %s (%s)", name,
                           list_of(&arena, NULL, &dedup_key));
    else if (origin_column == NULL)
        ok = ok && pg_exec(pg, err, "ANALYZE %s", name);
    else if (is_keyless || placement->policy.write == WRITE_HISTORY)
        ok = ok && pg_exec(pg, err, "CREATE INDEX ON %s (%s)", name, quote_name(&arena, origin_column));
    arena_free(&arena);
    if (!ok && err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot index %s", table->label);
        error_table(err, table->label);
    }
    return ok;
}
