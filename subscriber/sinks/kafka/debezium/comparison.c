#include "subscriber/sinks/kafka/debezium/comparison.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/kafka/copied_rows.h"
#include "subscriber/sinks/kafka/debezium/left_out.h"
#include "subscriber/sinks/kafka/debezium/past_topic.h"

/* Of the encoding: rows that leave with their partition get deletes. The first release sent none. */
#define NOTE_FOLLOWS "follows_partitions"
/* Of a table: what its topic's offsets were when that last showed every row. */
#define NOTE_EXPIRED "expired"
#define NOTE_LEAST_END "least_end"
#define NEVER_WHOLE (-1)

struct comparison {
    const struct encoding_context *context;
    struct questions *questions;
    struct mending *mending;
    struct past_topic topic;
    struct topic_offsets offsets;
    struct difference difference;
    struct left_out left_out;
    bool sends_deletes, sends_creates, leaves_out;

    struct arena arena;
    struct value *values;
    struct buffer texts, json;
    uint64_t row_number;
    const struct entry *unsent; /* the next */
};

/* Notes */

void comparison_note_start(json_t *notes)
{
    json_object_set_new(notes, NOTE_FOLLOWS, json_true());
}

static void note_whole(json_t *notes, int64_t expired, int64_t least_end)
{
    json_object_set_new(notes, NOTE_EXPIRED, json_integer(expired));
    json_object_set_new(notes, NOTE_LEAST_END, json_integer(least_end));
}

bool comparison_note_copy(const struct encoding_context *context, const struct blueprint *blueprint,
                          json_t *notes, struct error *err)
{
    struct topic_offsets offsets;
    if (!producer_measure(context->producer, blueprint->topic, &offsets, err))
        return false;
    note_whole(notes, offsets.expired, 0);
    left_out_forget(notes);
    return true;
}

void comparison_note_copied(json_t *notes, int64_t rows)
{
    note_whole(notes, number_field(notes, NOTE_EXPIRED), rows);
}

static enum blind_spot find_blind_spot(const struct comparison *comparison)
{
    const struct sent_table *table = &comparison->mending->table;
    const struct topic_offsets *offsets = &comparison->offsets;
    int64_t expired = number_field(table->notes, NOTE_EXPIRED);
    bool is_unnoted = table->is_again && json_object_get(table->notes, NOTE_EXPIRED) == NULL;
    if (expired == NEVER_WHOLE || (is_unnoted && comparison->context->config->policy.copy == COPY_NOTHING))
        return BLIND_NEVER_COPIED;
    /* A topic that ends before its copy did has been made anew. */
    if (offsets->expired != expired || offsets->end < number_field(table->notes, NOTE_LEAST_END))
        return BLIND_EXPIRED;
    return comparison->topic.is_by_row && offsets->is_compacted && offsets->end > 0 ? BLIND_COMPACTED
                                                                                    : BLIND_NOWHERE;
}

/* The source's rows */

/* Leaves its values in the comparison. */
static bool hash_next_row(struct comparison *comparison, struct reader *rows, uint64_t *hash,
                          struct error *err)
{
    const struct past_topic *topic = &comparison->topic;
    if (!copied_rows_split(copied_rows_next(rows), topic->blueprint->shape, comparison->values,
                           &comparison->texts, err))
        return false;
    events_write(&comparison->json, topic->events, topic->blueprint, comparison->values, !topic->is_by_row);
    struct bytes json = buffer_bytes(&comparison->json);
    *hash = topic->is_by_row ? row_match_hash(topic->match, json) : past_topic_hash_key(json);
    return true;
}

static bool add_rows(void *context, struct bytes rows, struct error *err)
{
    struct comparison *comparison = context;
    uint64_t hash;
    for (struct reader in = reader_of(rows); in.left > 0;)
        if (!hash_next_row(comparison, &in, &hash, err) ||
            !(comparison->topic.is_by_row ? difference_add_source_row
                                          : difference_add_source_key)(&comparison->difference, hash, err))
            return false;
    return true;
}

static bool out_of_order(const struct comparison *comparison, struct error *err)
{
    error_set(err, ERROR_OUTDATED, "the rows of %s came in another order the second time",
              comparison->topic.blueprint->label);
    return false;
}

static bool create_unsent(void *context, struct bytes rows, struct error *err)
{
    struct comparison *comparison = context;
    struct mending *mending = comparison->mending;
    struct event event = {comparison->topic.blueprint, mending->table.snapshot->schema->source.database, 'c',
                          .after = comparison->values, .lsn = mending->table.snapshot->lsn};
    uint64_t hash;
    for (struct reader in = reader_of(rows); in.left > 0 && comparison->unsent != NULL;) {
        if (comparison->row_number++ != comparison->unsent->place)
            copied_rows_next(&in);
        else if (!hash_next_row(comparison, &in, &hash, err) ||
                 !(hash == comparison->unsent->amount || out_of_order(comparison, err)) ||
                 !events_send(comparison->topic.events, &event, err) ||
                 !sorter_next(&comparison->difference.unsent, &comparison->unsent, err))
            return false;
    }
    return mending->commit_if_long(mending, err);
}

static bool send_creates(struct comparison *comparison, struct error *err)
{
    struct mending *mending = comparison->mending;
    return sorter_next(&comparison->difference.unsent, &comparison->unsent, err) &&
           (comparison->unsent == NULL ||
            (mending->read_rows(mending, (struct receiver){create_unsent, comparison}, err) &&
             (comparison->unsent == NULL || out_of_order(comparison, err))));
}

/* Deciding */

static bool infers_deletes(const struct subscription_config *config, const struct debezium_settings *settings,
                           const struct table_definition *table)
{
    return config->own != OWN_NEVER && publishes_removals(table) &&
           (settings->skipped_operations & OPERATION_DELETE) == 0;
}

void comparison_describe_departures(const struct subscription_config *config,
                                    const struct debezium_settings *settings,
                                    const struct table_definition *table, struct error *note)
{
    bool are_deleted = infers_deletes(config, settings, table);
    error_set(note, ERROR_BLOCKING, "rows that leave %s with a dropped or detached partition %s",
              table->label, are_deleted ? "get a delete each" : "get no event, so consumers keep them");
    error_table(note, table->label);
    if (are_deleted)
        error_hint(note, "To let consumers keep them, set \"own: false\".");
}

/* What it is to do, unless it meets a blind spot. */
static void plan(struct comparison *comparison)
{
    struct mending *mending = comparison->mending;
    const struct table_definition *table = mending->table.table;
    bool is_by_row = comparison->topic.is_by_row;
    if (is_by_row && mending->is_unchanged)
        mending->needs &= NEEDS_COPY;
    comparison->sends_deletes =
        (mending->needs & NEEDS_DELETES) != 0 && !mending->keeps_rows &&
        infers_deletes(comparison->context->config, comparison->topic.events->post->settings, table);
    comparison->sends_creates = is_by_row && (mending->needs & (NEEDS_ROWS | NEEDS_COPY)) == NEEDS_ROWS;
    comparison->leaves_out = is_by_row && mending->needs == NEEDS_BASELINE && digest_needs_baseline(table);
    if ((mending->needs & NEEDS_BASELINE) != 0)
        json_object_set_new(mending->table.notes, NOTE_EXPIRED, json_integer(NEVER_WHOLE));
}

static bool meet_blind_spot(struct comparison *comparison, enum blind_spot spot, struct error *err)
{
    bool sends_whole = false;
    if (spot == BLIND_NOWHERE || comparison->leaves_out)
        return true;
    if (!comparison->sends_creates)
        return !comparison->sends_deletes ||
               questions_may_miss_deletes(comparison->questions, comparison->mending, spot, err);
    if (!questions_choose_for_rows(comparison->questions, comparison->mending, spot, &sends_whole, err))
        return false;
    comparison->sends_creates = false;
    comparison->leaves_out = !sends_whole;
    comparison->mending->needs |= sends_whole ? NEEDS_COPY : 0;
    return true;
}

static bool may_send_deletes(struct comparison *comparison, struct error *err)
{
    const struct mending *mending = comparison->mending;
    json_t *notes = comparison->context->notes;
    if (comparison->difference.gone_count > 0 && mending->table.table->retired_count > 0 &&
        !flag_field(notes, NOTE_FOLLOWS)) {
        if (!questions_may_delete_kept(comparison->questions, mending, err))
            return false;
        comparison_note_start(notes);
    }
    return (mending->needs & NEEDS_GUARD) == 0 ||
           questions_may_delete(comparison->questions, mending, &comparison->difference, err);
}

/* The work */

static bool has_work(const struct comparison *comparison)
{
    return comparison->sends_deletes || comparison->sends_creates || comparison->leaves_out;
}

/* What is known to be missing is asked about before the topic is read, which may take long. */
static bool read_topic(struct comparison *comparison, struct error *err)
{
    struct past_topic *topic = &comparison->topic;
    bool has_left_out = true;
    bool lacks_old_rows = false;
    if (!meet_blind_spot(comparison, find_blind_spot(comparison), err) ||
        !left_out_load(&comparison->left_out, &comparison->difference, &has_left_out, err) ||
        (!has_left_out && comparison->sends_creates &&
         !meet_blind_spot(comparison, BLIND_LEFT_OUT_LOST, err)))
        return false;
    if (comparison->offsets.end == 0 || !has_work(comparison))
        return true;
    struct topic_offsets after;
    topic->partitions = comparison->offsets.partitions;
    if (!past_topic_read(topic, &lacks_old_rows, err) ||
        !producer_measure(comparison->context->producer, topic->blueprint->topic, &after, err))
        return false;
    return meet_blind_spot(comparison,
                           after.expired != comparison->offsets.expired ? BLIND_EXPIRED
                           : lacks_old_rows                             ? BLIND_OLD_ROWS
                                                                        : BLIND_NOWHERE,
                           err);
}

static bool send_difference(struct comparison *comparison, struct error *err)
{
    const struct difference *difference = &comparison->difference;
    if ((comparison->sends_deletes &&
         !(may_send_deletes(comparison, err) && past_topic_delete_gone(&comparison->topic, err))) ||
        (comparison->sends_creates && !send_creates(comparison, err)))
        return false;
    crash_point("kafka_difference_sent");
    log_info("compared %s with its topic: %llu deleted, %llu created", comparison->topic.blueprint->label,
             (unsigned long long)(comparison->sends_deletes ? difference->gone_count : 0),
             (unsigned long long)(comparison->sends_creates ? difference->unsent_count : 0));
    if (!comparison->sends_creates && !comparison->leaves_out)
        return true;
    note_whole(comparison->mending->table.notes, comparison->offsets.expired, 0);
    comparison->mending->needs &= NEEDS_COPY;
    return left_out_save(&comparison->left_out, &comparison->difference, comparison->leaves_out, err);
}

static bool compare(struct comparison *comparison, struct error *err)
{
    struct mending *mending = comparison->mending;
    /* Its own last events must be there to read, and no transaction may run out meanwhile. */
    if ((producer_transaction_ms(comparison->context->producer) > 0 && !mending->commit(mending, err)) ||
        !producer_measure(comparison->context->producer, comparison->topic.blueprint->topic,
                          &comparison->offsets, err))
        return false;
    if (!read_topic(comparison, err))
        return false;
    bool has_events = comparison->difference.event_count > 0;
    comparison->sends_deletes &= has_events;
    comparison->sends_creates &= has_events || mending->table.is_again; /* or else it is a plain first copy */
    if (!has_work(comparison))
        return true;
    return mending->read_rows(mending, (struct receiver){add_rows, comparison}, err) &&
           difference_find(&comparison->difference, err) && send_difference(comparison, err) &&
           mending->commit_result(mending, err) && left_out_tidy(&comparison->left_out, err);
}

static bool has_unique_key(const struct table_definition *table, const struct blueprint *blueprint)
{
    return blueprint->key_count > 0 &&
           (table->primary_key.count > 0 || table->identity.count > 0 || table->first_unique.count > 0);
}

bool comparison_mend(struct events *events, struct questions *questions, struct blueprint *blueprint,
                     struct mending *mending, struct error *err)
{
    const struct table_definition *table = mending->table.table;
    const struct encoding_context *context = events->post->context;
    struct comparison comparison = {.context = context, .questions = questions, .mending = mending};
    struct row_match *match =
        row_match_new(&comparison.arena, events->post->settings, blueprint, table, mending->former_names);
    comparison.topic = (struct past_topic){events,
                                           blueprint,
                                           match,
                                           !has_unique_key(table, blueprint),
                                           .difference = &comparison.difference,
                                           .mending = mending};
    comparison.left_out =
        (struct left_out){context->folder, table->label, mending->table.notes, row_match_signature(match)};
    comparison.values = arena_take(&comparison.arena, blueprint->shape->column_count * sizeof(struct value));
    difference_open(&comparison.difference, context->folder);
    plan(&comparison);
    bool ok = !has_work(&comparison) || compare(&comparison, err);
    difference_free(&comparison.difference);
    json_decref(comparison.left_out.signature);
    buffer_free(&comparison.texts);
    buffer_free(&comparison.json);
    arena_free(&comparison.arena);
    return ok;
}
