/* Lets the system tests reach filters/ directly:
 *
 *     filter_driver URL TABLE [REPEATS] < FILTERS
 *
 * Each line of input is a filter, as a JSON string. Each line of output is {"error", "hint"} or {"sql",
 * "verdicts"}, with "i", "o" or "?" for each row in the order of the column "id". For every column that the
 * filter reads, "unchanged" has the verdicts when that one was not sent. "ns" is the time of one test. */
#include "core/base/memory.h"
#include "core/pg/quote.h"
#include "filters/predicate.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct rig {
    struct pg *pg;
    uint32_t relation;
    PGresult *rows;
    long repeats;
};

/* One row after another, each with the filter's columns. The one numbered `unsent` is unchanged. */
static struct value *load_values(const struct rig *rig, const char *const *columns, size_t count,
                                 size_t unsent, struct arena *arena)
{
    struct value *values = arena_zeroed(arena, (size_t)PQntuples(rig->rows) * count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        int field = PQfnumber(rig->rows, columns[i]);
        for (int row = 0; row < PQntuples(rig->rows); row++) {
            struct value *value = &values[(size_t)row * count + i];
            if (i == unsent)
                *value = (struct value){VALUE_UNCHANGED, bytes_of("")};
            else if (PQgetisnull(rig->rows, row, field))
                *value = (struct value){VALUE_NULL, bytes_of("")};
            else
                *value = (struct value){VALUE_TEXT, bytes_of(PQgetvalue(rig->rows, row, field))};
        }
    }
    return values;
}

static json_t *verdicts(const struct rig *rig, struct predicate *predicate, const struct value *values,
                        size_t count, struct arena *arena)
{
    static const char letters[] = {[VERDICT_OUT] = 'o', [VERDICT_IN] = 'i', [VERDICT_UNKNOWN] = '?'};
    size_t rows = (size_t)PQntuples(rig->rows);
    char *text = arena_zeroed(arena, rows + 1);
    for (long repeat = 0; repeat < rig->repeats; repeat++) {
        for (size_t row = 0; row < rows; row++)
            text[row] = letters[predicate_test(predicate, values + row * count)];
    }
    return json_string(text);
}

static double processor_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static json_t *report(const struct rig *rig, struct predicate *predicate, struct names names,
                      struct arena *arena)
{
    const char **columns = arena_zeroed(arena, names.count * sizeof *columns);
    for (size_t i = 0; i < names.count; i++)
        columns[i] = quote_name(arena, names.items[i]);
    json_t *unchanged = json_array();
    for (size_t i = 0; i < names.count; i++) {
        const struct value *values = load_values(rig, columns, names.count, i, arena);
        json_array_append_new(unchanged, verdicts(rig, predicate, values, names.count, arena));
    }
    const struct value *values = load_values(rig, columns, names.count, SIZE_MAX, arena);
    double start_ns = processor_ns();
    json_t *whole = verdicts(rig, predicate, values, names.count, arena);
    double ns = (processor_ns() - start_ns) / (double)GREATER(rig->repeats * PQntuples(rig->rows), 1);
    return json_pack("{ss so so sf}", "sql", predicate_render(predicate, columns, arena), "verdicts", whole,
                     "unchanged", unchanged, "ns", ns);
}

static json_t *try_filter(const struct rig *rig, const char *text)
{
    struct error err;
    struct arena arena = {0};
    struct predicate *predicate = NULL;
    struct names names = {0};
    struct filter *filter = filter_parse(text, &err);
    if (filter != NULL) {
        names.count = filter_columns(filter).count;
        names.items = arena_zeroed(&arena, names.count * sizeof *names.items);
        uint32_t *relations = arena_zeroed(&arena, names.count * sizeof *relations);
        for (size_t i = 0; i < names.count; i++) {
            names.items[i] = arena_string(&arena, filter_columns(filter).items[i]);
            relations[i] = rig->relation;
        }
        predicate = predicate_bind(filter, rig->pg, relations, &err);
    }
    /* Early, so that a sanitizer sees it if the predicate keeps any of it. */
    filter_free(filter);
    json_t *answer = predicate != NULL ? report(rig, predicate, names, &arena)
                                       : json_pack("{ss ss}", "error", err.message, "hint", err.hint);
    predicate_free(predicate);
    arena_free(&arena);
    return answer;
}

static void answer_lines(const struct rig *rig)
{
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) {
        json_t *text = json_loads(line, JSON_DECODE_ANY, NULL);
        json_t *answer = try_filter(rig, json_is_string(text) ? json_string_value(text) : "");
        json_dumpf(answer, stdout, 0);
        putchar('\n');
        json_decref(answer);
        json_decref(text);
    }
    free(line);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: filter_driver URL TABLE [REPEATS]\n", stderr);
        return 2;
    }
    struct error err;
    struct pg_address address = {argv[1], "source", 60000, .gives_way = false};
    struct rig rig = {.repeats = argc > 3 ? strtol(argv[3], NULL, 10) : 1};
    struct stop *stop = stop_new(NULL);
    rig.pg = pg_open(&address, PG_SQL, stop, &err);
    if (rig.pg != NULL)
        rig.rows = pg_command(rig.pg, &err, "SELECT * FROM %s ORDER BY id", argv[2]);
    bool ok = rig.rows != NULL;
    if (ok) {
        rig.relation = PQftable(rig.rows, 0);
        answer_lines(&rig);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    PQclear(rig.rows);
    pg_close(rig.pg);
    stop_free(stop);
    return ok ? 0 : 1;
}
