#include "tests/simulation/checks.h"

#include "core/base/clock.h"
#include "core/base/text.h"
#include "subscriber/engine/held.h"
#include "tests/simulation/scripted_feed.h"

/* Whether the source had the table then, and has not dropped it as far as the target has come. */
static bool is_owed(const struct stored *stored, size_t table, size_t transaction)
{
    const struct source_table *then = source_table(transaction, table);
    return then->exists && source_table(target_position(stored, table), table)->drops <= then->drops;
}

static void check_has(const struct stored *stored, size_t table, size_t transaction, const char *claim)
{
    const struct content *has = &stored->tables[table].content;
    const struct content *owed = &source_table(transaction, table)->content;
    REQUIRE(!is_owed(stored, table, transaction) ||
                (has->version >= owed->version && has->silent >= owed->silent),
            "%s says %zu, when %s had %u+%u changes, but it has %u+%u", claim, transaction,
            world_label(table), owed->version, owed->silent, has->version, has->silent);
}

static void check_complete(const struct stored *stored, int64_t time_us, const char *claim)
{
    if (time_us != 0)
        EACH_NUMBER (table)
            check_has(stored, table, source_number_at(time_us), claim);
}

static void check_table(const struct stored *stored, size_t number)
{
    const struct stored_table *table = &stored->tables[number];
    const char *label = world_label(number);
    size_t position = target_position(stored, number);
    const struct source_table *source = source_table(position, number);
    REQUIRE(position <= source_number_of(&stored->marker), "%s is ahead of the stream", label);
    if (!target_takes_changes(table))
        return;
    REQUIRE(source->exists || table->defined_in == position + 1,
            "%s takes changes at %zu, when it does not exist", label, position);
    REQUIRE(table->content.version == source->content.version, "%s has %u changes at %zu, and not %u", label,
            table->content.version, position, source->content.version);
    REQUIRE(memcmp(table->content.rows, source->content.rows, sizeof table->content.rows) == 0,
            "%s has all changes at %zu, but other rows", label, position);
    REQUIRE(table->state != TABLE_LIVE || table->unproven_lsn != 0 ||
                table->content.silent >= source->noticed,
            "%s is live at %zu, but lacks a silent change that had its notice", label, position);
}

void checks_stored(const struct stored *stored)
{
    EACH_NUMBER (table) {
        if (stored->tables[table].is_listed)
            check_table(stored, table);
        else
            REQUIRE(stored->wants_any || !source_table(source_number_of(&stored->marker), table)->exists,
                    "%s is published, but neither listed nor wanted", world_label(table));
    }
    REQUIRE(!world.has_partners || !target_takes_changes(&stored->tables[0]) ||
                !target_takes_changes(&stored->tables[1]) ||
                target_position(stored, 0) == target_position(stored, 1),
            "partners are at different commits");
    check_complete(stored, stored->complete_through_us, "the stored complete_through");
}

void checks_acknowledgement(size_t transaction)
{
    EACH_NUMBER (table)
        REQUIRE(target.durable.marker.epoch != 0 && transaction <= target_position(&target.durable, table),
                "%zu is acknowledged before it is durable for %s", transaction, world_label(table));
}

void checks_status(struct subscriber *engine, bool of_tables)
{
    check_complete(&target.durable, subscriber_complete_through(engine), "complete_through");
    if (!of_tables)
        return;
    struct task_standing standing;
    json_t *status = subscriber_status(engine, false, &standing);
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        int64_t time_us = clock_from_json(json_object_get(table, "complete_through"));
        if (time_us != 0)
            check_has(&target.durable, world_number(text_field(table, "name")), source_number_at(time_us),
                      "the table's complete_through");
    }
    json_decref(status);
}

void checks_report(const json_t *report, size_t asked_after, size_t only_table)
{
    const json_t *tables = json_object_get(report, "tables");
    bool is_reported[TABLES] = {false};
    bool are_equal = true;
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        const char *label = text_field(table, "name");
        REQUIRE((size_t)number_field(table, "snapshot") >= asked_after,
                "%s was verified before that was asked", label);
        is_reported[world_number(label)] = true;
        are_equal &= flag_field(table, "equal");
    }
    REQUIRE(flag_field(report, "equal") == are_equal, "a verification's verdict is not that of its tables");
    EACH_NUMBER (table) {
        if (only_table != TABLES && table != only_table)
            continue;
        REQUIRE(is_reported[table] || !is_owed(&target.durable, table, asked_after),
                "a verification leaves out %s", world_label(table));
        if (are_equal || flag_field(report, "repaired"))
            check_has(&target.durable, table, asked_after, "a verification");
    }
}

const char *checks_others_go_on(const struct subscriber *engine, size_t transaction)
{
    /* No later snapshot of a one-way feed would make up for one that was passed over. */
    if (world.is_one_way && (engine->put_off_for != NULL || engine->gap.kind == ERROR_GAP))
        return NULL;
    EACH_NUMBER (table)
        if (target_takes_changes(&target.durable.tables[table]) &&
            !labels_have(engine->queued, world_label(table)) &&
            !labels_have(engine->ahead, world_label(table)) &&
            target_position(&target.durable, table) < transaction &&
            !labels_have(engine->claimed, world_label(table)) && !held_waits(engine, world_label(table)))
            return "a table waits for another";
    return NULL;
}

const char *checks_converged(const struct subscriber *engine, size_t heartbeat)
{
    if (engine->status.complete_through_us < source_commit(heartbeat).time_us)
        return "complete_through stands still";
    EACH_NUMBER (number) {
        const struct stored_table *table = &target.durable.tables[number];
        if (table->is_listed != source_table(heartbeat, number)->exists)
            return "other tables are listed than are published";
        if (table->is_listed && (table->state != TABLE_LIVE || table->position.epoch != 0 ||
                                 table->unproven_lsn != 0 || table->wants_backfill))
            return "a table does not come to rest in the stream";
    }
    if (scripted_feed_acknowledged() < heartbeat)
        return "the journal is held back";
    if (scripted_feed_count_snapshots() > 0)
        return "a snapshot stays open";
    return engine->status.is_settled && engine->status.state == TASK_STREAMING ? NULL
                                                                               : "the status does not settle";
}
