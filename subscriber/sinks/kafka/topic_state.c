#include "subscriber/sinks/kafka/topic_state.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/schema_json.h"
#include "subscriber/policy.h"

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
    *table = (struct topic_table){.label = memory_string(label.text),
                                  .schema = memory_string(schema),
                                  .name = memory_string(name),
                                  .notes = json_object()};
    HASH_ADD_KEYPTR(hh, state->tables, table->label, strlen(table->label), table);
    return table;
}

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
    state->marker = (struct marker){
        .source_id = (uint64_t)number_field(record, "source_id"),
        .epoch = (uint64_t)number_field(record, "epoch"),
        .timeline = (uint32_t)number_field(record, "timeline"),
        .commit = {(uint64_t)number_field(record, "commit_lsn"), (uint64_t)number_field(record, "end_lsn"),
                   (uint32_t)number_field(record, "xid"), number_field(record, "commit_time_us")}};
    state->complete_through_us = number_field(record, "complete_through_us");
    state->needs_tables = flag_field(record, "needs_tables");
    state->has_had_snapshot = flag_field(record, "has_had_cut");
    state->skipped = number_field(record, "skipped");
    json_t *notes = json_object_get(record, "notes");
    state->notes = json_is_object(notes) ? json_incref(notes) : json_object();
}

static struct topic_table *table_of(struct topic_state *state, const json_t *record)
{
    return topic_state_table(state, text_field(record, "schema"), text_field(record, "name"));
}

static void read_table(struct topic_state *state, const json_t *record)
{
    struct topic_table *table = table_of(state, record);
    /* The first release did not note what to keep of a table's recent inserts. */
    state->needs_tables |= json_object_get(record, "needs") == NULL;
    table->is_listed = true;
    table->is_sent = flag_field(record, "is_sent");
    table->is_late = flag_field(record, "is_late");
    table->is_agreed = flag_field(record, "is_agreed");
    table->rows = number_field(record, "rows");
    json_decref(table->definition);
    table->definition = json_incref(json_object_get(record, "definition"));
    if (text_field(record, "doubt")[0] != '\0' && table->stale_reason == NULL)
        table->stale_reason = memory_string(text_field(record, "doubt"));
    table->needs = (unsigned)number_field(record, "needs");
    if (table->stale_reason != NULL && table->needs == 0) /* the first release told no doubt from another */
        table->needs = NEEDS_MENDING;
    table->is_trusted = flag_field(record, "is_trusted") || json_object_get(record, "needs") == NULL;
    table->keeps_rows = flag_field(record, "keeps_rows");
    table->has_all_inserts = flag_field(record, "has_all_inserts");
    table->is_unproven = flag_field(record, "is_unproven");
    json_decref(table->former_names);
    table->former_names = json_incref(json_object_get(record, "former_names"));
    json_object_update(table->notes, json_object_get(record, "notes"));
}

static void read_digest(struct topic_state *state, const json_t *record)
{
    table_of(state, record)->digest =
        (struct digest){true, (uint64_t)number_field(record, "rows"), (uint64_t)number_field(record, "sum")};
}

bool topic_state_load(struct topic_state *state, const struct stop *stop, struct error *err)
{
    struct kafka_settings settings = policy_kafka(state->config);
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
    json_decref(records);
    return ok;
}

static json_t *write_marker(const struct topic_state *state)
{
    const struct subscription_config *config = state->config;
    const struct marker *marker = &state->marker;
    return json_pack("{ss ss sI sI sI sI sI sI sI sI sI sb sb sI sO}", "subscription", config->name, "format",
                     format_name(config), "partitions", (json_int_t)GREATER(config->partitions, 1),
                     "source_id", (json_int_t)marker->source_id, "epoch", (json_int_t)marker->epoch,
                     "timeline", (json_int_t)marker->timeline, "commit_lsn", (json_int_t)marker->commit.lsn,
                     "end_lsn", (json_int_t)marker->commit.end_lsn, "xid", (json_int_t)marker->commit.xid,
                     "commit_time_us", (json_int_t)marker->commit.time_us, "complete_through_us",
                     (json_int_t)state->complete_through_us, "needs_tables", state->needs_tables,
                     "has_had_cut", state->has_had_snapshot, "skipped", (json_int_t)state->skipped, "notes",
                     state->notes);
}

static json_t *true_or_absent(bool flag)
{
    return flag ? json_true() : NULL;
}

static json_t *write_table(const struct topic_table *table)
{
    return json_pack("{sb so* so si sb sI sO* sO* sO so* so* so* so*}", "is_sent", table->is_sent, "is_late",
                     true_or_absent(table->is_late), "doubt",
                     table->stale_reason != NULL ? text_to_json(table->stale_reason) : json_null(), "needs",
                     (int)table->needs, "is_agreed", table->is_agreed, "rows", (json_int_t)table->rows,
                     "definition", table->definition, "former_names", table->former_names, "notes",
                     table->notes, "keeps_rows", true_or_absent(table->keeps_rows), "has_all_inserts",
                     true_or_absent(table->has_all_inserts), "is_trusted", true_or_absent(table->is_trusted),
                     "is_unproven", true_or_absent(table->is_unproven || table->is_unproven_after_snapshot));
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
    text_format(key, sizeof key, "%s%s", prefix, table->label);
    json_object_set_new(record, "schema", text_to_json(table->schema));
    json_object_set_new(record, "name", text_to_json(table->name));
    return state_topic_write(producer, state_topic, key, record, err);
}

bool topic_state_save(struct topic_state *state, struct producer *producer, const struct outlet *state_topic,
                      struct error *err)
{
    EACH_TOPIC_TABLE(state, table)
    {
        if ((table->is_dirty && !save_record(producer, state_topic, TABLE_PREFIX, table,
                                             table->is_listed ? write_table(table) : NULL, err)) ||
            (table->is_digest_dirty &&
             !save_record(producer, state_topic, DIGEST_PREFIX, table, write_digest(&table->digest), err)) ||
            (table->recent.is_dirty &&
             !save_record(producer, state_topic, RECENT_PREFIX, table, recent_to_json(&table->recent), err)))
            return false;
        table->is_dirty = table->is_digest_dirty = table->recent.is_dirty = false;
    }
    return state_topic_write(producer, state_topic, STATE_TOPIC_MARKER, write_marker(state), err);
}

void topic_state_free(struct topic_state *state)
{
    struct topic_table *table = state->tables;
    HASH_CLEAR(hh, state->tables);
    for (struct topic_table *next; table != NULL; table = next) {
        next = table->hh.next;
        free(table->label);
        free(table->schema);
        free(table->name);
        free(table->stale_reason);
        json_decref(table->definition);
        json_decref(table->former_names);
        json_decref(table->notes);
        recent_free(&table->recent);
        free(table);
    }
    json_decref(state->notes);
    *state = (struct topic_state){.config = state->config};
}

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

void topic_state_define(struct topic_table *table, const struct table_definition *definition)
{
    struct table_definition lasting = *definition;
    lasting.leaf_count = lasting.retired_count = 0;
    json_t *now = schema_table_to_json(&lasting);
    if (!json_equal(now, table->definition)) {
        note_renames(table, definition);
        table->is_dirty = true;
    }
    json_decref(table->definition);
    table->definition = now;
}

void topic_state_settle(struct topic_table *table)
{
    free(table->stale_reason);
    table->stale_reason = NULL;
    table->needs = 0;
    table->is_late = table->has_all_inserts = false;
    table->is_sent = table->is_dirty = true;
}

void topic_state_set_digest(struct topic_table *table, struct digest digest)
{
    table->is_digest_dirty |= table->digest.is_known || digest.is_known;
    table->is_dirty |= table->is_trusted;
    table->digest = digest;
    table->is_trusted = false;
}

void topic_state_prove(struct topic_table *table)
{
    table->is_dirty |= table->is_unproven;
    table->is_unproven = false;
    if (table->is_unproven_after_snapshot)
        return;
    table->is_written = false;
    recent_take_proof(&table->recent);
}

void topic_state_leave_snapshot(struct topic_state *state)
{
    EACH_TOPIC_TABLE(state, table)
    {
        table->is_unproven |= table->is_unproven_after_snapshot;
        table->is_unproven_after_snapshot = table->is_unchanged = false;
    }
}

void topic_state_let_go(struct topic_table *table)
{
    free(table->stale_reason);
    table->stale_reason = NULL;
    table->needs = 0;
    table->is_dirty |= table->is_listed;
    table->is_listed = table->is_sent = table->is_late = table->is_unproven = false;
    json_object_clear(table->notes);
    bool had_recent = table->recent.column != NULL;
    recent_free(&table->recent);
    table->recent.is_dirty = had_recent;
    topic_state_set_digest(table, (struct digest){0});
}

static bool may_come_whole(const struct topic_state *state, const struct topic_table *table, unsigned needs)
{
    bool has_key = json_array_size(json_object_get(table->definition, "identity")) > 0;
    return state->config->format == FORMAT_RUNNEL ||
           (needs & (has_key ? NEEDS_ROWS | NEEDS_COPY : NEEDS_COPY)) != 0;
}

void topic_state_mark_stale(const struct topic_state *state, struct topic_table *table, const char *reason,
                            unsigned needs, bool is_agreed)
{
    if (!table->is_sent)
        return;
    table->needs |= needs;
    table->has_all_inserts = false;
    table->is_dirty = true;
    if (table->stale_reason != NULL && (is_agreed || !table->is_agreed))
        return;
    log_write(is_agreed ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s will be %s: %s", table->label,
              may_come_whole(state, table, needs) ? "sent again" : "compared with its topic", reason);
    free(table->stale_reason);
    table->stale_reason = memory_string(reason);
    table->is_agreed = is_agreed;
}

void topic_state_mark_digest_stale(const struct topic_state *state, struct topic_table *table, bool differs)
{
    bool is_only_cause = differs && table->is_sent && table->needs == 0;
    topic_state_mark_stale(state, table,
                           differs ? "it was updated or deleted from, which sent no event"
                                   : "it may have changed without an event",
                           differs ? NEEDS_MENDING : NEEDS_ROWS | NEEDS_DELETES, !differs);
    table->has_all_inserts = is_only_cause;
    topic_state_set_digest(table, (struct digest){0});
}

bool topic_state_is_due(const struct topic_table *table)
{
    return table->is_listed && (!table->is_sent || table->needs != 0);
}

bool topic_state_is_proven(const struct topic_state *state)
{
    EACH_TOPIC_TABLE(state, table)
    if (table->is_listed && table->is_unproven)
        return false;
    return true;
}

bool topic_state_is_settled(const struct topic_state *state)
{
    EACH_TOPIC_TABLE(state, table)
    if (topic_state_is_due(table))
        return false;
    return !state->needs_tables;
}
