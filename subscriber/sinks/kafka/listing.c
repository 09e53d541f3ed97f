#include "subscriber/sinks/kafka/listing.h"
#include "core/base/text.h"
#include "subscriber/sinks/kafka/renames.h"

/* Foreign keys */

/* A reader that has the source's foreign keys in force needs both ends of each at the same commit. Readers of
 * several partitions refuse such a target anyway. */
static bool keeps_links(const struct sender *sender)
{
    return !sender->format->is_events && sender->context->config->partitions <= 1;
}

static void note_links(struct topic_table *table, const struct table_definition *source)
{
    json_t *links = json_array();
    for (size_t i = 0; i < source->linked.count; i++)
        json_array_append_new(links, text_to_json(source->linked.items[i]));
    table->base.is_dirty |= !json_equal(links, table->links);
    json_decref(table->links);
    table->links = links;
}

static const char *link_at(const struct topic_table *table, size_t index)
{
    const char *oid = json_string_value(json_array_get(table->links, index));
    return oid != NULL ? oid : "";
}

/* Returns whether it has added any. Only the end that was listed later may know of a link. */
static bool add_neighbours(const struct topic_state *state, const json_t *by_oid, json_t *tables)
{
    size_t count = json_object_size(tables);
    EACH_TOPIC_TABLE (state, table) {
        for (size_t i = 0; table->is_listed && i < json_array_size(table->links); i++) {
            const char *other = json_string_value(json_object_get(by_oid, link_at(table, i)));
            if (other != NULL && labels_have(tables, other) != labels_have(tables, table->base.label)) {
                labels_add(&tables, other);
                labels_add(&tables, table->base.label);
            }
        }
    }
    return json_object_size(tables) > count;
}

void listing_add_partners(struct sink *sink, json_t *tables)
{
    const struct sender *sender = sender_of(sink);
    if (!keeps_links(sender) || json_object_size(tables) == 0)
        return;
    json_t *by_oid = json_object();
    EACH_TOPIC_TABLE (&sender->state, table)
        if (table->is_listed)
            json_object_set_new(by_oid, text_number(table->base.oid).text, text_to_json(table->base.label));
    while (add_neighbours(&sender->state, by_oid, tables))
        continue;
    json_decref(by_oid);
}

/* Listing */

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
    else
        sender_note_identity(sender, table, source);
    if (keeps_links(sender))
        note_links(table, source);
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
    bool has_renamed = sender_follow_renames(sender, listing);
    EACH_LABEL (listing->tables, label) {
        struct topic_table *table = topic_state_find(state, label);
        if (table != NULL && schema_table(schema, label) == NULL)
            topic_state_let_go(state, table);
    }
    for (size_t i = 0; i < schema->table_count; i++)
        list_table(sender, listing->snapshot, &schema->tables[i]);
    state->has_had_snapshot = true;
    listing_settle_wanted(listing, &state->base);
    bool is_whole = schema->table_count == HASH_COUNT(state->base.tables);
    return sender->encoding->ask->redefine(sender->encoding, schema, is_whole, err) &&
           ((!has_renamed && are_all_due(sender, listing)) ||
            sender_deliver(sender, listing->snapshot, listing->tables, NULL, err));
}
