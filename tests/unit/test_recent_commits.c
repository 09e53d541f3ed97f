#include "core/base/text.h"
#include "publisher/snapshot/recent_commits.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define COMMITS 12
#define END_LSN (100 * (COMMITS + 1))

/* Transaction n commits at 100 n. Their ids are shuffled, and pass the end of an epoch. */
struct history {
    uint64_t xids[COMMITS];
    bool has_effect[COMMITS];
    int shows_at[COMMITS]; /* a moment */
};

static uint64_t lsn_of(size_t n)
{
    return 100 * (n + 1);
}

static struct history make_history(uint64_t first_xid)
{
    struct history history = {0};
    for (size_t n = 0; n < COMMITS; n++) {
        size_t other = unit_random_below(n + 1);
        history.xids[n] = history.xids[other];
        history.xids[other] = first_xid + n;
        history.has_effect[n] = unit_random_below(4) > 0;
        history.shows_at[n] = (int)(n + unit_random_below(3));
    }
    return history;
}

static struct visibility seen_at(const struct history *history, uint64_t first_xid, int moment)
{
    uint64_t xmax = first_xid;
    for (size_t n = 0; n < COMMITS; n++)
        xmax = history->shows_at[n] <= moment ? GREATER(xmax, history->xids[n] + 1) : xmax;
    struct buffer running = {0};
    for (uint64_t xid = first_xid; xid < xmax; xid++)
        for (size_t n = 0; n < COMMITS; n++)
            if (history->xids[n] == xid && history->shows_at[n] > moment)
                buffer_format(&running, "%s%llu", running.size > 0 ? "," : "", (unsigned long long)xid);
    char text[400];
    text_format(text, sizeof text, "3:%llu:%s", (unsigned long long)xmax, buffer_text(&running));
    buffer_free(&running);
    return visibility_parse(text);
}

static void add(struct recent_commits *commits, const struct history *history, size_t from, size_t to)
{
    for (size_t n = from; n < to; n++) {
        struct commit commit = {lsn_of(n), lsn_of(n) + 50, (uint32_t)history->xids[n], 0};
        recent_commits_add(commits, &commit, history->has_effect[n]);
        recent_commits_reach(commits, commit.end_lsn);
    }
}

START_TEST(test_snapshot_sees_all_before_its_place_but_the_overdue_and_nothing_after)
{
    int exact = 0;
    for (int round = 0; round < 5000; round++) {
        uint64_t first_xid = ((1 + unit_random_below(3)) << 32) - unit_random_below(2 * COMMITS);
        struct history history = make_history(first_xid);
        int moment = (int)unit_random_below(COMMITS + 2);
        size_t decoded = unit_random_below(COMMITS + 1);
        uint64_t least_lsn = lsn_of(unit_random_below(decoded + 1)) - 50;
        struct recent_commits *commits = recent_commits_new();
        struct visibility snapshot = seen_at(&history, first_xid, moment);
        struct placement place;

        recent_commits_begin(commits, seen_at(&history, first_xid, -1), json_object());
        add(commits, &history, 0, decoded);
        recent_commits_forget(commits, seen_at(&history, first_xid, moment - (int)unit_random_below(4)));
        json_decref(recent_commits_hold(commits));
        recent_commits_forget(commits, seen_at(&history, first_xid, 2 * COMMITS));
        add(commits, &history, decoded, COMMITS);
        ck_assert(recent_commits_place(commits, &snapshot, least_lsn, END_LSN, &place) == PLACEMENT_NOT_YET);
        recent_commits_reach(commits, END_LSN);
        ck_assert(recent_commits_place(commits, &snapshot, least_lsn, END_LSN, &place) == PLACEMENT_FOUND);

        ck_assert(least_lsn <= place.lsn && place.lsn <= END_LSN);
        size_t overdue = 0;
        uint64_t seen_lsn = least_lsn;
        for (size_t n = 0; n < COMMITS; n++) {
            bool is_seen = history.shows_at[n] <= moment;
            if (history.has_effect[n] && is_seen)
                seen_lsn = GREATER(seen_lsn, lsn_of(n) + 50);
            else if (history.has_effect[n] && lsn_of(n) < place.lsn)
                ck_assert(overdue < place.overdue_count && place.overdue[overdue++].lsn == lsn_of(n));
        }
        ck_assert_uint_le(seen_lsn, place.lsn);
        ck_assert_uint_eq(overdue, place.overdue_count);
        /* It passes no unseen commit that it need not. */
        for (size_t n = 0; n < COMMITS; n++)
            ck_assert(history.shows_at[n] <= moment || lsn_of(n) < seen_lsn || lsn_of(n) >= place.lsn);
        exact += overdue == 0;

        free(place.overdue);
        visibility_free(&snapshot);
        recent_commits_release(commits);
        recent_commits_free(commits);
    }
    ck_assert(exact > 500 && exact < 4500);
}
END_TEST

START_TEST(test_snapshot_is_not_placed_by_a_run_of_capture_that_began_after_it)
{
    struct recent_commits *commits = recent_commits_new();
    struct visibility snapshot = visibility_parse("5:5:");
    struct placement place;
    for (int run = 0; run < 2; run++) {
        json_decref(recent_commits_hold(commits));
        recent_commits_end(commits);
        recent_commits_begin(commits, visibility_parse("9:9:"), json_object());
        recent_commits_reach(commits, END_LSN);
        ck_assert(recent_commits_place(commits, &snapshot, 0, END_LSN, &place) == PLACEMENT_INTERRUPTED);
        recent_commits_release(commits);
    }
    visibility_free(&snapshot);
    recent_commits_free(commits);
}
END_TEST

int main(void)
{
    return UNIT_RUN("recent commits",
                    test_snapshot_sees_all_before_its_place_but_the_overdue_and_nothing_after,
                    test_snapshot_is_not_placed_by_a_run_of_capture_that_began_after_it);
}
