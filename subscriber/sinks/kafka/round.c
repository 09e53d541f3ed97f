/* A sender's round: it lists the snapshot's tables, and mends or sends those that are new or in doubt. */
#include "core/base/clock.h"
#include "subscriber/engine/pacing.h"
#include "subscriber/engine/pages.h"
#include "subscriber/sinks/kafka/transfer.h"

#define EACH_SOURCE(run, table)                                                                              \
    for (const struct table_definition *table = (run)->snapshot.schema->tables;                              \
         table < (run)->snapshot.schema->tables + (run)->snapshot.schema->table_count; table++)

static void list_tables(struct sender_run *run)
{
    struct topic_state *state = &run->state;
    const struct schema *schema = run->snapshot.schema;
    EACH_TOPIC_TABLE (state, table)
        if (schema_table(schema, table->label) == NULL)
            topic_state_let_go(table);
    for (size_t i = 0; i < schema->table_count; i++) {
        struct topic_table *table =
            topic_state_table(state, schema->tables[i].schema, schema->tables[i].name);
        /* Readers may have its first events, so they must get the rest, also if its rows wait for another
         * snapshot. */
        table->is_late |= run->encoding->is_events && state->has_had_snapshot && !table->is_listed;
        table->is_dirty |= !table->is_listed;
        table->is_listed = true;
        if (!table->is_sent)
            recent_take_gap(&table->recent);
        recent_list(&table->recent, &schema->tables[i], run->snapshot.last_oid);
        if (run->encoding->is_events)
            topic_state_define(table, &schema->tables[i]);
        /* A table that comes later has rows from before it was published, and no history to leave out. */
        if (!state->has_had_snapshot && state->config->policy.copy == COPY_NOTHING) {
            topic_state_settle(table);
            table->needs = NEEDS_BASELINE;
        }
    }
    state->has_had_snapshot = true;
}

static struct topic_table *record_of(struct sender_run *run, const struct table_definition *table)
{
    return topic_state_table(&run->state, table->schema, table->name);
}

static bool tend_digest(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    const struct topic_table *record = record_of(run, table);
    if (!record->is_sent || (record->needs & NEEDS_BASELINE) != 0 || !digest_is_wanted(table))
        return true;
    if (record->needs == 0)
        return !record->is_trusted || record->digest.is_known || !digest_needs_baseline(table) ||
               transfer_trust(run, table, err);
    /* A format that cannot mend sends the table whole, whatever its digest. */
    return run->encoding->ask->mend == NULL || (!record->is_unproven && !record->digest.is_known) ||
           transfer_check(run, table, err);
}

/* Returns how many are due. */
static size_t announce(struct sender_run *run, bool *has_doubts)
{
    uint64_t bytes = 0;
    size_t count = 0;
    EACH_TOPIC_TABLE (&run->state, table) {
        *has_doubts |= table->stale_reason != NULL;
        count += topic_state_is_due(table);
        bytes += topic_state_is_due(table)
                     ? pages_table_bytes(schema_table(run->snapshot.schema, table->label))
                     : 0;
    }
    if (count > 0) {
        run->sender->status.state = *has_doubts ? TASK_RECONCILING : TASK_COPYING;
        meter_start(&run->sender->status.meters[0], "copying", bytes);
    }
    return count;
}

static bool send_tables(struct sender_run *run, bool *has_doubts, struct error *err)
{
    announce(run, has_doubts);
    EACH_SOURCE(run, table)
    if (topic_state_is_due(record_of(run, table)) && !transfer_mend(run, table, err))
        return false;
    size_t left = announce(run, has_doubts);
    EACH_SOURCE(run, table)
    if (topic_state_is_due(record_of(run, table)) && !transfer_copy(run, table, --left == 0, err))
        return false;
    return true;
}

bool sender_run_round(struct sender_run *run, struct error *err)
{
    struct encoding *encoding = run->encoding;
    int64_t started_ms = clock_steady_ms();
    bool has_doubts = false;
    list_tables(run);
    /* A table that blocks must not hold back the changes before it. */
    bool ok = sender_commit(run, err);
    EACH_SOURCE(run, table)
    ok = ok && tend_digest(run, table, err);
    ok = ok && sender_check_policy(run, err);
    if (ok)
        encoding->ask->begin_snapshot(encoding, &run->snapshot);
    ok = ok && send_tables(run, &has_doubts, err);
    run->state.needs_tables = false;
    ok = ok &&
         encoding->ask->end_snapshot(encoding, topic_state_is_proven(&run->state) ? run->heard_us : 0, err) &&
         sender_commit(run, err);
    run->sender->status.meters[0].activity = NULL;
    if (ok && has_doubts)
        run->sender->next_round_ms = pacing_next_repair_ms(started_ms, clock_steady_ms());
    return ok;
}
