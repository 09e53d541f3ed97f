/* A query under way, for the files of this folder. */
#ifndef RUNNEL_CONSOLE_QUERY_H
#define RUNNEL_CONSOLE_QUERY_H

#include "agent/console/console.h"
#include "agent/console/result.h"
#include "filters/zone.h"

enum backend {
    BACKEND_JOURNAL,
    BACKEND_LATEST,
    BACKEND_SOURCE,
    BACKEND_TARGET,
    BACKEND_SKIPPED,
    BACKEND_COUNT,
};

struct query {
    const struct console_scope *scope;
    const struct console_request *request;
    struct console_listener listener;
    const struct stop *stop;
    struct arena arena;
    struct select *select;
    enum backend backend;
    struct patterns tables;
    struct pg *source; /* opened when it is needed */
    int64_t deadline_ms;

    struct query_column *columns; /* all that it may name; a row has a value for each */
    size_t column_count;
    struct predicate *predicate; /* or NULL */
    size_t *tested;              /* the place of each column that that reads */
    size_t tested_count;
    struct value *tested_values;
    uint64_t untested; /* rows on which it had no verdict */
    json_t *plan;
    struct result result;
};

/* Goes before the name of a table's column that the backend has for one of its own. */
#define OWN_COLUMN_PREFIX "row."

/* A later one of the same name gives the type. Returns its place. */
size_t query_add_column(struct query *query, const char *name, uint32_t type_oid, bool is_hidden);
size_t query_find_column(const struct query *query, const char *name);
/* Once all are added. `pg` is the server that reads literals; given NULL, that is the source if one is
 * needed. */
MUST_USE bool query_bind(struct query *query, struct pg *pg, struct error *err);
enum verdict query_test(struct query *query, const struct value *row);

MUST_USE bool query_reach_source(struct query *query, struct error *err);
MUST_USE bool query_check_time(const struct query *query, struct error *err);
MUST_USE bool query_refuse_table(const struct query *query, struct error *err);

/* `zones` is like those that statistics have of the columns that are tested; NULL if a server does the work.
 */
void query_plan_terms(struct query *query, const struct zone *zones);
/* Shows the plan. Unless the query `may_end_early`, that fails if it is too dear. */
MUST_USE bool query_show_plan(struct query *query, const char *reads, uint64_t cost, bool may_end_early,
                              struct error *err);
MUST_USE bool query_check_cost(const struct query *query, uint64_t cost, struct error *err);
PRINTF_LIKE(2, 3) void query_note(struct query *query, const char *format, ...);
/* Says that the answer is not complete, after the rows that it has so far. */
void query_gap(struct query *query, const struct error *what);
/* Does that for the rows that were left out, and the values that were taken for NULL, since the last call. */
void query_tell_unknowns(struct query *query);

/* The backends. */
MUST_USE bool query_journal(struct query *query, struct error *err);
MUST_USE bool query_latest(struct query *query, struct error *err);
MUST_USE bool query_live(struct query *query, struct error *err);

#endif
