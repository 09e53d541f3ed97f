#include "subscriber/sinks/postgres/hypertables.h"

#include "core/pg/quote.h"
#include "core/pg/user_path.h"

#include <stdlib.h>

static const char home_query[] =
    "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'timescaledb'";

static const char columns_query[] =
    "SELECT json_object_agg(c.oid, column_name) FROM timescaledb_information.dimensions JOIN pg_namespace n ON nspname = hypertable_schema"
    " JOIN pg_class c ON relnamespace = n.oid AND relname = hypertable_name WHERE dimension_number = 1";

/* Takes the column, the table and the times. Not every type has a min(). */
#define CHUNKS_QUERY                                                                                                                                        \
    "SELECT tableoid::regclass, quote_literal(percentile_disc(0) WITHIN GROUP (ORDER BY at)), quote_literal(percentile_disc(1) WITHIN GROUP (ORDER BY at))" \
    " FROM (SELECT tableoid, %s at FROM %s) t WHERE at IN (%s) GROUP BY tableoid"

bool hypertables_create(struct pg *pg, const struct table_definition *table, struct error *err)
{
    if (table->dimension_count == 0)
        return true;
    char *home = pg_query_text(pg, home_query, NO_PARAMS, err);
    struct arena arena = {0};
    const char *name = quote_literal(&arena, quote_qualified(&arena, table->schema, table->name));
    bool ok = home != NULL;
    for (size_t i = 0; ok && home[0] != '\0' && i < table->dimension_count; i++) {
        const struct dimension *dimension = &table->dimensions[i];
        ok = pg_define_plainly(pg, err, "SELECT %s.%s(%s, %s::name, %s => %lld)", home,
                               i == 0 ? "create_hypertable" : "add_dimension", name,
                               quote_literal(&arena, dimension->column),
                               dimension->slices != 0 ? "number_partitions" : "chunk_time_interval",
                               (long long)(dimension->slices != 0 ? dimension->slices : dimension->width));
    }
    arena_free(&arena);
    free(home);
    return ok;
}

bool hypertables_mark(struct pg *pg, struct target_tables *tables, struct error *err)
{
    json_t *columns = pg_query_json(pg, columns_query, NO_PARAMS, err);
    for (struct target_table *table = tables->by_label; columns != NULL && table != NULL;
         table = table->hh.next)
        table->chunk_column = tables_column(table, text_field(columns, pg_number(table->oid).text));
    bool ok = columns != NULL;
    json_decref(columns);
    return ok;
}

bool hypertables_thaw(struct pg *pg, const struct target_table *table, const char *times, struct arena *arena,
                      struct thawed *thawed, struct error *err)
{
    const struct target_column *time = table->chunk_column;
    PGresult *chunks = pg_command(pg, err, CHUNKS_QUERY, time->quoted, table->quoted, times);
    if (chunks == NULL)
        return false;
    struct buffer within = {0};
    struct buffer rows = {0};
    buffer_format(&rows, "(SELECT tableoid, ctid, * FROM ONLY %s", table->quoted);
    for (int row = 0; row < PQntuples(chunks); row++) {
        const char *span = arena_format(arena, "t.%s BETWEEN %s AND %s", time->quoted,
                                        PQgetvalue(chunks, row, 1), PQgetvalue(chunks, row, 2));
        buffer_separate(&within, " OR ");
        buffer_add_text(&within, span);
        buffer_format(&rows, " UNION ALL SELECT tableoid, ctid, * FROM ONLY %s t WHERE %s",
                      PQgetvalue(chunks, row, 0), span);
    }
    buffer_add_byte(&rows, ')');
    thawed->within = arena_format(arena, "(%s)", within.size > 0 ? buffer_text(&within) : "false");
    thawed->rows = arena_move_text(arena, &rows);
    buffer_free(&within);
    PQclear(chunks);
    /* Unlike decompress_chunk(), it needs no ownership, and keeps no reader out. */
    return pg_exec(pg, err, "DELETE FROM %s t WHERE %s AND random() < 0", table->quoted, thawed->within);
}
