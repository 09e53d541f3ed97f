#include "publisher/snapshot/ranges.h"

#include "core/pg/quote.h"
#include "core/pg/sql.h"
#include "core/pg/user_path.h"
#include "publisher/catalog/hypertables.h"
#include "publisher/snapshot/snapshots.h"

#include <stdlib.h>

#define CHUNK_BYTES (128 * KIB)

struct reading {
    const char *peer;
    struct arena arena;
    struct snapshot_view view;
    const struct leaf_definition *leaf;
    const char *from_where;
    const char *columns;
    struct row_terms terms;
};

static bool void_for_table(const struct feed_range *range, struct error *err)
{
    error_set(err, ERROR_OUTDATED, "%s was rewritten, altered or dropped after the snapshot", range->table);
    return false;
}

/* Catalogs are read as of the snapshot, and the functions answer for the present. */
static const char is_unchanged_query[] =
    "SELECT $1::regclass::oid = $2::oid AND pg_relation_filenode($2::oid) = $3::oid AND NOT EXISTS ("
    " SELECT FROM pg_attribute a, pg_identify_object_as_address('pg_class'::regclass, a.attrelid, a.attnum) now"
    " WHERE a.attrelid = $2::oid AND " SQL_IS_COLUMN(
        "a") " AND now.object_names[3] IS DISTINCT FROM a.attname::text)";

static bool prime(struct pg *pg, const char *table, struct error *err)
{
    if (user_path_prime_leaf(pg, table, err))
        return true;
    if (err->is_of_lookup)
        error_hint(
            err, "A function behind one of its indexes needs a search_path. Give it that on the source, with "
                 "ALTER FUNCTION ... SET search_path, then resume.");
    return false;
}

/* After TRUNCATE, a rewrite or a swap of names, the snapshot would read other rows, other columns or nothing,
 * with no error. The savepoint gives back the lock on pg_attribute. */
static bool lock_leaf(struct reading *reading, const struct feed_range *range,
                      const struct leaf_definition *leaf, struct error *err)
{
    struct pg *pg = reading->view.pg;
    const char *name = quote_qualified(&reading->arena, leaf->schema, leaf->name);
    bool is_same;
    /* A scan that starts in mid-table, or in parallel, would cost more and keep no physical order. */
    return pg_exec(
               pg, err,
               "SET LOCAL lock_timeout = 5000; SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0;"
               "LOCK TABLE ONLY %s IN ACCESS SHARE MODE; SAVEPOINT checking",
               name) &&
           pg_query_bool(pg, is_unchanged_query,
                         PARAMS(name, pg_number(leaf->oid).text, pg_number(leaf->filenode).text), &is_same,
                         err) &&
           (is_same || void_for_table(range, err)) && prime(pg, name, err) &&
           pg_exec(pg, err, "ROLLBACK TO checking; RELEASE checking");
}

/* Before a reading and after it, for no lock keeps a chunk's rows from being compressed. */
static bool check_batches(struct reading *reading, const struct feed_range *range, struct error *err)
{
    bool is_same;
    return reading->leaf->batches == 0 ||
           (hypertables_check_batches(reading->view.pg, reading->leaf, &is_same, err) &&
            (is_same || void_for_table(range, err)));
}

static bool lock_tag_table(struct reading *reading, const struct feed_range *range, const struct plan *plan,
                           struct error *err)
{
    if (plan == NULL || plan->tag_table == NULL)
        return true;
    struct leaf_definition leaf = {.oid = (uint32_t)number_field(plan->tag_table, "oid"),
                                   .filenode = (uint32_t)number_field(plan->tag_table, "filenode"),
                                   .schema = text_field(plan->tag_table, "schema"),
                                   .name = text_field(plan->tag_table, "name")};
    return lock_leaf(reading, range, &leaf, err);
}

static bool limits_length(const struct feed_column *column)
{
    return column->as_type != NULL && column->as_modifier >= 0 &&
           (text_equal(column->as_type, "varchar") || text_equal(column->as_type, "bpchar"));
}

/* The value as the target would print it after reading our text into that type. */
static const char *convert(struct reading *reading, const char *name, const struct feed_column *column,
                           struct error *err)
{
    /* Reading pg_type would keep it locked for as long as the range takes. */
    char *type = pg_query_text(reading->view.pg,
                               "SELECT format_type(to_regtype('pg_catalog.' || quote_ident($1)), $2::int)",
                               PARAMS(column->as_type, pg_number(column->as_modifier).text), err);
    if (type == NULL)
        return NULL;
    struct arena *arena = &reading->arena;
    const char *text = arena_format(arena, "format('%%s', %s)", name);
    const char *value = arena_format(arena, "%s::%s", text, type);
    /* An explicit cast cuts what an assignment would refuse. */
    if (limits_length(column))
        value = arena_format(
            arena, "CASE WHEN rtrim(%s) = rtrim(%s::text) COLLATE \"C\" THEN %s::%s ELSE %s::%s END", text,
            value, value, column->as_type, text, column->as_type);
    const char *term =
        type[0] == '\0' ? name : arena_format(arena, "CASE WHEN num_nulls(%s) = 0 THEN %s END", name, value);
    free(type);
    return term;
}

static bool list_columns(struct reading *reading, const struct feed_range *range,
                         const struct table_definition *table, struct error *err)
{
    struct buffer names = {0};
    struct buffer row = {0};
    struct buffer key = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < range->column_count; i++) {
        const struct feed_column *column = &range->columns[i];
        const char *name = quote_name(&reading->arena, column->name);
        const char *term = column->as_type != NULL ? convert(reading, name, column, err) : name;
        ok = term != NULL && (table_column(table, column->name) != NULL || void_for_table(range, err));
        if (!ok)
            break;
        buffer_format(&names, "%s%s", i > 0 ? ", " : "", limits_length(column) ? term : name);
        buffer_format(&row, "%s%s", i > 0 ? ", " : "", term);
        if (column->is_key)
            buffer_format(&key, "%s%s", key.size > 0 ? ", " : "", term);
    }
    reading->columns = arena_string(&reading->arena, buffer_text(&names));
    reading->terms =
        (struct row_terms){range->method, arena_string(&reading->arena, buffer_text(&row)),
                           arena_string(&reading->arena, buffer_text(key.size > 0 ? &key : &row))};
    buffer_free(&key);
    buffer_free(&row);
    buffer_free(&names);
    return ok;
}

/* A column can be replaced with no rewrite, and binary values do not say what type they have. */
static bool has_types_of_snapshot(struct reading *reading, const struct feed_range *range,
                                  const struct table_definition *table, struct error *err)
{
    const char *sql =
        arena_format(&reading->arena, "SELECT %s %s LIMIT 0", reading->columns, reading->from_where);
    PGresult *result = pg_query(reading->view.pg, sql, NO_PARAMS, err);
    bool ok = result != NULL;
    for (size_t i = 0; ok && i < range->column_count; i++)
        ok = PQftype(result, (int)i) == table_column(table, range->columns[i].name)->type.oid ||
             void_for_table(range, err);
    PQclear(result);
    return ok;
}

/* By its text, as the stream is sifted. */
static const char *peer_condition(struct reading *reading, const struct table_definition *table)
{
    struct arena *arena = &reading->arena;
    return reading->peer == NULL || table->peer_column[0] == '\0'
               ? "true"
               : arena_format(arena, "format('%%s', " PLAN_ROW ".%s) = %s COLLATE \"C\"",
                              quote_name(arena, table->peer_column), quote_literal(arena, reading->peer));
}

static bool begin_reading(struct publisher *publisher, const struct feed_range *range,
                          const struct stop *stop, struct reading *reading, struct error *err)
{
    if (!snapshots_enter(publisher, range->snapshot, stop, &reading->view, err))
        return false;
    const struct table_definition *table = schema_table(reading->view.schema, range->table);
    if (table == NULL || range->leaf >= table->leaf_count)
        return void_for_table(range, err);
    if (table->lacks_rows) {
        error_set(err, ERROR_OUTDATED, "the snapshot lacks the rows of %s", range->table);
        return false;
    }
    const struct leaf_definition *leaf = reading->leaf = &table->leaves[range->leaf];
    const struct plan *plan = snapshots_plan(&reading->view, table);
    struct arena *arena = &reading->arena;
    const char *pages =
        range->first_page == 0 && (range->end_page == ALL_PAGES || leaf->batches != 0)
            ? "true"
            : arena_format(arena, "ctid >= '(%u,0)' AND ctid < '(%u,0)'", range->first_page, range->end_page);
    reading->from_where = arena_format(
        arena, "FROM %s %s " PLAN_ROW " WHERE %s AND %s AND %s AND %s", leaf->batches != 0 ? "" : "ONLY",
        quote_qualified(arena, leaf->schema, leaf->name), pages, scope_condition(arena, table, &range->scope),
        plan != NULL ? plan_condition(plan, arena) : "true", peer_condition(reading, table));
    return lock_leaf(reading, range, leaf, err) && check_batches(reading, range, err) &&
           lock_tag_table(reading, range, plan, err) && list_columns(reading, range, table, err) &&
           (!range->is_binary || has_types_of_snapshot(reading, range, table, err));
}

static bool end_reading(struct publisher *publisher, struct reading *reading, bool ok)
{
    snapshots_leave(publisher->snapshots, &reading->view, ok);
    arena_free(&reading->arena);
    return ok;
}

static void explain(const struct feed_range *range, struct error *err)
{
    if (err->is_of_lookup) { /* unless prime() has failed, the table was analysed since */
        error_context(err, "cannot read %s", range->table);
        error_table(err, range->table);
        err->kind = strstr(err->hint, "search_path") != NULL ? err->kind : ERROR_OUTDATED;
    } else if (error_is_sqlstate(err, "42P01") || error_is_sqlstate(err, "42703") ||
               error_is_sqlstate(err, "3F000")) {
        (void)void_for_table(range, err);
    } else if (err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot read %s", range->table);
        error_table(err, range->table);
        if (error_is_sqlstate(err, "42501"))
            error_hint(
                err,
                "Let the role read every row of it: GRANT SELECT, and ALTER ROLE ... BYPASSRLS where it has "
                "row-level security. \"runnel check\" says how.");
        else if (error_is_sqlstate(err, "22"))
            error_hint(
                err,
                "A value is not valid UTF-8, or does not fit the type of the target's column. Mend the row "
                "or that type, then resume.");
        else
            error_hint(
                err,
                "A row's text must stay under 1 GB, and a bytea doubles as text. Mend the row or exclude "
                "the table, then resume.");
    }
}

struct chunker {
    struct receiver receiver;
    struct buffer chunk;
    bool receiver_failed;
};

static bool pass_chunk(struct chunker *chunker, struct error *err)
{
    chunker->receiver_failed =
        chunker->chunk.size > 0 &&
        !chunker->receiver.take(chunker->receiver.context, buffer_bytes(&chunker->chunk), err);
    buffer_reset(&chunker->chunk);
    return !chunker->receiver_failed;
}

static bool take_row(void *context, struct bytes row, struct error *err)
{
    struct chunker *chunker = context;
    buffer_add(&chunker->chunk, row);
    return chunker->chunk.size < CHUNK_BYTES || pass_chunk(chunker, err);
}

bool ranges_read(struct publisher *publisher, const char *peer, const struct feed_range *range,
                 struct receiver receiver, const struct stop *stop, struct error *err)
{
    struct reading reading = {.peer = peer};
    struct chunker chunker = {.receiver = receiver};
    bool ok = begin_reading(publisher, range, stop, &reading, err) &&
              pg_copy_out(reading.view.pg,
                          arena_format(&reading.arena, "COPY (SELECT %s %s AND %s) TO STDOUT%s",
                                       reading.columns, reading.from_where,
                                       buckets_condition(&reading.arena, &reading.terms, &range->buckets),
                                       range->is_binary ? " (FORMAT binary)" : ""),
                          (struct receiver){take_row, &chunker}, err) &&
              check_batches(&reading, range, err);
    if (!ok && !chunker.receiver_failed)
        explain(range, err);
    ok = end_reading(publisher, &reading, ok) && pass_chunk(&chunker, err);
    buffer_free(&chunker.chunk);
    return ok;
}

bool ranges_hash(struct publisher *publisher, const char *peer, const struct feed_range *range,
                 unsigned more_bits, struct bucket *children, uint64_t *bytes_moved, const struct stop *stop,
                 struct error *err)
{
    struct reading reading = {.peer = peer};
    bool ok = begin_reading(publisher, range, stop, &reading, err) &&
              buckets_add_rows(reading.view.pg, reading.from_where, &reading.terms, &range->buckets,
                               more_bits, children, bytes_moved, err) &&
              check_batches(&reading, range, err);
    if (!ok)
        explain(range, err);
    return end_reading(publisher, &reading, ok);
}
