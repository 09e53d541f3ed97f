/* The backend `journal`: every retained change, or with --follow every new one. A follower that names a
 * position gets the retained changes from there first. */
#include "agent/console/gaps.h"
#include "agent/console/prune.h"

#include <stdlib.h>

#define FOLLOW_POLL_MS 500

struct scan {
    struct changes changes;
    uint64_t rank;
    bool is_live; /* it has read all that the shelf has */
};

static void *meet_shape(void *context, struct bytes encoded)
{
    return changes_shape(&((struct scan *)context)->changes, encoded);
}

static bool take(void *context, void *shape, const struct record *change, const struct commit *transaction,
                 struct error *err)
{
    struct scan *scan = context;
    struct query *query = scan->changes.query;
    if (query->request->follows && result_is_full(&query->result, NULL))
        return true;
    if (change->kind == RECORD_NOTICE) {
        changes_note_notice(shape, transaction);
        if (scan->is_live)
            gaps_tell_notice(&scan->changes, shape, transaction);
        return true;
    }
    if (!changes_fill(&scan->changes, shape, change, transaction, false, err))
        return false;
    enum verdict verdict = query_test(query, scan->changes.row);
    if (verdict != VERDICT_IN && query->request->is_wide && change->kind == RECORD_UPDATE &&
        change->old_tuple.size > 0) {
        if (!changes_fill(&scan->changes, shape, change, transaction, true, err))
            return false;
        verdict = query_test(query, scan->changes.row);
        if (!changes_fill(&scan->changes, shape, change, transaction, false, err))
            return false;
    }
    if (query->request->is_wide && change->kind == RECORD_TRUNCATE)
        verdict = query->result.taken > 0 && change->text[0] == '\0' ? VERDICT_IN : VERDICT_OUT;
    query->untested += verdict == VERDICT_UNKNOWN;
    if (query->untested > 0 && query->request->follows)
        query_tell_unknowns(query);
    return verdict != VERDICT_IN || result_add(&query->result, scan->changes.row, scan->rank++, err);
}

static bool read_stretch(struct scan *scan, const struct stretch *stretch, struct error *err)
{
    return query_check_time(scan->changes.query, err) &&
           shelf_visit(&scan->changes.shelf, &scan->changes.reader, stretch, UINT64_MAX,
                       (struct visitor){meet_shape, take, scan}, err);
}

/* A query with a LIMIT may end early, so it is tried. It holds its rows, to show none if it is refused after
 * all. */
static bool read_history(struct scan *scan, struct error *err)
{
    struct query *query = scan->changes.query;
    struct result *result = &query->result;
    bool has_limit = result->limit != NO_LIMIT_OF_ROWS && !result->is_aggregate;
    struct pruning pruning = {.guide = has_limit ? result->keys : NULL};
    bool ok = prune(&scan->changes, &pruning, err) &&
              prune_show_plan(
                  &scan->changes, &pruning,
                  has_limit && (pruning.guide == NULL || (pruning.visit_count > 0 &&
                                                          pruning.visits[pruning.visit_count - 1].has_best)),
                  err);
    if (ok && !query->request->explains) {
        uint64_t cost = 0;
        result->holds_rows |= pruning.cost > (uint64_t)query->request->max_cost;
        ok = result_begin(result, query->listener, err);
        for (size_t i = 0; ok && i < pruning.visit_count; i++) {
            const struct visit *visit = &pruning.visits[i];
            if (result_is_full(result, visit->has_best ? &visit->best : NULL))
                break;
            scan->rank = visit->number << 32;
            ok = query_check_cost(query, cost += visit->changes, err) &&
                 read_stretch(scan, &visit->stretch, err);
        }
        ok = ok && result_end(result, err);
    }
    if (ok)
        gaps_tell_all(&scan->changes);
    free(pruning.visits);
    return ok;
}

/* Moves `place` past what it reads. */
static bool read_news(struct scan *scan, struct stretch *place, struct error *err)
{
    struct query *query = scan->changes.query;
    struct marker *passed = &scan->changes.reader.passed;
    struct segment segment, next;
    for (;;) {
        /* Only once there is a next one is a segment's size its last. */
        bool has_next = journal_segment_from(query->scope->journal, place->segment + 1, &next);
        if (journal_segment_from(query->scope->journal, place->segment, &segment) &&
            segment.number == place->segment) {
            place->to = segment.size;
            if (place->from < place->to && !read_stretch(scan, place, err))
                return false;
            place->from = place->to;
        }
        if (!has_next || result_is_full(&query->result, NULL))
            return result_flush(&query->result, err);
        if (place->segment != 0)
            gaps_tell_break(&scan->changes, passed, &next);
        *passed = next.start;
        *place = (struct stretch){next.number, .from = SEGMENT_HEADER_SIZE};
    }
}

/* Its gaps come before any row, so that a follower can stop with nothing half delivered. */
static bool begin_following(struct scan *scan, struct error *err)
{
    struct query *query = scan->changes.query;
    struct pruning pruning = {0};
    bool ok;
    if (gaps_is_positioned(query)) {
        ok = prune(&scan->changes, &pruning, err) && prune_show_plan(&scan->changes, &pruning, false, err);
        if (ok)
            gaps_tell_all(&scan->changes);
    } else {
        query_plan_terms(query, arena_zeroed(&query->arena, (query->tested_count + 1) * sizeof(struct zone)));
        ok = query_show_plan(query, "each new change", 0, false, err);
    }
    if (ok && !query->request->explains) {
        ok = result_begin(&query->result, query->listener, err);
        for (size_t i = 0; ok && i < pruning.visit_count && !result_is_full(&query->result, NULL); i++)
            ok = read_stretch(scan, &pruning.visits[i].stretch, err);
    }
    free(pruning.visits);
    return ok;
}

static bool follow(struct scan *scan, struct error *err)
{
    struct query *query = scan->changes.query;
    const struct shelf *shelf = &scan->changes.shelf;
    struct stretch place = {0};
    struct bell bell;
    pg_close(query->source);
    query->source = NULL;
    if (!begin_following(scan, err))
        return false;
    if (query->request->explains)
        return true;
    if (shelf->count > 0) {
        place = (struct stretch){shelf->segments[shelf->count - 1].number,
                                 .from = shelf->segments[shelf->count - 1].size};
        scan->changes.reader.passed = scan->changes.ends[shelf->count - 1];
    }
    scan->is_live = true;
    bell_open(&bell);
    journal_add_bell(query->scope->journal, &bell);
    bool ok;
    while ((ok = stop_check(query->stop, err) && read_news(scan, &place, err)) &&
           !result_is_full(&query->result, NULL))
        bell_wait(&bell, query->stop, FOLLOW_POLL_MS);
    journal_remove_bell(query->scope->journal, &bell);
    bell_close(&bell);
    return ok;
}

bool query_journal(struct query *query, struct error *err)
{
    struct scan scan = {0};
    bool ok = changes_open(&scan.changes, query, err) &&
              (query->request->follows ? follow(&scan, err) : read_history(&scan, err));
    changes_close(&scan.changes);
    return ok;
}
