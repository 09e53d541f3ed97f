#include "agent/console/prune.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"

#include <stdlib.h>

/* One shape's changes of one kind, in a segment or a stretch. */
struct group {
    const struct query_shape *shape;
    struct shape_summary summary;
    enum change_kind kind;
    struct short_text times[2], lsns[2];
    bool has_texts; /* those four */
};

struct pruner {
    struct changes *changes;
    struct query *query;
    struct pruning *pruning;
    struct zone *zones;
};

static struct zone zone_of_commits(struct group *group, size_t place)
{
    const struct shape_summary *summary = &group->summary;
    if (!group->has_texts) {
        group->times[0] = changes_time(summary->first_us);
        group->times[1] = changes_time(summary->last_us);
        group->lsns[0] = lsn_format(summary->first_lsn);
        group->lsns[1] = lsn_format(summary->last_lsn);
        group->has_texts = true;
    }
    return place == COLUMN_LSN ? changes_span(FORM_LSN, group->lsns[0].text, group->lsns[1].text)
                               : changes_span(FORM_TIME, group->times[0].text, group->times[1].text);
}

/* It may cover the shape's other kinds of change too. `is_tight` says that rows of the shape have both ends.
 */
static struct zone zone_of(struct group *group, size_t place, bool *is_tight)
{
    *is_tight = true;
    if (place == COLUMN_OP || place == COLUMN_TABLE) {
        const char *text = place == COLUMN_OP ? CHANGE_NAMES[group->kind] : group->shape->label;
        return changes_span(FORM_STRING, text, text);
    }
    if (place == COLUMN_COMMIT_TIME || place == COLUMN_LSN)
        return zone_of_commits(group, place);
    for (size_t i = 0; i < group->summary.column_count; i++) {
        const struct column_summary *column = &group->summary.columns[i];
        *is_tight = !column->is_widened;
        if (group->shape->places[column->place] == place)
            return column->zone;
    }
    bool is_absent = place >= CHANGE_COLUMNS;
    for (size_t i = 0; i < group->shape->shape.column_count; i++)
        is_absent &= group->shape->places[i] != place;
    return (struct zone){is_absent, .has_null = true};
}

static enum verdict judge(struct pruner *pruner, struct group *group)
{
    const struct query *query = pruner->query;
    const struct pruning *pruning = pruner->pruning;
    bool is_tight;
    for (size_t i = 0; i < query->tested_count; i++) {
        size_t place = query->tested[i];
        struct zone *zone = &pruner->zones[i];
        *zone = pruning->is_fixed == NULL || pruning->is_fixed[place] ? zone_of(group, place, &is_tight)
                                                                      : (struct zone){0};
        if (place <= COLUMN_TABLE)
            pruning->kinds[i].is_known |= zone->is_known;
        else if (zone->is_known && zone->has_values)
            pruning->kinds[i] = changes_span(zone->form, "least", "most");
    }
    if (pruner->changes->reads_all ||
        ((pruning->is_fixed != NULL || query->request->is_wide) && group->kind == CHANGE_TRUNCATE))
        return VERDICT_UNKNOWN;
    return query->predicate != NULL ? predicate_judge(query->predicate, pruner->zones) : VERDICT_IN;
}

/* For the `count` changes that match, which are all of the shape's if `is_whole`. Returns whether it can. */
static bool tally(struct result *result, struct group *group, uint64_t count, bool is_whole, bool for_real)
{
    for (struct result_column *column = result->columns; column < result->columns + result->column_count;
         column++) {
        bool is_tight = true;
        struct zone zone = column->place != NO_PLACE ? zone_of(group, column->place, &is_tight)
                                                     : changes_span(FORM_STRING, "", "");
        if (!zone.is_known ||
            (zone.has_values &&
             (column->kind == ITEM_COUNT
                  ? zone.has_null
                  : !is_whole || !is_tight || column->place == COLUMN_OP || zone.form != column->form)))
            return false;
        if (for_real && zone.has_values)
            result_tally(column, count, column->kind == ITEM_MIN ? zone.least : zone.most);
    }
    return true;
}

static void aim(struct pruner *pruner, struct group *group, struct visit *visit, bool is_first)
{
    const struct result_key *guide = pruner->pruning->guide;
    bool is_tight;
    struct datum best;
    struct zone zone = guide != NULL && !pruner->changes->reads_all ? zone_of(group, guide->place, &is_tight)
                                                                    : (struct zone){0};
    visit->has_best =
        (is_first || visit->has_best) && zone.is_known && !zone.has_null && zone.form == guide->form &&
        datum_read(zone.form,
                   arena_copy(&pruner->query->arena, guide->is_descending ? zone.most : zone.least), &best);
    if (visit->has_best &&
        (is_first || datum_compare(zone.form, &best, &visit->best) == (guide->is_descending ? 1 : -1)))
        visit->best = best;
}

enum pass {
    PASS_JUDGE,
    PASS_TALLY,
    PASS_AIM,
};

/* Returns whether the rows must be read. `changes` of the visit counts those that may match. */
static bool weigh_shape(struct pruner *pruner, struct group *group, enum pass pass, struct visit *visit)
{
    struct result *result = &pruner->query->result;
    uint64_t all = 0, matching = 0;
    bool is_sure = true;
    for (enum change_kind kind = CHANGE_INSERT; kind < CHANGE_KINDS; kind++) {
        group->kind = kind;
        uint64_t count = group->summary.counts[kind];
        enum verdict verdict = count > 0 ? judge(pruner, group) : VERDICT_OUT;
        all += count;
        if (verdict == VERDICT_OUT)
            continue;
        if (pass == PASS_AIM && (kind != CHANGE_TRUNCATE || pruner->pruning->is_fixed == NULL))
            aim(pruner, group, visit, visit->changes == 0);
        visit->changes += count;
        visit->has_truncates |= kind == CHANGE_TRUNCATE;
        matching += count;
        is_sure &= verdict == VERDICT_IN;
    }
    return matching > 0 && !(is_sure && result->is_aggregate && pruner->pruning->is_fixed == NULL &&
                             tally(result, group, matching, matching == all, pass == PASS_TALLY));
}

static bool weigh(struct pruner *pruner, const struct index_entry *entry, enum pass pass, struct visit *visit)
{
    const char *only = pruner->pruning->table;
    struct group group;
    bool must_read = false;
    uint64_t all = 0;
    *visit = (struct visit){.stretch = entry->stretch};
    for (struct reader in = reader_of(entry->summary); summary_next(&in, &group.summary);) {
        group.shape = changes_shape(pruner->changes, group.summary.shape);
        group.has_texts = false;
        if (group.shape != NULL && (only == NULL || text_equal(only, group.shape->label)))
            must_read |= weigh_shape(pruner, &group, pass, visit);
        for (size_t kind = 0; kind < CHANGE_KINDS; kind++)
            all += group.summary.counts[kind];
    }
    /* Reading unpacks the other tables' too. */
    if (must_read)
        visit->changes = all;
    return must_read;
}

/* Returns whether statistics have dealt with it. */
static bool settle(struct pruner *pruner, const struct index_entry *entry)
{
    struct visit visit;
    if (weigh(pruner, entry, PASS_JUDGE, &visit))
        return false;
    if (visit.changes > 0)
        weigh(pruner, entry, PASS_TALLY, &visit);
    pruner->pruning->answered += visit.changes;
    return true;
}

static bool prune_segment(struct pruner *pruner, size_t segment, struct error *err)
{
    struct pruning *pruning = pruner->pruning;
    struct index index;
    struct index_entry entry;
    bool is_done =
        index_open(&index, &pruner->changes->shelf, segment, pruner->query->scope->publication, &entry) &&
        settle(pruner, &entry);
    bool ok = true;
    pruning->opened_segments += !is_done;
    while (!is_done && index_has_more(&index) &&
           (ok = query_check_time(pruner->query, err) && index_next(&index, &entry, err))) {
        if (settle(pruner, &entry))
            continue;
        struct visit *visit = ARRAY_PUSH(pruning->visits, pruning->visit_count);
        weigh(pruner, &entry, PASS_AIM, visit);
        visit->number = pruning->visit_count;
        pruning->cost += visit->changes;
    }
    index_close(&index);
    return ok;
}

static int compare_visits(const void *first, const void *second, void *context)
{
    const struct visit *a = first, *b = second;
    const struct result_key *guide = context;
    if (!a->has_best || !b->has_best)
        return a->has_best - b->has_best;
    return datum_compare(guide->form, &a->best, &b->best) * (guide->is_descending ? -1 : 1);
}

bool prune(struct changes *changes, struct pruning *pruning, struct error *err)
{
    struct query *query = changes->query;
    size_t size = (query->tested_count + 1) * sizeof(struct zone);
    struct pruner pruner = {changes, query, pruning, arena_take(&query->arena, size)};
    pruning->kinds = arena_zeroed(&query->arena, size);
    for (size_t i = 0; i < changes->shelf.count; i++)
        if (!prune_segment(&pruner, i, err))
            return false;
    if (pruning->guide != NULL && pruning->visit_count > 1)
        qsort_r(pruning->visits, pruning->visit_count, sizeof *pruning->visits, compare_visits,
                (void *)pruning->guide);
    return true;
}

bool prune_show_plan(struct changes *changes, const struct pruning *pruning, bool may_end_early,
                     struct error *err)
{
    struct query *query = changes->query;
    query_plan_terms(query, pruning->kinds);
    const char *reads = arena_format(
        &query->arena,
        "segments: %llu of %zu; runs of blocks whose rows are read: %zu; changes that statistics answer for: %llu",
        (unsigned long long)pruning->opened_segments, changes->shelf.count, pruning->visit_count,
        (unsigned long long)pruning->answered);
    return query_show_plan(query, reads, pruning->cost, may_end_early, err);
}
