/* The backend `latest`: each key's newest version, as far as the journal knows it.
 *
 * Versions go through a heap, ordered by event time, key and commit. Where the event time is part of the key,
 * all versions of a key have one time. Then a stretch is opened only when the heap has come to its earliest
 * row, so that the heap holds just the stretches that overlap, late ones among them. Otherwise any stretch
 * may have a newer version, and all are opened first. */
#include "agent/console/gaps.h"
#include "agent/console/prune.h"
#include "agent/console/versions.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"
#include "publisher/rules.h"

#include <stdlib.h>

struct merge {
    struct changes *changes;
    struct query *query;
    struct pruning pruning;
    bool *is_key, *is_needed; /* for each column */
    uint64_t rekeyed_lsn;
    size_t time_place;
    struct result_key time; /* if it is in the key, and so guides the pruning */
    struct versions versions;
    struct buffer key;
    struct value *scratch;
    uint64_t rank;
    uint64_t passed;
    uint64_t emptied_at; /* the rank of the last truncate */
    bool has_lost_partition;
};

/* The key that changes name; else the series and the time; else the whole row. */
static bool *find_key(struct query *query, const struct shape *shape)
{
    struct table_rule rule = rules_for(query->scope->publication, shape->schema, shape->table);
    bool has_key = shape->identity == IDENTITY_KEY || shape->identity == IDENTITY_LEAF_KEY;
    bool has_series = rule.time != NULL && rule.primary_tags.count > 0;
    bool *is_key = arena_zeroed(&query->arena, query->column_count);
    is_key[COLUMN_TABLE] = true;
    for (size_t i = 0; i < shape->column_count; i++) {
        const char *name = shape->columns[i].name;
        size_t place = changes_find_column(query, name);
        if (place != NO_PLACE)
            is_key[place] = has_key ? shape->columns[i].is_key
                                    : !has_series || text_equal(name, rule.time) ||
                                          name_list_has(&rule.primary_tags, name);
    }
    return is_key;
}

/* Versions under another key cannot be matched with the later ones. */
static void find_start(struct merge *merge)
{
    struct query *query = merge->query;
    for (const struct query_shape *known = merge->changes->shapes; known != NULL; known = known->hh.next)
        if (known->is_wanted && text_equal(known->label, merge->pruning.table) &&
            known->shape.column_count > 0 &&
            memcmp(find_key(query, &known->shape), merge->is_key, query->column_count) != 0)
            merge->rekeyed_lsn = GREATER(merge->rekeyed_lsn, known->last_lsn);
    if (merge->rekeyed_lsn == 0)
        return;
    struct error what;
    error_set(&what, ERROR_GAP,
              "%s had another key until the commit at %s, so changes up to that one are left out",
              merge->pruning.table, lsn_format(merge->rekeyed_lsn).text);
    error_hint(&what, "Ask source or target.");
    query_gap(query, &what);
}

static void find_needs(struct merge *merge)
{
    struct query *query = merge->query;
    merge->is_needed = arena_zeroed(&query->arena, query->column_count);
    merge->is_needed[merge->time_place] = merge->is_needed[COLUMN_COMMIT_TIME] = true;
    for (size_t i = 0; i < query->tested_count; i++)
        merge->is_needed[query->tested[i]] = true;
    for (size_t i = 0; i < query->result.key_count; i++)
        merge->is_needed[query->result.keys[i].place] = true;
    for (size_t i = 0; i < query->result.column_count; i++)
        if (query->result.columns[i].place != NO_PLACE)
            merge->is_needed[query->result.columns[i].place] = true;
}

static void choose_key(struct merge *merge, const struct shape *shape)
{
    struct query *query = merge->query;
    const char *time = rules_for(query->scope->publication, shape->schema, shape->table).time;
    size_t place = time != NULL ? changes_find_column(query, time) : NO_PLACE;
    bool has_time = place != NO_PLACE && zone_form_of(query->columns[place].type_oid, &merge->time.form);
    merge->is_key = find_key(query, shape);
    merge->time_place = has_time ? place : COLUMN_COMMIT_TIME;
    find_start(merge);
    find_needs(merge);
    if (!query->scope->knows_rules)
        query_note(query, "Without the agent or its file, the time and the primary tags of %s are not known.",
                   merge->pruning.table);
    const struct result *result = &query->result;
    merge->time =
        (struct result_key){merge->time_place, has_time ? merge->time.form : FORM_TIME, false, false};
    if (result->key_count > 0 && result->keys[0].place == merge->time_place)
        merge->time = result->keys[0];
    merge->pruning.is_fixed = merge->is_key;
    merge->pruning.guide = merge->is_key[merge->time_place] ? &merge->time : NULL;
    merge->versions = (struct versions){.order = merge->pruning.guide, .width = query->column_count};
}

static void *meet_shape(void *context, struct bytes encoded)
{
    struct merge *merge = context;
    struct query_shape *shape = changes_shape(merge->changes, encoded);
    return shape != NULL && text_equal(shape->label, merge->pruning.table) ? shape : NULL;
}

static bool take_truncate(void *context, void *shape, const struct record *change,
                          const struct commit *transaction, struct error *err)
{
    (void)shape, (void)transaction, (void)err;
    struct merge *merge = context;
    if (change->kind == RECORD_NOTICE)
        return true;
    merge->rank += 2;
    if (change->kind == RECORD_TRUNCATE && change->text[0] == '\0')
        merge->emptied_at = GREATER(merge->emptied_at, merge->rank);
    merge->has_lost_partition |= change->kind == RECORD_TRUNCATE && change->text[0] != '\0';
    return true;
}

/* Unless its key rules it out. */
static bool add_version(struct merge *merge, const struct query_shape *shape, uint64_t rank, bool is_gone,
                        struct error *err)
{
    const struct value *row = merge->changes->row;
    merge->key.size = 0;
    buffer_add_string(&merge->key, shape->shape.bound);
    for (size_t i = 0; i < merge->query->column_count; i++) {
        merge->scratch[i] = merge->is_key[i] ? row[i] : (struct value){VALUE_UNCHANGED, {"", 0}};
        if (merge->is_key[i] && i != COLUMN_TABLE)
            tuple_add(&merge->key, &row[i]);
    }
    if (query_test(merge->query, merge->scratch) == VERDICT_OUT)
        return true;
    for (size_t i = 0; i < merge->query->column_count; i++)
        merge->scratch[i] = merge->is_needed[i] ? row[i] : (struct value){VALUE_NULL, {"", 0}};
    return versions_add(&merge->versions, buffer_bytes(&merge->key), merge->scratch, rank, is_gone) ||
           result_refuse_memory(err);
}

static bool take(void *context, void *shape, const struct record *change, const struct commit *transaction,
                 struct error *err)
{
    struct merge *merge = context;
    if (change->kind == RECORD_NOTICE) {
        changes_note_notice(shape, transaction);
        return true;
    }
    if ((merge->rank += 2) <= merge->emptied_at || transaction->lsn <= merge->rekeyed_lsn ||
        change->kind == RECORD_TRUNCATE)
        return true;
    return (change->old_tuple.size == 0 ||
            (changes_fill(merge->changes, shape, change, transaction, true, err) &&
             add_version(merge, shape, merge->rank - 1, true, err))) &&
           (change->kind == RECORD_DELETE ||
            (changes_fill(merge->changes, shape, change, transaction, false, err) &&
             add_version(merge, shape, merge->rank, false, err)));
}

static bool open_visit(struct merge *merge, const struct visit *visit, struct visitor visitor,
                       struct error *err)
{
    merge->rank = visit->number << 32;
    return query_check_time(merge->query, err) && shelf_visit(&merge->changes->shelf, &merge->changes->reader,
                                                              &visit->stretch, UINT64_MAX, visitor, err);
}

static bool pass_on_first_key(struct merge *merge, struct error *err)
{
    struct query *query = merge->query;
    uint64_t rank;
    if (!versions_take(&merge->versions, merge->scratch, &rank))
        return true;
    if (merge->pruning.guide != NULL)
        rank = merge->passed++;
    enum verdict verdict = query_test(query, merge->scratch);
    query->untested += verdict == VERDICT_UNKNOWN;
    return verdict != VERDICT_IN || result_add(&query->result, merge->scratch, rank, err);
}

static bool run(struct merge *merge, bool may_end_early, uint64_t *cost, struct error *err)
{
    const struct pruning *pruning = &merge->pruning;
    bool ok = true;
    for (size_t i = 0; ok && i < pruning->visit_count; i++)
        ok = !pruning->visits[i].has_truncates ||
             open_visit(merge, &pruning->visits[i], (struct visitor){meet_shape, take_truncate, merge}, err);
    for (size_t next = 0; ok && (next < pruning->visit_count || merge->versions.count > 0);) {
        const struct visit *visit = next < pruning->visit_count ? &pruning->visits[next] : NULL;
        if (visit != NULL && !(visit->has_best && versions_start_before(&merge->versions, &visit->best))) {
            /* What is left in the heap is no better than this stretch's best. */
            if (may_end_early && result_is_full(&merge->query->result, visit->has_best ? &visit->best : NULL))
                break;
            ok = query_check_cost(merge->query, *cost += visit->changes, err) &&
                 open_visit(merge, visit, (struct visitor){meet_shape, take, merge}, err);
            next++;
            continue;
        }
        if (may_end_early && result_is_full(&merge->query->result, NULL))
            break;
        ok = pass_on_first_key(merge, err);
    }
    if (merge->has_lost_partition) {
        struct error what;
        error_set(&what, ERROR_GAP, "a partition of %s was truncated, and rows of it may still show",
                  pruning->table);
        error_hint(&what, "Ask source or target.");
        query_gap(merge->query, &what);
    }
    return ok;
}

static const struct shape *newest_shape(const struct changes *changes, const char *label)
{
    const struct shape *newest = NULL;
    for (const struct query_shape *known = changes->shapes; known != NULL; known = known->hh.next)
        if (known->is_wanted && text_equal(known->label, label) && known->shape.column_count > 0)
            newest = &known->shape;
    return newest;
}

/* Without an ORDER BY, rows go by event time. One table whose key has that comes in this order already. */
static void order_by_time(struct query *query, const struct merge *merges, size_t count)
{
    struct result *result = &query->result;
    if (result->key_count > 0 || result->is_aggregate || count == 0 ||
        (count == 1 && merges->pruning.guide != NULL))
        return;
    size_t place = merges->time_place;
    for (size_t i = 0; i < count; i++)
        place = merges[i].time_place == place ? place : COLUMN_COMMIT_TIME;
    *ARRAY_PUSH(result->keys, result->key_count) =
        (struct result_key){place, place == merges->time_place ? merges->time.form : FORM_TIME, false, false};
    result->holds_rows = true;
}

static bool answer(struct changes *changes, struct merge *merges, size_t count, struct error *err)
{
    struct query *query = changes->query;
    struct result *result = &query->result;
    struct pruning sum = {.kinds =
                              arena_zeroed(&query->arena, (query->tested_count + 1) * sizeof(struct zone))};
    for (size_t i = 0; i < count; i++) {
        if (!prune(changes, &merges[i].pruning, err))
            return false;
        sum.kinds = merges[i].pruning.kinds;
        sum.cost += merges[i].pruning.cost;
        sum.visit_count += merges[i].pruning.visit_count;
        sum.opened_segments = GREATER(sum.opened_segments, merges[i].pruning.opened_segments);
    }
    order_by_time(query, merges, count);
    bool may_end_early = count == 1 && merges->pruning.guide != NULL && result->limit != NO_LIMIT_OF_ROWS &&
                         !result->is_aggregate &&
                         (result->key_count == 0 || result->keys[0].place == merges->time_place);
    bool ok = prune_show_plan(changes, &sum, may_end_early, err);
    if (!ok || query->request->explains)
        return ok;
    uint64_t cost = 0;
    result->holds_rows |= sum.cost > (uint64_t)query->request->max_cost;
    ok = result_begin(result, query->listener, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = run(&merges[i], may_end_early, &cost, err);
    return ok && result_end(result, err);
}

bool query_latest(struct query *query, struct error *err)
{
    struct changes changes;
    bool ok = changes_open(&changes, query, err);
    const json_t *labels = json_object_get(query->plan, "tables");
    struct merge *merges = memory_new((json_array_size(labels) + 1) * sizeof *merges);
    size_t count = 0;
    for (size_t i = 0; ok && i < json_array_size(labels); i++) {
        const char *label = json_string_value(json_array_get(labels, i));
        const struct shape *shape = newest_shape(&changes, label);
        if (shape == NULL)
            continue;
        merges[count] =
            (struct merge){&changes, query, .pruning.table = label,
                           .scratch = arena_take(&query->arena, query->column_count * sizeof(struct value))};
        choose_key(&merges[count++], shape);
    }
    if (ok && (ok = answer(&changes, merges, count, err)))
        gaps_tell_all(&changes);
    for (size_t i = 0; i < count; i++) {
        versions_free(&merges[i].versions);
        buffer_free(&merges[i].key);
        free(merges[i].pruning.visits);
    }
    free(merges);
    changes_close(&changes);
    return ok;
}
