#include "subscriber/sinks/kafka/renames.h"

#include "core/base/log.h"

/* What it is called at the snapshot; NULL unless that is a new name. */
static const struct table_definition *find_new_name(const struct listing *listing,
                                                    const struct topic_table *table)
{
    if (table == NULL || table->base.renamed_to == NULL)
        return NULL;
    const struct table_definition *source = schema_table(listing->snapshot->schema, table->base.renamed_to);
    return source != NULL && source->oid == table->base.oid ? source : NULL;
}

/* A reader may be unable to follow, as when it does not own the table. So the rows are sent in any case. */
bool sender_follow_renames(struct sender *sender, const struct listing *listing)
{
    struct topic_state *state = &sender->state;
    struct topic_state moving = {.config = state->config}; /* so that names may go round */
    EACH_LABEL (listing->tables, label) {
        struct topic_table *table = topic_state_find(state, label);
        const struct table_definition *source = find_new_name(listing, table);
        if (source == NULL)
            continue;
        log_info("%s is %s now, as on the source", label, source->label);
        topic_state_move_table(state, table, &moving, source->schema, source->name);
    }
    bool has_moved = moving.tables != NULL;
    EACH_TOPIC_TABLE (&moving, table)
        topic_table_mark_stale(
            topic_state_move_table(&moving, table, state, table->base.schema, table->base.name),
            "it was renamed", NEEDS_OFFER, true);
    topic_state_free(&moving);
    return has_moved;
}

void sender_note_identity(struct sender *sender, struct topic_table *table,
                          const struct table_definition *source)
{
    struct table_status *base = &table->base;
    uint32_t oid = state_oid_of(&sender->state.base, base);
    /* Readers have not had the changes of this one. */
    if (oid != 0 && oid != source->oid)
        topic_table_mark_stale(table, reason_text(REASON_NEW_TABLE), NEEDS_MENDING, false);
    table_mark_renamed(base, NULL);
    base->is_dirty |= base->oid != source->oid || base->source_id != source->source_id;
    base->oid = source->oid;
    base->source_id = source->source_id;
}

/* With its oid, since it may be renamed before it is sent. */
static bool list_new_table(struct sender *sender, const struct table_definition *source, struct error *err)
{
    if (sender->format->is_events || !sender->state.has_had_snapshot)
        return true;
    EACH_TABLE (&sender->state.base, listed)
        if (state_oid_of(&sender->state.base, listed) == source->oid)
            return true;
    struct topic_table *table = topic_state_table(&sender->state, source->schema, source->name);
    topic_state_list(&sender->state, table);
    table->is_late = true;
    sender_note_identity(sender, table, source);
    return sender_commit(&sender->sink, err);
}

/* If the name's holder was dropped, the new table's changes go on under it, ahead of the notice of that. */
bool sender_introduce(struct sink *sink, const struct definition *definition, struct error *err)
{
    const struct table_definition *source = definition->snapshot.schema->tables;
    struct table_status *holder = state_table(sink->state, source->label);
    if (holder == NULL)
        return list_new_table(sender_of(sink), source, err);
    if (holder->oid == 0 || holder->oid == source->oid || holder->renamed_to != NULL)
        return true;
    holder->oid = 0;
    holder->is_dirty = true;
    return sender_commit(sink, err);
}
