#include "subscriber/engine/pacing.h"

#include "core/base/attributes.h"
#include "core/base/crash.h"

#define PACE_MS 10000
/* So that a table which is always stale keeps the source scanning for a fifth of the time at most. */
#define PACE_FACTOR 4
/* With no sign of a change, for a tenth. */
#define PROOF_PACE_FACTOR 9
#define FIRST_RETRY_MS 100
#define MAX_RETRY_DOUBLINGS 8

static int64_t repair_pause_ms(int64_t worked_ms)
{
    return GREATER((int64_t)test_size("RUNNEL_RECONCILE_PACE_MS", PACE_MS), PACE_FACTOR * worked_ms);
}

static int64_t proof_pause_ms(int64_t worked_ms)
{
    return GREATER((int64_t)test_size("RUNNEL_PROOF_PACE_MS", PACE_MS), PROOF_PACE_FACTOR * worked_ms);
}

int64_t pacing_next_repair_ms(int64_t started_ms, int64_t now_ms)
{
    return now_ms + repair_pause_ms(now_ms - started_ms);
}

int64_t pacing_retry_ms(int failures)
{
    return (int64_t)FIRST_RETRY_MS << LESSER(failures, MAX_RETRY_DOUBLINGS);
}

enum proof_scope pacing_proof_due(struct proof_pace *pace, bool is_awaited, int64_t now_ms)
{
    /* Not at once, or a wait that follows a start would pay for a second one. */
    if (pace->all_ms == 0)
        pace->all_ms = now_ms + proof_pause_ms(0);
    if (now_ms < pace->retry_ms)
        return PROVE_NOTHING;
    if (is_awaited || now_ms >= pace->all_ms)
        return PROVE_ALL;
    return now_ms >= pace->written_ms ? PROVE_WRITTEN : PROVE_NOTHING;
}

void pacing_note_proof(struct proof_pace *pace, enum proof_scope scope, bool is_finished, int64_t worked_ms,
                       int64_t now_ms)
{
    if (!is_finished) {
        int64_t pause_ms = pacing_retry_ms(pace->failures);
        pace->retry_ms = now_ms + GREATER(pause_ms, pace->failures > 0 ? PACE_FACTOR * worked_ms : 0);
        pace->failures++;
        return;
    }
    pace->failures = 0;
    if (scope == PROVE_WRITTEN) {
        pace->written_ms = now_ms + repair_pause_ms(worked_ms);
    } else {
        pace->all_ms = now_ms + proof_pause_ms(worked_ms);
        pace->worked_ms = worked_ms;
    }
}

/* A proof vouches for the time of its start, and that stands until the next has ended. */
int64_t pacing_proof_allowance_ms(const struct proof_pace *pace, int64_t working_ms)
{
    return proof_pause_ms(pace->worked_ms) + pace->worked_ms + GREATER(pace->worked_ms, working_ms);
}
