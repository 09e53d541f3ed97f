#include "agent/console/console.h"

#include "agent/console/query.h"
#include "agent/console/remote.h"
#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/pg/quote.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT_MS 60000

static const char *const BACKENDS[] = {"journal", "latest", "source", "target", "skipped"};

static bool is_of_changes(const char *column)
{
    static const char *names[] = {"_op", "_lsn", "_xid", "_commit_time", "_old"};
    return column != NULL && names_contain(&(struct names){names, COUNT_OF(names)}, column);
}

static bool asks_about_changes(const struct select *select)
{
    struct names tested = select->where != NULL ? filter_columns(select->where) : (struct names){0};
    bool does = false;
    for (size_t i = 0; i < tested.count; i++)
        does |= is_of_changes(tested.items[i]);
    for (size_t i = 0; i < select->item_count; i++)
        does |= is_of_changes(select->items[i].column);
    for (size_t i = 0; i < select->order_count; i++)
        does |= is_of_changes(select->order[i].column);
    return does;
}

/* Returns why. */
static const char *choose_backend(struct query *query)
{
    if (query->request->follows || asks_about_changes(query->select)) {
        query->backend = BACKEND_JOURNAL;
        return "the query is about changes";
    }
    query->backend = query->scope->knows_rules ? BACKEND_SOURCE : BACKEND_TARGET;
    return query->scope->knows_rules ? "the query is about current rows"
                                     : "the query is about current rows, and no publication is at hand";
}

/* A lone name that has a dot or a star is a pattern, as in the configuration. */
static bool read_from(struct query *query, struct error *err)
{
    const struct select *select = query->select;
    struct arena *arena = &query->arena;
    const char *table = select->from[select->from_count - 1];
    query->backend = BACKEND_JOURNAL;
    while (query->backend < BACKEND_COUNT &&
           (select->from_count == 1 || !text_equal(BACKENDS[query->backend], select->from[0])))
        query->backend++;
    bool is_named = query->backend < BACKEND_COUNT;
    if (!is_named && select->from_count == COUNT_OF(select->from)) {
        error_set(err, ERROR_USAGE, "there is no backend \"%s\"", select->from[0]);
        error_hint(err, "Use journal, latest, source, target or skipped.");
        return false;
    }
    const char *reason = is_named ? NULL : choose_backend(query);
    query->plan = json_pack("{ss ss?}", "backend", BACKENDS[query->backend], "reason", reason);
    return patterns_add(&query->tables,
                        select->from_count - is_named == 2
                            ? quote_qualified(arena, select->from[select->from_count - 2], table)
                        : strpbrk(table, ".*") != NULL ? table
                                                       : quote_name(arena, table),
                        err);
}

static bool check_scope(const struct query *query, struct error *err)
{
    const struct console_scope *scope = query->scope;
    const struct select *select = query->select;
    bool needs_publication = query->backend <= BACKEND_SOURCE || select->reads_clock;
    if (scope->is_for_peer && query->backend > BACKEND_LATEST) {
        error_set(err, ERROR_USAGE, "a peer may query only the backends journal and latest");
    } else if (needs_publication && scope->publication == NULL && scope->no_remote != NULL &&
               query->backend != BACKEND_SOURCE) {
        error_set(err, ERROR_USAGE, "the publication is in another agent");
        error_hint(err, "%s", scope->no_remote);
    } else if (needs_publication && scope->publication == NULL &&
               (scope->remote == NULL || query->backend == BACKEND_SOURCE)) {
        error_set(err, ERROR_USAGE, "%s needs a publication of this agent",
                  query->backend <= BACKEND_SOURCE ? BACKENDS[query->backend]
                                                   : "now(), which is the source's clock,");
        error_hint(err, "Run the query beside the publisher%s.",
                   query->backend <= BACKEND_SOURCE ? ", or read target" : ", or write the time out");
    } else if (query->backend == BACKEND_SOURCE && !scope->knows_rules) {
        error_set(err, ERROR_USAGE, "the state folder does not say which columns and rows are published");
        error_hint(err, "Start the agent, or give its file with -c.");
    } else if (query->backend > BACKEND_SOURCE && scope->subscription == NULL) {
        error_set(err, ERROR_USAGE, "%s needs one subscription that writes to PostgreSQL, and %s",
                  BACKENDS[query->backend], scope->no_subscription);
        error_hint(err, "Name one with --on.");
    } else if (query->request->follows &&
               (query->backend != BACKEND_JOURNAL || select->is_aggregate || select->order_count > 0)) {
        error_set(err, ERROR_USAGE,
                  "--follow takes a query of the journal with no ORDER BY, count, min or max");
    } else if (query->request->follows && scope->journal == NULL && scope->remote == NULL) {
        error_set(err, ERROR_BLOCKING, "no agent is running, so there is nothing to follow");
    } else {
        return true;
    }
    return false;
}

/* At once, where a request would wait for it. */
static bool check_reachable(struct feed *remote, struct error *err)
{
    char awaited[512];
    remote->ask->waiting_for(remote, awaited, sizeof awaited);
    error_set(err, ERROR_RETRY, "the publisher cannot be asked: this agent is waiting for %s", awaited);
    error_hint(err, "Meanwhile the backends target and skipped show what has arrived.");
    return awaited[0] == '\0';
}

static bool read_clock(struct query *query, int64_t *now_us, struct error *err)
{
    struct feed *remote = query->scope->remote;
    if (remote != NULL)
        return check_reachable(remote, err) &&
               remote->ask->heartbeat(remote, query->request->timeout_ms, query->stop, now_us, err);
    PGresult *now =
        query_reach_source(query, err)
            ? pg_query(query->source, "SELECT (extract(epoch FROM now()) * 1e6)::int8", NO_PARAMS, err)
            : NULL;
    if (now == NULL)
        return false;
    *now_us = pg_integer(now, 0, 0);
    PQclear(now);
    return true;
}

static bool set_clock(struct query *query, struct error *err)
{
    int64_t now_us;
    if (!read_clock(query, &now_us, err)) {
        error_context(err, "now() is the source's clock");
        return false;
    }
    select_free(query->select);
    query->select = select_parse(query->request->sql, now_us, err);
    return query->select != NULL;
}

static bool answer(struct query *query, struct console_request *request, struct error *err)
{
    const struct console_scope *scope = query->scope;
    if (scope->remote != NULL && query->backend <= BACKEND_LATEST)
        return check_reachable(scope->remote, err) &&
               console_ask_publisher(scope->remote, request, query->listener, err);
    if (request->max_cost < 0)
        request->max_cost =
            query->backend <= BACKEND_SOURCE ? scope->journal_max_cost : scope->target_max_cost;
    if (query->select->reads_clock && !set_clock(query, err))
        return false;
    if (query->backend == BACKEND_JOURNAL)
        return query_journal(query, err);
    return query->backend == BACKEND_LATEST ? query_latest(query, err) : query_live(query, err);
}

bool console_run(const struct console_scope *scope, const struct console_request *asked,
                 struct console_listener listener, struct error *err)
{
    struct console_request request = *asked;
    request.timeout_ms = request.timeout_ms > 0 ? request.timeout_ms : DEFAULT_TIMEOUT_MS;
    struct query query = {.scope = scope,
                          .request = &request,
                          .listener = listener,
                          .stop = listener.stop,
                          .select = select_parse(request.sql, clock_wall_us(), err),
                          .deadline_ms =
                              request.follows ? INT64_MAX : clock_steady_ms() + request.timeout_ms};
    bool ok = query.select != NULL && read_from(&query, err) && check_scope(&query, err) &&
              answer(&query, &request, err);
    if (ok)
        query_tell_unknowns(&query);
    if (!ok && err->kind == ERROR_GAP) {
        err->kind = ERROR_BLOCKING;
        error_hint(err, "Retention may have removed it meanwhile. Try again, with a later _commit_time.");
    }
    result_free(&query.result);
    json_decref(query.plan);
    predicate_free(query.predicate);
    free(query.columns);
    pg_close(query.source);
    patterns_free(&query.tables);
    select_free(query.select);
    arena_free(&query.arena);
    return ok;
}
