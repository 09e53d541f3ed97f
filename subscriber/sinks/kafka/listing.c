#include "subscriber/sinks/kafka/listing.h"

static void list_table(struct sender *sender, const struct snapshot *snapshot,
                       const struct table_definition *source)
{
    struct topic_state *state = &sender->state;
    struct topic_table *table = topic_state_table(state, source->schema, source->name);
    /* Readers may have its first events, so they must get the rest, also if its rows wait for another
     * snapshot. */
    table->is_late |= sender->format->is_events && state->has_had_snapshot && !table->is_listed;
    topic_state_list(state, table);
    if (!topic_table_is_sent(table))
        recent_take_gap(&table->recent);
    recent_list(&table->recent, source, snapshot->last_oid);
    if (sender->format->is_events)
        topic_table_define(table, source);
    /* A table that comes later has rows from before it was published, and no history to leave out. */
    if (!state->has_had_snapshot && state->config->policy.copy == COPY_NOTHING)
        table->needs = NEEDS_BASELINE;
    if (!table->is_trusted || table->digest.is_known)
        return;
    if (table->base.state == TABLE_LIVE && digest_needs_baseline(source))
        table->base.wants_backfill = table->base.is_dirty =
            true; /* which sends nothing, for it needs nothing */
    else
        topic_table_set_digest(table, (struct digest){0});
}

/* If so, readers hear of them all when their rows are sent. */
static bool are_all_due(const struct sender *sender, const struct listing *listing)
{
    EACH_LABEL (listing->tables, label) {
        const struct topic_table *table = topic_state_find(&sender->state, label);
        if (table == NULL || table->base.state == TABLE_LIVE ||
            schema_table(listing->snapshot->schema, label)->lacks_rows)
            return false;
    }
    return json_object_size(listing->tables) > 0;
}

bool listing_prepare(struct sink *sink, const struct listing *listing, struct error *err)
{
    struct sender *sender = sender_of(sink);
    struct topic_state *state = &sender->state;
    struct schema *schema = listing->snapshot->schema;
    sender->has_uncommitted = true;
    sender->is_shown = false;
    EACH_LABEL (listing->tables, label) {
        struct topic_table *table = topic_state_find(state, label);
        if (table != NULL && schema_table(schema, label) == NULL)
            topic_state_let_go(state, table);
    }
    for (size_t i = 0; i < schema->table_count; i++)
        list_table(sender, listing->snapshot, &schema->tables[i]);
    state->has_had_snapshot = true;
    state_want_only(&state->base, listing->still_wanted);
    bool is_whole = schema->table_count == HASH_COUNT(state->base.tables);
    return sender->encoding->ask->redefine(sender->encoding, schema, is_whole, err) &&
           (are_all_due(sender, listing) ||
            sender_deliver(sender, listing->snapshot, listing->tables, NULL, err));
}
