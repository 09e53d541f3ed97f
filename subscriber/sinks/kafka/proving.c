#include "subscriber/sinks/kafka/proving.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/thread.h"
#include "core/change/departure.h"
#include "subscriber/sinks/kafka/scan.h"
#include "subscriber/sinks/kafka/shared.h"

#include <stdlib.h>

#define POLL_MS 5
/* In a row. The first ones are mostly races with DDL, or with a long transaction. */
#define QUIET_FAILURES 3

/* A table's checks are in a row. */
struct proof_check {
    struct topic_table *record;
    struct digest expected; /* if it is unknown, nothing is read */
    struct scan scan;
    bool has_only_lost; /* all its unproven leaves are empty, as after a TRUNCATE */
};

/* The other thread */

static void open_snapshot(void *argument)
{
    struct proving *proving = argument;
    proving->ok = proving->feed->ask->open_snapshot(proving->feed, NULL, proving->stop, &proving->snapshot,
                                                    &proving->err);
    proving->has_ended = true;
}

static void scan_tables(void *argument)
{
    struct proving *proving = argument;
    crash_point("kafka_proof_scanning");
    proving->ok = true;
    for (size_t i = 0; proving->ok && i < proving->check_count; i++)
        if (proving->checks[i].expected.is_known)
            proving->ok = scan_table(&proving->checks[i].scan, proving->stop, &proving->err);
    proving->has_ended = true;
}

static void start_thread(struct sender_run *run, void (*work)(void *argument))
{
    run->proving.stop = stop_new(run->stop);
    run->proving.has_ended = false;
    run->proving.thread = thread_start("proof", work, &run->proving);
}

static void join_thread(struct proving *proving)
{
    if (proving->stop == NULL)
        return;
    stop_request(proving->stop);
    thread_join(proving->thread);
    stop_free(proving->stop);
    proving->stop = NULL;
    proving->has_ended = false;
}

/* Its stages */

void proving_abandon(struct sender_run *run)
{
    struct proving *proving = &run->proving;
    join_thread(proving);
    if (proving->snapshot.id != 0)
        proving->feed->ask->close_snapshot(proving->feed, proving->snapshot.id);
    schema_free(proving->snapshot.schema);
    free(proving->checks);
    *proving = (struct proving){0};
    topic_state_leave_snapshot(&run->state);
}

static int64_t worked_ms(const struct proving *proving)
{
    return proving->stage == PROVING_SCANNING ? clock_steady_ms() - proving->scan_began_ms : 0;
}

static void end(struct sender_run *run, bool how)
{
    pacing_note_proof(&run->sender->proof_pace, run->proving.scope, how, worked_ms(&run->proving),
                      clock_steady_ms());
    proving_abandon(run);
}

static bool is_in_scope(const struct topic_table *table, enum proof_scope scope)
{
    return table->is_listed && table->is_unproven &&
           (scope == PROVE_ALL || (scope == PROVE_WRITTEN && table->is_written));
}

static void begin_if_due(struct sender_run *run)
{
    struct sender *sender = run->sender;
    int64_t awaited_us = sender->awaited_us;
    bool is_awaited = awaited_us > run->state.complete_through_us && run->heard_us >= awaited_us;
    enum proof_scope scope = pacing_proof_due(&sender->proof_pace, is_awaited, clock_steady_ms());
    bool has_work = false;
    EACH_TOPIC_TABLE (&run->state, table)
        has_work |= is_in_scope(table, scope);
    if (!has_work || run->snapshot.id != 0 || !topic_state_is_settled(&run->state))
        return;
    run->proving = (struct proving){.stage = PROVING_OPENING,
                                    .scope = scope,
                                    .heard_us = run->heard_us,
                                    .halts_until_ms = clock_steady_ms() + 4000,
                                    .feed = sender->feed};
    start_thread(run, open_snapshot);
}

static bool is_empty_leaf(const struct table_definition *table, const char *text)
{
    for (size_t i = 0; i < table->leaf_count; i++)
        if (table->leaves[i].oid == departure_parse(text).oid)
            return table->leaves[i].pages == 0;
    return false;
}

static bool has_only_lost(const struct topic_table *record, const struct table_definition *table)
{
    const char *text;
    json_t *nothing;
    json_object_foreach (record->recent.leaves, text, nothing)
        if (!is_empty_leaf(table, text))
            return false;
    return json_object_size(record->recent.leaves) > 0 && !digest_is_wanted(table);
}

/* Its new chunks if nothing else is unproven and all of them can be told, and else the whole table. */
static void add_checks(struct proving *proving, struct topic_table *record)
{
    const struct table_definition *table = schema_table(proving->snapshot.schema, record->label);
    struct proof_check check = {record, .scan = {proving->feed, proving->snapshot.id, table}};
    size_t first = proving->check_count;
    const char *text;
    json_t *nothing;
    json_object_foreach (record->recent.leaves, text, nothing) {
        check.expected = recent_expect(&record->recent, text, table, &check.scan.only_leaf);
        if (!check.expected.is_known)
            break;
        *ARRAY_PUSH(proving->checks, proving->check_count) = check;
    }
    if (check.expected.is_known)
        return;
    proving->check_count = first;
    check.expected = record->digest;
    check.scan.only_leaf = 0;
    check.has_only_lost = has_only_lost(record, table);
    *ARRAY_PUSH(proving->checks, proving->check_count) = check;
}

void proving_arrive(struct sender_run *run, bool is_exact)
{
    struct proving *proving = &run->proving;
    proving->snapshot = run->snapshot;
    run->snapshot = (struct snapshot){0};
    /* A table that the snapshot lacks is about to be announced as gone. */
    EACH_TOPIC_TABLE (&run->state, table)
        is_exact &= !is_in_scope(table, proving->scope) ||
                    schema_table(proving->snapshot.schema, table->label) != NULL;
    if (!is_exact) {
        end(run, false);
        return;
    }
    EACH_TOPIC_TABLE (&run->state, table)
        if (is_in_scope(table, proving->scope))
            add_checks(proving, table);
    proving->stage = PROVING_SCANNING;
    proving->scan_began_ms = clock_steady_ms();
    start_thread(run, scan_tables);
}

static bool finish(struct sender_run *run, struct error *err)
{
    struct proving *proving = &run->proving;
    struct topic_state *state = &run->state;
    int64_t proven_us = proving->scope == PROVE_ALL ? proving->heard_us : 0;
    for (const struct proof_check *check = proving->checks; check < proving->checks + proving->check_count;
         check++) {
        if (digest_equal(&check->expected, &check->scan.digest))
            continue;
        if (check->has_only_lost) {
            topic_state_mark_stale(state, check->record, "a partition was emptied", NEEDS_DELETES, true);
            topic_state_prove(check->record);
        } else {
            topic_state_mark_digest_stale(state, check->record, check->expected.is_known);
        }
        proven_us = 0;
    }
    /* Whatever mends one that is in doubt proves it too. */
    for (size_t i = 0; i < proving->check_count; i++)
        if (proving->checks[i].record->needs == 0)
            topic_state_prove(proving->checks[i].record);
    end(run, true);
    if (proven_us != 0 && topic_state_is_settled(state) && topic_state_is_proven(state))
        proven_us = run->heard_us;
    if (proven_us > state->complete_through_us) {
        state->complete_through_us = proven_us;
        if (run->encoding->ask->vouch != NULL && !run->encoding->ask->vouch(run->encoding, proven_us, err))
            return false;
    }
    return sender_commit(run, err);
}

/* What may pass costs only the proof. */
static bool fail(struct sender_run *run, struct error *err)
{
    *err = run->proving.err;
    end(run, false);
    if (err->kind != ERROR_OUTDATED && err->kind != ERROR_RETRY)
        return false;
    error_context(err, "complete_through stands still, because an insert-only table could not be read");
    log_failure(run->sender->proof_pace.failures > QUIET_FAILURES ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, err);
    return true;
}

bool proving_tend(struct sender_run *run, struct error *err)
{
    struct proving *proving = &run->proving;
    bool is_needed = !topic_state_is_proven(&run->state);
    run->sender->status.allowance_ms =
        is_needed ? pacing_proof_allowance_ms(&run->sender->proof_pace, worked_ms(proving)) : 0;
    if (is_needed && proving->stage == PROVING_IDLE)
        begin_if_due(run);
    if (proving->stage == PROVING_OPENING && clock_steady_ms() < proving->halts_until_ms) {
        if (run->unsaved_ms != 0 && !sender_commit(run, err))
            return false;
        while (!proving->has_ended && clock_steady_ms() < proving->halts_until_ms &&
               stop_sleep(run->stop, POLL_MS))
            continue;
    }
    if (!proving->has_ended)
        return true;
    join_thread(proving);
    if (!proving->ok)
        return fail(run, err);
    if (proving->stage == PROVING_SCANNING)
        return finish(run, err);
    proving->stage = PROVING_ARRIVING;
    run->snapshot = proving->snapshot;
    proving->snapshot = (struct snapshot){0};
    if (run->snapshot.epoch != run->state.marker.epoch ||
        run->state.marker.commit.end_lsn > run->snapshot.lsn)
        proving_arrive(run, false);
    return true;
}
