#include "subscriber/engine/table_state.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/departure.h"
#include "core/change/name.h"
#include "core/pg/bound.h"

#include <assert.h>
#include <stdlib.h>

/* Any other event leaves the state as it is. */
static const struct transition {
    enum table_state from;
    enum table_event event;
    enum table_state to;
} transitions[] = {
    {TABLE_COPYING, EVENT_SYNCED, TABLE_LIVE},      {TABLE_LIVE, EVENT_MAY_DIFFER, TABLE_STALE},
    {TABLE_LIVE, EVENT_SUSPENDED, TABLE_SUSPENDED}, {TABLE_STALE, EVENT_SUSPENDED, TABLE_SUSPENDED},
    {TABLE_STALE, EVENT_SYNCED, TABLE_LIVE},        {TABLE_SUSPENDED, EVENT_SYNCED, TABLE_LIVE},
};

static void move(struct table_status *table, enum table_event event)
{
    table->is_dirty = true;
    for (size_t i = 0; i < COUNT_OF(transitions); i++) {
        if (transitions[i].from == table->state && transitions[i].event == event) {
            table->state = transitions[i].to;
            break;
        }
    }
    assert(table_is_stale(table) == (table->stale_reason != NULL));
}

void table_status_init(struct table_status *table, const char *schema, const char *name)
{
    *table = (struct table_status){.label = memory_string(name_label(schema, name).text),
                                   .schema = memory_string(schema),
                                   .name = memory_string(name),
                                   .state = TABLE_COPYING};
}

void table_status_free(struct table_status *table)
{
    json_decref(table->unproven_leaves);
    free(table->stale_reason);
    free(table->renamed_to);
    free(table->name);
    free(table->schema);
    free(table->label);
}

void table_mark_stale(struct table_status *table, const char *reason, unsigned traits)
{
    if (table->state == TABLE_COPYING)
        return;
    bool gives_way = (table->traits & STALE_ROUTINE) != 0 && (traits & STALE_ROUTINE) == 0;
    unsigned lasting = (table->traits | traits) & (STALE_FILLS | STALE_REDOES | STALE_REACHES_BACK);
    if (table->stale_reason == NULL || gives_way) {
        log_write((traits & STALE_AGREED) != 0 ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s is in doubt: %s",
                  table->label, reason);
        char *copy = memory_string(reason); /* which may be the one that it has */
        free(table->stale_reason);
        table->stale_reason = copy;
        table->traits = traits & ~(unsigned)STALE_SUSPENDS;
    }
    /* What a person agreed to covers the further reasons that the same repair answers. */
    bool has_consent = (table->traits & (STALE_AGREED | STALE_ROUTINE)) == STALE_AGREED;
    if ((traits & STALE_UNGUARDED) == 0 && !has_consent)
        table->traits &= ~(unsigned)STALE_UNGUARDED;
    table->traits |= lasting;
    move(table, (traits & STALE_SUSPENDS) != 0 ? EVENT_SUSPENDED : EVENT_MAY_DIFFER);
}

void table_mark_synced(struct table_status *table)
{
    free(table->stale_reason);
    table->stale_reason = NULL;
    table->traits = 0;
    move(table, EVENT_SYNCED);
}

void table_mark_renamed(struct table_status *table, const char *label)
{
    char *copy = label != NULL && !text_equal(label, table->label) ? memory_string(label) : NULL;
    table->is_dirty |= copy != NULL || table->renamed_to != NULL;
    free(table->renamed_to);
    table->renamed_to = copy;
}

void table_mark_unproven(struct table_status *table, const char *text, uint64_t lsn)
{
    struct departure leaf = departure_parse(text);
    bool was_proven = table->unproven_lsn == 0;
    bool is_narrow = (was_proven || table->unproven_leaves != NULL) && leaf.oid != 0 &&
                     leaf.bound[0] != '\0' && bound_is_plain(leaf.bound);
    assert(lsn != 0);
    if (was_proven || !is_narrow) {
        json_decref(table->unproven_leaves);
        table->unproven_leaves = is_narrow ? json_object() : NULL;
    }
    if (is_narrow) {
        struct short_text oid;
        text_format(oid.text, sizeof oid.text, "%u", leaf.oid);
        json_object_set_new(table->unproven_leaves, oid.text, text_to_json(leaf.bound));
    }
    table->unproven_lsn = lsn;
    table->is_dirty = true;
}

void table_mark_proven(struct table_status *table, uint64_t lsn, int64_t heard_us)
{
    /* A later notice may be about a transaction that the snapshot lacks. */
    if (table->unproven_lsn <= lsn)
        table->unproven_lsn = 0;
    table->complete_us = heard_us != 0 ? heard_us : table->complete_us;
    table->is_dirty = true;
}

bool table_takes_changes(const struct table_status *table)
{
    return table != NULL && (table->state == TABLE_LIVE || table->state == TABLE_STALE);
}
