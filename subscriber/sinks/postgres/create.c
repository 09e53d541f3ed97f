#include "subscriber/sinks/postgres/create.h"

#include "core/base/log.h"
#include "core/change/name.h"
#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/hypertables.h"
#include "subscriber/sinks/postgres/schema/extension_rows.h"
#include "subscriber/sinks/postgres/schema/type_records.h"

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
        (exists || pg_define_plainly(pg, err, "CREATE SCHEMA %s", quote_name(&arena, name)));
    arena_free(&arena);
    return ok;
}

/* clang-format off */
/* For the name $1.$2, whether a table has it, and the statement that has an index step aside or, given $3, a table
 * that the source has dropped. Only for those that Runnel writes, or did; with $4, for any index. A job may
 * be dropping that one. */
static const char way_query[] =
    "SELECT c.relkind IN ('r', 'p'), (SELECT format('ALTER TABLE IF EXISTS %s RENAME TO %I', c.oid::regclass, free)"
    "  FROM generate_series(1, 1000) n, LATERAL (SELECT left(c.relname, 12)"
    "   || CASE WHEN octet_length(c.relname) < 50 THEN substr(c.relname, 13) ELSE '' END"
    "   || CASE WHEN i.indrelid IS NULL THEN '_dropped' ELSE '' END || n) f(free)"
    "  WHERE NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = c.relnamespace AND relname = free::name)"
    "  AND ($4::bool AND i.indrelid IS NOT NULL AND NOT $3::bool OR (SELECT i.indrelid IS NOT NULL AND NOT $3::bool OR i.indrelid IS NULL AND $3::bool AND every(is_gone) FROM runnel.tables"
    "   WHERE target_oid = coalesce(pg_partition_root(i.indrelid), i.indrelid, c.oid)::int8 HAVING count(*) > 0)) ORDER BY n LIMIT 1)"
    " FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace LEFT JOIN pg_index i ON i.indexrelid = c.oid"
    " WHERE s.nspname = $1 AND c.relname = $2";
/* clang-format on */

const char *create_former_name(struct pg *pg, const char *schema, const char *name, struct arena *arena,
                               struct error *err)
{
    char stem[48];
    text_copy(stem, sizeof stem, name);
    char *found = pg_query_text(
        pg,
        "SELECT free FROM generate_series(1, 1000) n, concat($2::text, '_former', nullif(n, 1)) free"
        " WHERE to_regclass(format('%I.%I', $1::text, free)) IS NULL AND to_regtype(format('%I.%I', $1, free)) IS NULL LIMIT 1",
        PARAMS(schema, stem), err);
    const char *former = found != NULL ? arena_string(arena, found) : NULL;
    free(found);
    return former;
}

static bool set_type_aside(struct pg *pg, const struct subscription_config *config, const char *schema,
                           const char *name, struct error *err)
{
    bool exists;
    if (!pg_query_bool(pg, "SELECT true FROM runnel.types WHERE schema_name = $1 AND type_name = $2",
                       PARAMS(schema, name), &exists, err))
        return false;
    json_t *records = exists ? type_records_load(pg, config, err) : json_null();
    json_t *record = type_records_find(records, schema, name);
    bool ok = records != NULL &&
              (record == NULL || flag_field(record, "is_shared") || config->origin_column != NULL ||
               type_records_move(pg, config, record, NULL, NULL, err));
    json_decref(records);
    return ok;
}

bool create_make_way(struct pg *pg, const struct subscription_config *config, const char *schema,
                     const char *name, bool is_for_type, struct error *err)
{
    if (!is_for_type && !set_type_aside(pg, config, schema, name, err))
        return false;
    PGresult *way = pg_query(
        pg, way_query,
        PARAMS(schema, name, is_for_type ? "t" : "f", config->schema == SCHEMA_FULL ? "t" : "f"), err);
    bool ok = way != NULL;
    const char *sql = PQntuples(way) > 0 ? PQgetvalue(way, 0, 1) : "";
    if (sql[0] != '\0' && (ok = pg_define_plainly(pg, err, "%s", sql))) {
        log_info("the source needs the name %s: %s", name_label(schema, name).text, sql);
    } else if (is_for_type && PQntuples(way) > 0 && pg_bool(way, 0, 0) && ok) {
        error_set(err, ERROR_BLOCKING, "%s is a type on the source, but a table on the target",
                  name_label(schema, name).text);
        text_copy(err->sqlstate, sizeof err->sqlstate, "42710");
        struct arena arena = {0};
        const char *former = create_former_name(pg, schema, name, &arena, err);
        if (former != NULL)
            error_hint(
                err,
                "Run on the target, as the table's owner: ALTER TABLE %s RENAME TO %s; Then run \"runnel resume %s\".",
                name_label(schema, name).text, quote_name(&arena, former), config->name);
        arena_free(&arena);
        ok = false;
    }
    PQclear(way);
    return ok;
}

/* Its `locale` is the provider's letter, "=" or "~" for whether it is deterministic, and the name. */
static bool ensure_collation(struct creation *creation, const struct column_definition *column,
                             struct error *err)
{
    const char *name = quote_qualified(&creation->arena, column->collation_schema, column->collation);
    const char *locale = column->locale;
    bool exists = strlen(locale) < 2;
    return exists ||
           (pg_query_bool(creation->pg, "SELECT to_regcollation($1) IS NOT NULL", PARAMS(name), &exists,
                          err) &&
            (exists ||
             (create_schema(creation->pg, column->collation_schema, err) &&
              pg_define_plainly(creation->pg, err,
                                "CREATE COLLATION %s (PROVIDER = %s, DETERMINISTIC = %s, LOCALE = %s)", name,
                                locale[0] == 'i'   ? "icu"
                                : locale[0] == 'b' ? "builtin"
                                                   : "libc",
                                locale[1] == '=' ? "true" : "false",
                                quote_literal(&creation->arena, locale + 2)))));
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
    if (!add_column(creation,
                    &(struct column_definition){
                        .type = subtype->type, .collation_schema = "", .collation = "", .locale = ""},
                    sql, err))
        return false;
    if (subtype->collation[0] != '\0')
        buffer_format(sql, ", COLLATION = %s", collation_of(creation, subtype));
    buffer_add_byte(sql, ')');
    return ensure_collation(creation, subtype, err);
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
           ((type->kind == TYPE_DOMAIN || type->kind == TYPE_RANGE || type->kind == TYPE_MULTIRANGE) &&
            type->member_count == 1);
}

/* It comes with its range, under a name that PostgreSQL chooses. */
static bool create_multirange(struct creation *creation, const struct type_definition *type,
                              struct error *err)
{
    struct buffer range = {0};
    char *sql =
        add_column(creation, &type->members[0], &range, err)
            ? pg_query_text(
                  creation->pg,
                  "SELECT concat(CASE WHEN typname <> $3 THEN format('ALTER TYPE %s RENAME TO %I;', t.oid::regtype, $3) END,"
                  " CASE WHEN nspname <> $2 THEN format('ALTER TYPE %I.%I SET SCHEMA %I', nspname, $3, $2) END)"
                  " FROM pg_range JOIN pg_type t ON t.oid = rngmultitypid JOIN pg_namespace n ON n.oid = typnamespace"
                  " WHERE rngtypid = $1::regtype AND t.oid >= 16384",
                  PARAMS(buffer_text(&range), type->schema, type->name), err)
            : NULL;
    bool ok = sql != NULL && create_schema(creation->pg, type->schema, err) &&
              (sql[0] == '\0' || pg_define_plainly(creation->pg, err, "%s", sql));
    free(sql);
    buffer_free(&range);
    return ok;
}

static const char installation_query[] =
    "SELECT coalesce((SELECT CASE WHEN nspname = $2 THEN format('ALTER EXTENSION %I UPDATE;', extname)"
    " ELSE format('CREATE SCHEMA IF NOT EXISTS %2$I; ALTER EXTENSION %1$I SET SCHEMA %2$I;', extname, $2) END FROM pg_extension"
    " JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = $1),"
    " format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %I CASCADE;', $1, $2))";

char *create_installation(struct pg *pg, const struct type_definition *type, bool *is_elsewhere,
                          struct error *err)
{
    return pg_query_bool(
               pg,
               "SELECT nspname <> $2 FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = $1",
               PARAMS(type->extension, type->schema), is_elsewhere, err)
               ? pg_query_text(pg, installation_query, PARAMS(type->extension, type->schema), err)
               : NULL;
}

static bool install(struct creation *creation, const struct type_definition *type, struct error *err)
{
    bool is_elsewhere;
    char *sql = create_installation(creation->pg, type, &is_elsewhere, err);
    if (sql == NULL)
        return false;
    bool ok = false;
    if (creation->config->is_remote)
        error_set(err, ERROR_BLOCKING, "a peer may not create an extension");
    else if (is_elsewhere)
        error_set(err, ERROR_BLOCKING,
                  "its extension is in another schema there, where the target's own objects may need it");
    else
        ok = create_schema(creation->pg, type->schema, err) &&
             pg_define_plainly(creation->pg, err, "%s " RESTORE_OWN_PATH, sql);
    if (ok)
        log_info("for the type %s: %s", name_label(type->schema, type->name).text, sql);
    if (!ok && err->kind == ERROR_BLOCKING) {
        error_context(err, "the target lacks the type %s", name_label(type->schema, type->name).text);
        error_hint(err, "Run on the target, as a superuser: %s Then run \"runnel resume %s\".", sql,
                   creation->config->name);
    }
    free(sql);
    return ok && extension_rows_bring(creation->pg, creation->schema, NULL, err);
}

static bool create_type(struct creation *creation, const struct type_name *name, struct error *err)
{
    const struct type_definition *type = schema_type(creation->schema, name);
    struct label label = name_label(name->schema, name->name);
    if (type != NULL && type->extension[0] != '\0')
        return install(creation, type, err);
    if (creation->config->schema == SCHEMA_FULL) {
        error_set(err, ERROR_BLOCKING, "the target lacks the type %s, which the dump is yet to bring",
                  label.text);
        return false;
    }
    if (type == NULL || !create_can_make_type(type, creation->depth)) {
        error_set(err, ERROR_BLOCKING, "the target lacks the type %s, which Runnel cannot create",
                  label.text);
        error_hint(err, "Create the type, or the table, on the target, then resume.");
        return false;
    }
    if (schema_table(creation->schema, label.text) != NULL)
        return ensure_table(creation, schema_table(creation->schema, label.text), WRITE_MIRROR, err);
    if (type->kind == TYPE_MULTIRANGE)
        return create_multirange(creation, type, err);
    struct buffer sql = {0};
    buffer_format(&sql, "CREATE %s %s AS ", type->kind == TYPE_DOMAIN ? "DOMAIN" : "TYPE",
                  quote_qualified(&creation->arena, type->schema, type->name));
    bool ok = add_definition(creation, type, &sql, err) && create_schema(creation->pg, type->schema, err) &&
              pg_define(creation->pg, err, "%s", buffer_text(&sql)) &&
              type_records_save(creation->pg, creation->config, creation->schema, type, err);
    buffer_free(&sql);
    return ok;
}

/* All that follows a column's name. */
static bool add_column(struct creation *creation, const struct column_definition *column, struct buffer *out,
                       struct error *err)
{
    const struct type_definition *own = schema_type(creation->schema, &column->type);
    if (!ensure_collation(creation, column, err) ||
        (own != NULL && own->kind != TYPE_BASE && !own->is_row_type &&
         schema_table(creation->schema, name_label(own->schema, own->name).text) == NULL &&
         !create_make_way(creation->pg, creation->config, own->schema, own->name, true, err)))
        return false;
    const char *type = create_spell_type(creation->pg, &column->type, &creation->arena, err);
    if (type != NULL && type[0] == '\0') {
        creation->depth++;
        type = create_type(creation, &column->type, err)
                   ? create_spell_type(creation->pg, &column->type, &creation->arena, err)
                   : NULL;
        creation->depth--;
    }
    if (type != NULL && type[0] == '\0') {
        error_set(err, ERROR_BLOCKING, "no version of the extension on the target's server has the type %s",
                  name_label(column->type.schema, column->type.name).text);
        error_hint(err, "Install a newer package of it there, then run \"runnel resume %s\".",
                   creation->config->name);
    }
    if (type == NULL || type[0] == '\0')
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
    return (storage == NULL || pg_define_plainly(creation->pg, err, "%s STORAGE %s", alter, storage)) &&
           (!column->has_lz4 ||
            pg_query_bool(
                creation->pg,
                "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'",
                NO_PARAMS, &has_lz4, err)) &&
           (!has_lz4 || pg_define_plainly(creation->pg, err, "%s COMPRESSION lz4", alter));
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
         create_make_way(creation->pg, creation->config, table->schema, table->name, false, err) &&
         pg_define(creation->pg, err, "%s", buffer_text(&sql));
    for (size_t i = 0; ok && i < table->column_count; i++)
        ok = create_leaves_out(creation->config, &table->columns[i]) ||
             set_storage(creation, table, &table->columns[i], err);
    buffer_free(&sql);
    return ok && hypertables_create(creation->pg, table, err);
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
        if (err->sqlstate[0] != '\0' && err->hint[0] == '\0')
            error_hint(err,
                       "Give the target what it lacks, or create the table there yourself, then resume.");
    }
    return ok && (config->origin_column == NULL || create_indexes(pg, config, table, placement, err));
}
