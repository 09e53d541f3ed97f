#include "publisher/snapshot/recent_commits.h"

#include "core/base/memory.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct entry {
    struct commit commit;
    bool has_effect;
};

struct recent_commits {
    atomic_uint_fast64_t reached_lsn;

    pthread_mutex_t lock;    /* over the rest */
    json_t *earlier_writers; /* NULL between runs */
    struct visibility seen;  /* any snapshot that is still to be placed sees all that this does */
    uint64_t forgotten_lsn;  /* the end of the last commit with an effect that it sees */
    struct entry *entries;   /* the commits that it does not see, and all since the hold, in order */
    size_t count;

    bool is_held;
    bool was_interrupted;    /* since the hold */
    struct visibility newer; /* takes the place of `seen` at the release; or zeroed */
};

struct recent_commits *recent_commits_new(void)
{
    struct recent_commits *commits = memory_new(sizeof *commits);
    pthread_mutex_init(&commits->lock, NULL);
    return commits;
}

void recent_commits_free(struct recent_commits *commits)
{
    recent_commits_end(commits);
    pthread_mutex_destroy(&commits->lock);
    free(commits);
}

void recent_commits_begin(struct recent_commits *commits, struct visibility now, json_t *earlier_writers)
{
    pthread_mutex_lock(&commits->lock);
    assert(commits->earlier_writers == NULL && earlier_writers != NULL);
    commits->earlier_writers = earlier_writers;
    commits->seen = now;
    pthread_mutex_unlock(&commits->lock);
}

void recent_commits_end(struct recent_commits *commits)
{
    pthread_mutex_lock(&commits->lock);
    json_decref(commits->earlier_writers);
    visibility_free(&commits->seen);
    visibility_free(&commits->newer);
    free(commits->entries);
    commits->earlier_writers = NULL;
    commits->entries = NULL;
    commits->count = 0;
    commits->forgotten_lsn = 0;
    commits->reached_lsn = 0;
    commits->was_interrupted = true;
    pthread_mutex_unlock(&commits->lock);
}

static bool sees(const struct visibility *visibility, const struct entry *entry)
{
    return visibility_has_ended(visibility, xid_widen(entry->commit.xid, visibility->xmax));
}

static void keep_if_unseen(struct recent_commits *commits, const struct entry *entry)
{
    if (commits->is_held || !sees(&commits->seen, entry))
        *ARRAY_PUSH(commits->entries, commits->count) = *entry;
    else if (entry->has_effect)
        commits->forgotten_lsn = GREATER(commits->forgotten_lsn, entry->commit.end_lsn);
}

void recent_commits_add(struct recent_commits *commits, const struct commit *commit, bool has_effect)
{
    pthread_mutex_lock(&commits->lock);
    assert(commits->count == 0 || commits->entries[commits->count - 1].commit.lsn < commit->lsn);
    keep_if_unseen(commits, &(struct entry){*commit, has_effect});
    pthread_mutex_unlock(&commits->lock);
}

void recent_commits_reach(struct recent_commits *commits, uint64_t lsn)
{
    if (lsn > commits->reached_lsn)
        commits->reached_lsn = lsn;
}

static void catch_up_with_newer(struct recent_commits *commits)
{
    if (commits->is_held || commits->newer.xmax == 0)
        return;
    visibility_free(&commits->seen);
    commits->seen = commits->newer;
    commits->newer = (struct visibility){0};
    struct entry *entries = commits->entries;
    size_t count = commits->count;
    commits->entries = NULL;
    commits->count = 0;
    for (size_t i = 0; i < count; i++)
        keep_if_unseen(commits, &entries[i]);
    free(entries);
}

void recent_commits_forget(struct recent_commits *commits, struct visibility seen)
{
    pthread_mutex_lock(&commits->lock);
    visibility_free(&commits->newer);
    if (commits->earlier_writers != NULL)
        commits->newer = seen;
    else
        visibility_free(&seen);
    catch_up_with_newer(commits);
    pthread_mutex_unlock(&commits->lock);
}

json_t *recent_commits_hold(struct recent_commits *commits)
{
    pthread_mutex_lock(&commits->lock);
    assert(!commits->is_held);
    json_t *writers = json_incref(commits->earlier_writers);
    commits->is_held = true;
    commits->was_interrupted = writers == NULL;
    pthread_mutex_unlock(&commits->lock);
    return writers;
}

void recent_commits_release(struct recent_commits *commits)
{
    pthread_mutex_lock(&commits->lock);
    commits->is_held = false;
    catch_up_with_newer(commits);
    pthread_mutex_unlock(&commits->lock);
}

/* A heartbeat has no effect, but vouches for all that the watch saw before it. So the place is before one
 * that the snapshot does not see, unless what comes after it shows that the snapshot is the later. */
static void place(const struct recent_commits *commits, const struct visibility *snapshot, uint64_t least_lsn,
                  struct placement *placement)
{
    const struct entry *end = commits->entries + commits->count;
    least_lsn = GREATER(least_lsn, commits->forgotten_lsn);
    for (const struct entry *entry = commits->entries; entry < end; entry++)
        if (entry->has_effect && sees(snapshot, entry))
            least_lsn = GREATER(least_lsn, entry->commit.end_lsn);
    for (const struct entry *entry = commits->entries; entry < end; entry++) {
        if (sees(snapshot, entry))
            continue;
        if (entry->commit.lsn >= least_lsn)
            placement->lsn = LESSER(placement->lsn, entry->commit.lsn);
        else if (entry->has_effect)
            *ARRAY_PUSH(placement->overdue, placement->overdue_count) = entry->commit;
    }
}

enum placement_result recent_commits_place(struct recent_commits *commits, const struct visibility *snapshot,
                                           uint64_t least_lsn, uint64_t end_lsn, struct placement *placement)
{
    *placement = (struct placement){.lsn = end_lsn};
    pthread_mutex_lock(&commits->lock);
    assert(commits->is_held);
    enum placement_result result = commits->was_interrupted         ? PLACEMENT_INTERRUPTED
                                   : commits->reached_lsn < end_lsn ? PLACEMENT_NOT_YET
                                                                    : PLACEMENT_FOUND;
    if (result == PLACEMENT_FOUND && commits->count > 0)
        place(commits, snapshot, least_lsn, placement);
    pthread_mutex_unlock(&commits->lock);
    return result;
}

bool recent_commits_any_between(struct recent_commits *commits, uint64_t after_lsn, uint64_t end_lsn)
{
    bool any = false;
    pthread_mutex_lock(&commits->lock);
    assert(commits->is_held);
    for (const struct entry *entry = commits->entries;
         entry != NULL && entry < commits->entries + commits->count; entry++)
        any |= entry->has_effect && entry->commit.end_lsn > after_lsn && entry->commit.lsn < end_lsn;
    any |= commits->was_interrupted;
    pthread_mutex_unlock(&commits->lock);
    return any;
}
