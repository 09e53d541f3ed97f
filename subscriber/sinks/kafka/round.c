/* A sender's round: it lists the cut's tables, and mends or sends those that are new or in doubt. */
#include "core/base/clock.h"
#include "subscriber/cut/pacing.h"
#include "subscriber/cut/pages.h"
#include "subscriber/sinks/kafka/transfer.h"

#define EACH_TABLE(run, table)                                                                               \
    for (const struct table_definition *table = (run)->cut.schema->tables;                                   \
         table < (run)->cut.schema->tables + (run)->cut.schema->table_count; table++)

static void list_tables(struct sender_run *run)
{
    struct manifest *manifest = &run->manifest;
    const struct schema *schema = run->cut.schema;
    MANIFEST_EACH(manifest, table)
    if (schema_table(schema, table->label) == NULL)
        manifest_let_go(table);
    for (size_t i = 0; i < schema->table_count; i++) {
        struct manifest_table *table =
            manifest_table(manifest, schema->tables[i].schema, schema->tables[i].name);
        /* Readers may have its first events, so they must get the rest, also if its rows wait for another
         * cut. */
        table->is_late |= run->encoding->is_events && manifest->has_had_cut && !table->is_listed;
        table->is_dirty |= !table->is_listed;
        table->is_listed = true;
        if (!table->is_sent)
            recent_take_gap(&table->recent);
        recent_list(&table->recent, &schema->tables[i], run->cut.last_oid);
        if (run->encoding->is_events)
            manifest_define(table, &schema->tables[i]);
        /* A table that comes later has rows from before it was published, and no history to leave out. */
        if (!manifest->has_had_cut && manifest->config->policy.copy == COPY_NOTHING) {
            manifest_settle(table);
            table->needs = NEEDS_BASELINE;
        }
    }
    manifest->has_had_cut = true;
}

static struct manifest_table *record_of(struct sender_run *run, const struct table_definition *table)
{
    return manifest_table(&run->manifest, table->schema, table->name);
}

static bool tend_digest(struct sender_run *run, const struct table_definition *table, struct error *err)
{
    const struct manifest_table *record = record_of(run, table);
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
    MANIFEST_EACH(&run->manifest, table)
    {
        *has_doubts |= table->doubt != NULL;
        count += manifest_is_due(table);
        bytes += manifest_is_due(table) ? pages_table_bytes(schema_table(run->cut.schema, table->label)) : 0;
    }
    if (count > 0) {
        run->sender->status.state = *has_doubts ? "reconciling" : "copying";
        meter_start(&run->sender->status.work, "copying", bytes);
    }
    return count;
}

static bool send_tables(struct sender_run *run, bool *has_doubts, struct error *err)
{
    announce(run, has_doubts);
    EACH_TABLE(run, table)
    if (manifest_is_due(record_of(run, table)) && !transfer_mend(run, table, err))
        return false;
    size_t left = announce(run, has_doubts);
    EACH_TABLE(run, table)
    if (manifest_is_due(record_of(run, table)) && !transfer_copy(run, table, --left == 0, err))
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
    EACH_TABLE(run, table)
    ok = ok && tend_digest(run, table, err);
    ok = ok && sender_check_policy(run, err);
    if (ok)
        encoding->ask->begin_cut(encoding, &run->cut);
    ok = ok && send_tables(run, &has_doubts, err);
    run->manifest.needs_tables = false;
    ok = ok &&
         encoding->ask->end_cut(encoding, manifest_is_proven(&run->manifest) ? run->heard_us : 0, err) &&
         sender_commit(run, err);
    run->sender->status.work.activity = NULL;
    if (ok && has_doubts)
        run->sender->next_round_ms = pacing_next_round_ms(started_ms);
    return ok;
}
