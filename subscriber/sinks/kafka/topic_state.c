#include "subscriber/sinks/kafka/topic_state.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/schema_json.h"
#include "subscriber/policy.h"

#include <assert.h>
#include <stdlib.h>

#define TABLE_PREFIX "table "
#define DIGEST_PREFIX "digest "
#define RECENT_PREFIX "recent "

static const char *format_name(const struct subscription_config *config)
{
    return config->format == FORMAT_DEBEZIUM ? "debezium" : "runnel";
}

struct topic_table *topic_state_table(struct topic_state *state, const char *schema, const char *name)
{
    struct label label = name_label(schema, name);
    struct topic_table *table;
    HASH_FIND_STR(state->tables, label.text, table);
    if (table != NULL)
        return table;
    table = memory_new(sizeof *table);
    table->notes = json_object();
    table_status_init(&table->base, schema, name);
    HASH_ADD_KEYPTR(hh, state->tables, table->base.label, strlen(table->base.label), table);
    return table;
}

struct topic_table *topic_state_find(const struct topic_state *state, const char *label)
{
    return (struct topic_table *)state_table(&state->base, label);
}

void topic_state_list(struct topic_state *state, struct topic_table *table)
{
    if (table->is_listed)
        return;
    state_add_table(&state->base, &table->base);
    table->is_listed = table->base.is_dirty = true;
}

/* Storing */

static bool check_owner(const struct subscription_config *config, const json_t *marker, struct error *err)
{
    long long partitions = number_field(marker, "partitions");
    if (!text_equal(text_field(marker, "subscription"), config->name))
        error_set(err, ERROR_BLOCKING, "%s is written by the subscription %s", config->target,
                  text_field(marker, "subscription"));
    else if (!text_equal(text_field(marker, "format"), format_name(config)))
        error_set(err, ERROR_BLOCKING, "%s was begun with \"format: %s\"", config->target,
                  text_field(marker, "format"));
    else if (config->format == FORMAT_RUNNEL && partitions != GREATER(config->partitions, 1))
        error_set(err, ERROR_BLOCKING, "%s was begun with \"partitions: %lld\"", config->target, partitions);
    else
        return true;
    error_hint(err, "Go on as it was, or write to another topic.");
    return false;
}

static void read_marker(struct topic_state *state, const json_t *record)
{
    state->exists = record != NULL;
    state->base.marker = (struct marker){
        .source_id = (uint64_t)number_field(record, "source_id"),
        .epoch = (uint64_t)number_field(record, "epoch"),
        .timeline = (uint32_t)number_field(record, "timeline"),
        .commit = {(uint64_t)number_field(record, "commit_lsn"), (uint64_t)number_field(record, "end_lsn"),
                   (uint32_t)number_field(record, "xid"), number_field(record, "commit_time_us")}};
    state->base.complete_through_us = number_field(record, "complete_through_us");
    state->base.wants_all = flag_field(record, "needs_tables");
    state->has_had_snapshot = flag_field(record, "has_had_cut");
    state->skipped = number_field(record, "skipped");
    json_t *notes = json_object_get(record, "notes");
    state->notes = json_is_object(notes) ? json_incref(notes) : json_object();
}

static struct topic_table *table_of(struct topic_state *state, const json_t *record)
{
    return topic_state_table(state, text_field(record, "schema"), text_field(record, "name"));
}

/* Whatever needs no consent gives way to a reason that does. */
static unsigned traits_for(bool is_agreed)
{
    return is_agreed ? STALE_AGREED | STALE_ROUTINE : 0;
}

static void read_status(struct topic_table *table, const json_t *record)
{
    struct table_status *base = &table->base;
    const char *reason = text_field(record, "doubt");
    bool is_sent = flag_field(record, "is_sent");
    table->needs = is_sent ? (unsigned)number_field(record, "needs") : 0;
    free(base->stale_reason);
    base->stale_reason = is_sent && reason[0] != '\0' ? memory_string(reason) : NULL;
    base->state = base->stale_reason != NULL     ? TABLE_STALE
                  : is_sent && table->needs == 0 ? TABLE_LIVE
                                                 : TABLE_COPYING;
    base->traits = traits_for(base->stale_reason != NULL && flag_field(record, "is_agreed"));
    base->wants_backfill = flag_field(record, "wants_backfill");
    base->is_dirty = false;
    if (base->stale_reason != NULL && table->needs == 0) /* the first release told no reason from another */
        table->needs = NEEDS_MENDING;
}

static void read_table(struct topic_state *state, const json_t *record)
{
    struct topic_table *table = table_of(state, record);
    topic_state_list(state, table);
    read_status(table, record);
    table->is_late = flag_field(record, "is_late");
    table->rows = number_field(record, "rows");
    table->base.source_id = (uint64_t)number_field(record, "source_id");
    table->base.oid = (uint32_t)number_field(record, "oid");
    json_decref(table->definition);
    table->definition = json_incref(json_object_get(record, "definition"));
    table->is_trusted = flag_field(record, "is_trusted") || json_object_get(record, "needs") == NULL;
    table->keeps_rows = flag_field(record, "keeps_rows");
    table->has_all_inserts = flag_field(record, "has_all_inserts");
    if (flag_field(record, "is_unproven"))
        table->base.unproven_lsn = GREATER(state->base.marker.commit.end_lsn, 1);
    json_decref(table->former_names);
    table->former_names = json_incref(json_object_get(record, "former_names"));
    json_decref(table->links);
    table->links = json_incref(json_object_get(record, "links"));
    json_object_update(table->notes, json_object_get(record, "notes"));
}

static void read_digest(struct topic_state *state, const json_t *record)
{
    table_of(state, record)->digest =
        (struct digest){true, (uint64_t)number_field(record, "rows"), (uint64_t)number_field(record, "sum")};
}

bool topic_state_load(struct topic_state *state, const struct stop *stop, struct error *err)
{
    struct kafka_settings settings = sender_kafka(state->config);
    json_t *records = state_topic_read(&settings, stop, err);
    const json_t *marker = json_object_get(records, STATE_TOPIC_MARKER);
    bool ok = records != NULL && (marker == NULL || check_owner(state->config, marker, err));
    const char *key;
    json_t *record;
    read_marker(state, marker);
    json_object_foreach (records, key, record)
        if (text_starts_with(key, TABLE_PREFIX))
            read_table(state, record);
        else if (text_starts_with(key, DIGEST_PREFIX))
            read_digest(state, record);
        else if (text_starts_with(key, RECENT_PREFIX))
            recent_from_json(&table_of(state, record)->recent, record);
    state_positions_from_json(&state->base, json_object_get(marker, "positions"));
    EACH_TOPIC_TABLE (state, table) {
        /* Which of its leaves were meant is stored only with their periods. */
        if (table->base.unproven_lsn != 0 && json_object_size(table->recent.leaves) == 0)
            recent_take_notice(&table->recent, "");
        /* A snapshot gives it its first digest, and says what to keep of its recent inserts. */
        state->base.wants_all |= table->is_trusted && !table->digest.is_known;
        /* And its oid, which the first release did not keep. */
        state->base.wants_all |=
            state->config->format == FORMAT_RUNNEL && table->is_listed && table->base.source_id == 0;
    }
    json_decref(records);
    return ok;
}

static json_t *write_marker(const struct topic_state *state)
{
    const struct subscription_config *config = state->config;
    const struct marker *marker = &state->base.marker;
    return json_pack("{ss ss sI sI sI sI sI sI sI sI sI sb sb sI sO so*}", "subscription", config->name,
                     "format", format_name(config), "partitions", (json_int_t)GREATER(config->partitions, 1),
                     "source_id", (json_int_t)marker->source_id, "epoch", (json_int_t)marker->epoch,
                     "timeline", (json_int_t)marker->timeline, "commit_lsn", (json_int_t)marker->commit.lsn,
                     "end_lsn", (json_int_t)marker->commit.end_lsn, "xid", (json_int_t)marker->commit.xid,
                     "commit_time_us", (json_int_t)marker->commit.time_us, "complete_through_us",
                     (json_int_t)state->base.complete_through_us, "needs_tables",
                     state_wants_any(&state->base), "has_had_cut", state->has_had_snapshot, "skipped",
                     (json_int_t)state->skipped, "notes", state->notes, "positions",
                     state_positions_to_json(&state->base, NULL));
}

static json_t *true_or_absent(bool flag)
{
    return flag ? json_true() : NULL;
}

static json_t *write_table(const struct topic_table *table)
{
    const struct table_status *base = &table->base;
    return json_pack("{sI sI sb so* so si sb sI sO* sO* sO* sO so* so* so* so* so*}", "source_id",
                     (json_int_t)base->source_id, "oid", (json_int_t)base->oid, "is_sent",
                     topic_table_is_sent(table), "is_late", true_or_absent(table->is_late), "doubt",
                     base->stale_reason != NULL ? text_to_json(base->stale_reason) : json_null(), "needs",
                     (int)table->needs, "is_agreed", (base->traits & STALE_AGREED) != 0, "rows",
                     (json_int_t)table->rows, "definition", table->definition, "former_names",
                     table->former_names, "links", table->links, "notes", table->notes, "keeps_rows",
                     true_or_absent(table->keeps_rows), "has_all_inserts",
                     true_or_absent(table->has_all_inserts), "is_trusted", true_or_absent(table->is_trusted),
                     "is_unproven", true_or_absent(base->unproven_lsn != 0), "wants_backfill",
                     true_or_absent(base->wants_backfill));
}

/* A record of its own, because it changes with every commit that has rows of the table. */
static json_t *write_digest(const struct digest *digest)
{
    return digest->is_known
               ? json_pack("{sI sI}", "rows", (json_int_t)digest->rows, "sum", (json_int_t)digest->sum)
               : NULL;
}

static bool save_record(struct producer *producer, const struct outlet *state_topic, const char *prefix,
                        const struct topic_table *table, json_t *record, struct error *err)
{
    char key[sizeof DIGEST_PREFIX + sizeof(struct label)];
    text_format(key, sizeof key, "%s%s", prefix, table->base.label);
    json_object_set_new(record, "schema", text_to_json(table->base.schema));
    json_object_set_new(record, "name", text_to_json(table->base.name));
    return state_topic_write(producer, state_topic, key, record, err);
}

bool topic_state_save_tables(struct topic_state *state, struct producer *producer,
                             const struct outlet *state_topic, struct error *err)
{
    EACH_TOPIC_TABLE (state, table) {
        if ((table->base.is_dirty && !save_record(producer, state_topic, TABLE_PREFIX, table,
                                                  table->is_listed ? write_table(table) : NULL, err)) ||
            (table->is_digest_dirty &&
             !save_record(producer, state_topic, DIGEST_PREFIX, table, write_digest(&table->digest), err)) ||
            (table->recent.is_dirty &&
             !save_record(producer, state_topic, RECENT_PREFIX, table, recent_to_json(&table->recent), err)))
            return false;
        table->base.is_dirty = table->is_digest_dirty = table->recent.is_dirty = false;
    }
    return true;
}

bool topic_state_save_marker(const struct topic_state *state, struct producer *producer,
                             const struct outlet *state_topic, struct error *err)
{
    return state_topic_write(producer, state_topic, STATE_TOPIC_MARKER, write_marker(state), err);
}

void topic_state_free(struct topic_state *state)
{
    struct topic_table *table = state->tables;
    HASH_CLEAR(hh, state->base.tables);
    HASH_CLEAR(hh, state->tables);
    for (struct topic_table *next; table != NULL; table = next) {
        next = table->hh.next;
        table_status_free(&table->base);
        json_decref(table->definition);
        json_decref(table->former_names);
        json_decref(table->links);
        json_decref(table->notes);
        recent_free(&table->recent);
        free(table);
    }
    json_decref(state->notes);
    state_reset(&state->base);
    *state = (struct topic_state){state->base, .config = state->config};
}

/* Tables */

static void note_renames(struct topic_table *table, const struct table_definition *now)
{
    size_t index;
    json_t *then;
    if (number_field(table->definition, "oid") != now->oid) {
        json_object_clear(table->former_names);
        return;
    }
    json_array_foreach (json_object_get(table->definition, "columns"), index, then) {
        const char *name = text_field(then, "name");
        for (const struct column_definition *column = now->columns; column < now->columns + now->column_count;
             column++) {
            if (column->number != number_field(then, "number") || text_equal(column->name, name))
                continue;
            if (table->former_names == NULL)
                table->former_names = json_object();
            json_object_set_new(table->former_names, name, json_integer(column->number));
        }
    }
}

void topic_table_define(struct topic_table *table, const struct table_definition *definition)
{
    struct table_definition lasting = *definition;
    lasting.leaf_count = lasting.retired_count = 0;
    json_t *now = schema_table_to_json(&lasting);
    if (!json_equal(now, table->definition)) {
        note_renames(table, definition);
        table->base.is_dirty = true;
    }
    json_decref(table->definition);
    table->definition = now;
}

static void copy_record(struct topic_table *table, const struct topic_table *from)
{
    struct table_status *base = &table->base;
    free(base->stale_reason);
    base->stale_reason = from->base.stale_reason != NULL ? memory_string(from->base.stale_reason) : NULL;
    base->state = from->base.state;
    base->traits = from->base.traits;
    base->wants_backfill = from->base.wants_backfill;
    if (base->unproven_lsn != 0 && from->base.unproven_lsn == 0)
        recent_take_proof(&table->recent);
    base->unproven_lsn = from->base.unproven_lsn;
    base->is_dirty = table->is_digest_dirty = false;
    table->is_late = from->is_late;
    table->needs = from->needs;
    table->has_all_inserts = from->has_all_inserts;
    table->rows = from->rows;
    table->keeps_rows = from->keeps_rows;
    table->digest = from->digest;
    table->is_trusted = from->is_trusted;
    json_decref(table->definition);
    json_decref(table->former_names);
    json_decref(table->notes);
    table->definition = json_incref(from->definition); /* which is replaced, and never changed */
    table->former_names = json_deep_copy(from->former_names);
    table->notes = json_deep_copy(from->notes);
}

struct topic_table *topic_state_copy_table(struct topic_state *state, const struct topic_table *from)
{
    struct topic_table *table = topic_state_table(state, from->base.schema, from->base.name);
    topic_state_list(state, table);
    copy_record(table, from);
    return table;
}

struct topic_table *topic_state_move_table(struct topic_state *from, struct topic_table *table,
                                           struct topic_state *to, const char *schema, const char *name)
{
    struct topic_table *moved = topic_state_table(to, schema, name);
    topic_state_let_go(to, moved);
    topic_state_list(to, moved);
    copy_record(moved, table);
    moved->base.complete_us = table->base.complete_us;
    moved->base.is_written = table->base.is_written;
    moved->recent = table->recent;
    moved->base.is_dirty = moved->is_digest_dirty = moved->recent.is_dirty = true;
    table->recent = (struct recent){0};
    topic_state_let_go(from, table);
    table->recent.is_dirty = true;
    return moved;
}

void topic_table_settle(struct topic_table *table)
{
    table_mark_synced(&table->base);
    table->needs = 0;
    table->is_late = table->has_all_inserts = table->base.wants_backfill = false;
}

void topic_table_set_digest(struct topic_table *table, struct digest digest)
{
    table->is_digest_dirty |= table->digest.is_known || digest.is_known;
    table->base.is_dirty |= table->is_trusted;
    table->digest = digest;
    table->is_trusted = false;
}

void topic_table_prove(struct topic_table *table, uint64_t lsn)
{
    if (table->base.unproven_lsn == 0 || table->base.unproven_lsn > lsn)
        return;
    table_mark_proven(&table->base, lsn, 0);
    recent_take_proof(&table->recent);
}

void topic_table_reset(struct topic_table *table)
{
    bool had_recent = table->recent.column != NULL;
    topic_table_settle(table);
    table->base.state = TABLE_COPYING;
    table->base.unproven_lsn = 0;
    table->base.complete_us = 0;
    table->base.oid = 0;
    table_mark_renamed(&table->base, NULL);
    json_object_clear(table->notes);
    recent_free(&table->recent);
    table->recent.is_dirty = had_recent;
    topic_table_set_digest(table, (struct digest){0});
}

void topic_state_let_go(struct topic_state *state, struct topic_table *table)
{
    assert(!table_has_position(&table->base));
    if (table->is_listed)
        state_remove_table(&state->base, &table->base);
    table->is_listed = false;
    topic_table_reset(table);
}

bool topic_table_is_sent(const struct topic_table *table)
{
    return table->base.state != TABLE_COPYING || (table->needs & NEEDS_BASELINE) != 0;
}

void topic_table_mark_stale(struct topic_table *table, const char *reason, unsigned needs, bool is_agreed)
{
    if (!topic_table_is_sent(table))
        return;
    if (table->base.state == TABLE_COPYING)
        table_mark_synced(&table->base);
    table->needs |= needs;
    table->has_all_inserts = false;
    table_mark_stale(&table->base, reason, traits_for(is_agreed));
}

void topic_table_mark_digest_stale(struct topic_table *table, bool differs)
{
    bool is_only_cause = differs && table->base.state == TABLE_LIVE;
    topic_table_mark_stale(table,
                           differs ? "it was updated or deleted from, which sent no event"
                                   : "it may have changed without an event",
                           differs ? NEEDS_MENDING : NEEDS_ROWS | NEEDS_DELETES, !differs);
    table->has_all_inserts = is_only_cause;
    topic_table_set_digest(table, (struct digest){0});
}
