#include "agent/console/gaps.h"

#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"

#define NEVER_US INT64_MAX
#define HIGHEST_LSN ((uint64_t)INT64_MAX)
/* A journal whose last commit is older has missed its heartbeats, or has few. */
#define STALE_US 60000000

/* The commits that the missing changes may have had, with both ends. Zero is the beginning of time. */
struct gap {
    const char *table; /* NULL for all */
    unsigned spared;   /* the kinds of change of which none is missing, as bits */
    bool is_rewound;   /* later commits may have lower LSNs, so no LSN leads past it */
    uint64_t least_lsn, most_lsn;
    int64_t least_us, most_us;
};

static bool tests(const struct query *query, size_t place)
{
    for (size_t i = 0; i < query->tested_count; i++)
        if (query->tested[i] == place)
            return true;
    return false;
}

bool gaps_is_positioned(const struct query *query)
{
    return tests(query, COLUMN_COMMIT_TIME) || tests(query, COLUMN_LSN);
}

static struct short_text time_text(int64_t time_us)
{
    return time_us <= 0          ? (struct short_text){"-infinity"}
           : time_us == NEVER_US ? (struct short_text){"infinity"}
                                 : changes_time(time_us);
}

static bool may_match_kind(struct query *query, const struct gap *gap, enum change_kind kind)
{
    struct short_text times[] = {time_text(gap->least_us), time_text(gap->most_us)};
    struct short_text lsns[] = {lsn_format(gap->least_lsn), lsn_format(gap->most_lsn)};
    struct zone *zones = arena_zeroed(&query->arena, (query->tested_count + 1) * sizeof *zones);
    for (size_t i = 0; i < query->tested_count; i++) {
        if (query->tested[i] == COLUMN_COMMIT_TIME)
            zones[i] = changes_span(FORM_TIME, times[0].text, times[1].text);
        else if (query->tested[i] == COLUMN_LSN)
            zones[i] = changes_span(FORM_LSN, lsns[0].text, lsns[1].text);
        else if (query->tested[i] == COLUMN_TABLE && gap->table != NULL)
            zones[i] = changes_span(FORM_STRING, gap->table, gap->table);
        else if (query->tested[i] == COLUMN_OP && query->backend != BACKEND_LATEST)
            zones[i] = changes_span(FORM_STRING, CHANGE_NAMES[kind], CHANGE_NAMES[kind]);
    }
    return query->predicate == NULL || predicate_judge(query->predicate, zones) != VERDICT_OUT;
}

static bool may_match(struct query *query, struct gap gap)
{
    /* There a missing change also outdates the versions before it. */
    if (query->backend == BACKEND_LATEST)
        gap = (struct gap){gap.table, .most_lsn = gap.most_lsn, .most_us = gap.most_us};
    for (enum change_kind kind = CHANGE_INSERT; kind < CHANGE_KINDS; kind++)
        if ((gap.spared & 1U << kind) == 0 && may_match_kind(query, &gap, kind))
            return true;
    return false;
}

static struct gap gap_from(uint64_t lsn, int64_t time_us)
{
    return (struct gap){.least_lsn = lsn, .most_lsn = HIGHEST_LSN, .least_us = time_us, .most_us = NEVER_US};
}

static bool has_lower_bound(struct query *query)
{
    return gaps_is_positioned(query) && !may_match(query, (struct gap){0});
}

/* `what` has its message. The fix goes by the column that the query has chosen, if that leads past the gap.
 */
static void tell(struct query *query, const struct gap *gap, struct error *what)
{
    if (!may_match(query, *gap))
        return;
    if (gap->most_us != NEVER_US && (gap->is_rewound || tests(query, COLUMN_COMMIT_TIME)))
        error_hint(what, "For what came after that, ask with _commit_time > '%s'.",
                   time_text(gap->most_us).text);
    else if (!gap->is_rewound)
        error_hint(what, "For what came after that, ask with _lsn > '%s'.", lsn_format(gap->most_lsn).text);
    query_gap(query, what);
}

/* The time of the first commit from that segment on, or NEVER_US. */
static int64_t first_time_us(const struct shelf *shelf, const struct segment *from, size_t count)
{
    struct block_header header;
    for (const struct segment *segment = from; segment < from + count; segment++)
        if (shelf_peek(shelf, segment, SEGMENT_HEADER_SIZE, &header))
            return header.first_time_us;
    return NEVER_US;
}

/* All that was committed before the first of these segments. */
static struct gap gap_before(const struct shelf *shelf, const struct segment *from, size_t count)
{
    const struct commit *last = &from->start.commit;
    int64_t first_us = first_time_us(shelf, from, count);
    /* At the start of an epoch there is no last commit. */
    if (last->lsn == 0)
        return (struct gap){.most_lsn = last->end_lsn - 1, .most_us = first_us - (first_us != NEVER_US)};
    return (struct gap){.most_lsn = last->lsn, .most_us = last->time_us};
}

static void tell_break(const struct changes *changes, const struct marker *passed, const struct segment *next,
                       size_t count)
{
    uint64_t end_lsn = passed->commit.end_lsn;
    bool is_new = next->start.epoch != passed->epoch;
    if (!is_new && next->start.commit.end_lsn == end_lsn)
        return;
    struct gap gap = gap_before(&changes->shelf, next, count);
    gap.is_rewound = gap.most_lsn < end_lsn || next->start.source_id != passed->source_id;
    gap.least_lsn = LESSER(gap.most_lsn, end_lsn);
    gap.most_lsn = GREATER(gap.most_lsn, end_lsn - 1);
    gap.least_us = LESSER(passed->commit.time_us + 1, gap.most_us);
    /* A restored slot first repeats commits that are older than those which the restore has undone. */
    gap.most_us = GREATER(gap.most_us, passed->commit.time_us);
    struct error what;
    error_set(&what, ERROR_GAP, "the journal lacks changes from after %s: %s",
              passed->commit.time_us != 0 ? clock_format(passed->commit.time_us).text
                                          : lsn_format(end_lsn).text,
              is_new ? next->reason : "they have expired, or their segment is damaged");
    tell(changes->query, &gap, &what);
}

void gaps_tell_break(const struct changes *changes, const struct marker *passed, const struct segment *next)
{
    tell_break(changes, passed, next, 1);
}

/* Why rows of the table have come, changed or gone with no event; NULL if the notice does not say that. */
static const char *cause_of(enum notice_kind kind, const char *text)
{
    switch (kind) {
    case NOTICE_STALE:
        return reason_code_of(text) == REASON_COLUMNS ? NULL : text;
    case NOTICE_ADDED:
        return "it is published only since then";
    case NOTICE_GONE:
        return "it was dropped, renamed or taken out of the publication";
    case NOTICE_SERIES:
        return "a series may have crossed its filter";
    case NOTICE_RETIRED:
        return "a partition was dropped or detached";
    case NOTICE_TRUNCATED:
        return "a partition was truncated";
    case NOTICE_WRITTEN:
        return text[0] != '\0' ? text : "it was updated or deleted from, and lacks a replica identity";
    default:
        return NULL;
    }
}

static unsigned spared_by(enum notice_kind kind, const char *cause)
{
    if (cause != NULL && reason_code_of(cause) == REASON_UNSENT_INSERTS)
        return 0;
    if (kind == NOTICE_RETIRED || kind == NOTICE_TRUNCATED)
        return 1U << CHANGE_INSERT | 1U << CHANGE_UPDATE;
    return kind == NOTICE_WRITTEN ? 1U << CHANGE_INSERT | 1U << CHANGE_TRUNCATE : 0;
}

/* A notice comes some time after what it tells of, and does not say how long. */
void gaps_tell_notice(const struct changes *changes, const struct query_shape *notice,
                      const struct commit *transaction)
{
    enum notice_kind kind = shelf_notice_kind(&notice->shape);
    const char *cause = cause_of(kind, shelf_notice_text(&notice->shape));
    struct gap gap = {notice->label, spared_by(kind, cause), .most_lsn = transaction->lsn,
                      .most_us = transaction->time_us};
    struct error what;
    if (cause == NULL)
        return;
    error_set(&what, ERROR_GAP, "the journal may lack changes of %s from before %s: %s", notice->label,
              clock_format(transaction->time_us).text, cause);
    tell(changes->query, &gap, &what);
}

static void tell_start(const struct changes *changes)
{
    const struct shelf *shelf = &changes->shelf;
    struct gap gap = gap_before(shelf, shelf->segments, shelf->count);
    struct short_text start = gap.most_us != NEVER_US ? clock_format(gap.most_us + 1)
                                                      : lsn_format(shelf->segments->start.commit.end_lsn);
    struct error what;
    error_set(&what, ERROR_GAP, "the journal reaches back only to %s", start.text);
    struct gap retained = gap_from(gap.most_lsn + 1, gap.most_us + (gap.most_us != NEVER_US));
    if (has_lower_bound(changes->query) || !may_match(changes->query, retained))
        tell(changes->query, &gap, &what);
    else
        query_note(changes->query,
                   "The journal reaches back to %s. It has no earlier change, and no copied row.",
                   start.text);
}

static void tell_end(const struct changes *changes)
{
    struct query *query = changes->query;
    const struct commit *last = &changes->ends[changes->shelf.count - 1].commit;
    struct gap later = gap_from(last->end_lsn, last->time_us + (last->time_us != 0));
    struct short_text end = last->time_us != 0 ? clock_format(last->time_us) : lsn_format(last->end_lsn);
    if (may_match(query, later) && !may_match(query, gap_from(HIGHEST_LSN, NEVER_US))) {
        struct error what;
        error_set(&what, ERROR_GAP, "the journal ends at %s, before the range that is asked for does",
                  end.text);
        error_hint(&what, "Ask again once the publication has captured that far, as after \"runnel wait\".");
        query_gap(query, &what);
    } else if (clock_wall_us() - last->time_us > STALE_US) {
        query_note(query, "The journal ends at %s. It has no later change.", end.text);
    }
}

static void tell_empty(struct query *query)
{
    struct error what;
    error_set(&what, ERROR_GAP, "the journal is empty");
    error_hint(&what, "Ask again once the publication captures.");
    if (gaps_is_positioned(query))
        query_gap(query, &what);
    else
        query_note(query, "The journal is empty.");
}

void gaps_tell_all(const struct changes *changes)
{
    const struct shelf *shelf = &changes->shelf;
    if (shelf->count == 0) {
        tell_empty(changes->query);
        return;
    }
    tell_start(changes);
    for (size_t i = 1; i < shelf->count; i++)
        tell_break(changes, &changes->ends[i - 1], &shelf->segments[i], shelf->count - i);
    for (const struct query_shape *known = changes->shapes; known != NULL; known = known->hh.next) {
        if (!known->is_wanted || !shelf_is_notice(&known->shape))
            continue;
        enum notice_kind kind = shelf_notice_kind(&known->shape);
        /* Where a table was added, its own journal starts. */
        if (kind != NOTICE_ADDED || has_lower_bound(changes->query))
            gaps_tell_notice(changes, known, &(struct commit){known->last_lsn, .time_us = known->last_us});
        if (kind == NOTICE_UNPROVEN)
            query_note(changes->query, "Where %s has no replica identity, the journal has only its inserts.",
                       known->label);
    }
    if (!changes->query->request->follows)
        tell_end(changes);
}
