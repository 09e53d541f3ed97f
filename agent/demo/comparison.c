#include "agent/demo/comparison.h"

#include "core/pg/query.h"

/* In the order of strcmp(). */
static PGresult *sorted_rows(struct pg *pg, const char *table, struct error *err)
{
    return pg_command(pg, err, "SELECT whole::text COLLATE \"C\" FROM %s whole ORDER BY 1", table);
}

static const char *row_at(const PGresult *rows, int index)
{
    return index < PQntuples(rows) ? PQgetvalue(rows, index, 0) : NULL;
}

static void add_surplus(struct surplus *surplus, const char *row)
{
    if (surplus->rows++ == 0)
        text_copy(surplus->sample, sizeof surplus->sample, row);
}

static void merge(struct comparison *comparison, const PGresult *source_rows, const PGresult *target_rows)
{
    for (int source_at = 0, target_at = 0;;) {
        const char *wanted = row_at(source_rows, source_at);
        const char *present = row_at(target_rows, target_at);
        if (wanted == NULL && present == NULL)
            return;
        int order = wanted == NULL ? 1 : present == NULL ? -1 : strcmp(wanted, present);
        if (order < 0)
            add_surplus(&comparison->on_source, wanted);
        else if (order > 0)
            add_surplus(&comparison->on_target, present);
        else
            comparison->equal_rows++;
        source_at += order <= 0;
        target_at += order >= 0;
    }
}

bool comparison_run(struct comparison *comparison, struct pg *source, struct pg *target, const char *table,
                    struct error *err)
{
    *comparison = (struct comparison){0};
    PGresult *source_rows = sorted_rows(source, table, err);
    PGresult *target_rows = source_rows != NULL ? sorted_rows(target, table, err) : NULL;
    bool ok = target_rows != NULL;
    if (ok)
        merge(comparison, source_rows, target_rows);
    PQclear(source_rows);
    PQclear(target_rows);
    return ok;
}
