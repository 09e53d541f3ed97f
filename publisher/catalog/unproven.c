#include "publisher/catalog/unproven.h"

#include "core/change/departure.h"
#include "core/change/record.h"
#include "publisher/catalog/batches.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/timescale.h"

#include <stdlib.h>

static void add_notice(struct buffer *records, enum notice_kind kind, const json_t *table, const char *text)
{
    record_encode(records, &(struct record){.kind = RECORD_NOTICE,
                                            .notice = kind,
                                            .schema = text_field(table, "schema"),
                                            .table = text_field(table, "name"),
                                            .oid = (uint32_t)number_field(table, "oid"),
                                            .text = text});
}

static const json_t *entry(const json_t *object, const char *group, const char *key)
{
    return json_object_get(json_object_get(object, group), key);
}

bool unproven_joined_late(const json_t *old, const json_t *leaf)
{
    return number_field(leaf, "parent") != 0 && number_field(leaf, "updates") != 0 &&
           number_field(old, "updates_by") == 0;
}

/* A partition that is published only through its root or its schema can be made unlogged, written, and logged
 * again. That gives it a new file, where a new relation's file is named for its oid. So do TRUNCATE and
 * VACUUM FULL, but they keep its TOAST table, if it has one. */
static bool may_have_been_unlogged(const char *oid, const json_t *leaf, const json_t *was, const json_t *is)
{
    if (was == NULL)
        return !text_equal(pg_number(number_field(is, "file")).text, oid);
    /* Compression gives a chunk a new file. */
    return number_field(leaf, "batches") == 0 && number_field(leaf, "inserts") == 0 &&
           number_field(leaf, "updates") == 0 && number_field(was, "file") != number_field(is, "file") &&
           (number_field(is, "toast") == 0 || number_field(was, "toast") != number_field(is, "toast"));
}

static void find_leaves(const json_t *before, const json_t *now, const json_t *old, json_t *table,
                        struct buffer *records)
{
    const char *oid;
    json_t *leaf;
    json_object_foreach (json_object_get(table, "members"), oid, leaf) {
        if (!member_is_leaf(leaf) || leaf == table_root(table))
            continue;
        const json_t *was = entry(old, "members", oid);
        bool is_chunk = member_is_chunk(leaf);
        bool may_lack_rows = is_chunk && ((was == NULL && number_field(leaf, "inserts") != 0) ||
                                          batches_may_have_changed(old, table, oid));
        if (!may_lack_rows && !unproven_joined_late(was, leaf) &&
            !may_have_been_unlogged(oid, leaf, entry(before, "activity", oid), entry(now, "activity", oid)))
            continue;
        struct buffer text = {0};
        departure_format(&text,
                         &(struct departure){(uint32_t)strtoul(oid, NULL, 10),
                                             text_field(leaf, is_chunk ? "time_range" : "bound"), false});
        add_notice(records, NOTICE_UNPROVEN, table, buffer_text(&text));
        if (may_lack_rows)
            add_notice(records, NOTICE_WRITTEN, table, reason_text(REASON_UNSENT_INSERTS));
        buffer_free(&text);
    }
}

/* Zero after a restart, so that writes which may have come meanwhile are told of. Only the first release
 * remembered them, for each leaf. */
static int64_t count_writes(const json_t *catalog, const char *label)
{
    int64_t count = json_integer_value(entry(catalog, "writes", label));
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(entry(catalog, "tables", label), "members"), oid, member)
        count += number_field(entry(catalog, "activity", oid), "writes");
    return count;
}

void unproven_find(struct unproven *state, const struct unproven_moment *moment, json_t *before, json_t *now,
                   struct buffer *records)
{
    bool is_idle = state->announced != NULL && moment->ended == state->ended_if_idle;
    if (state->announced == NULL)
        state->announced = json_object();
    if (moment->is_opening_snapshot || moment->snapshots_opened != state->snapshots_opened)
        json_object_clear(state->announced);
    state->ended_if_idle = moment->ended;
    state->snapshots_opened = moment->snapshots_opened;

    const char *label;
    json_t *unused;
    /* Between two close looks only the counts of writes move, and few tables have one. */
    bool is_as_before = json_object_get(before, "tables") == json_object_get(now, "tables") &&
                        json_object_get(before, "activity") == json_object_get(now, "activity");
    json_object_foreach (json_object_get(now, is_as_before ? "writes" : "tables"), label, unused) {
        json_t *table = json_object_get(json_object_get(now, "tables"), label);
        const json_t *old = entry(before, "tables", label);
        const json_t *writes = entry(now, "writes", label);
        if (old == NULL || flag_field(table, "is_hidden"))
            continue;
        if (!is_as_before)
            find_leaves(before, now, old, table, records);
        if (writes == NULL)
            continue;
        struct short_text oid = pg_number(number_field(table, "oid"));
        if (!is_idle && json_object_get(state->announced, oid.text) == NULL) {
            add_notice(records, NOTICE_UNPROVEN, table, "");
            json_object_set_new(state->announced, oid.text, json_true());
        }
        if (count_writes(before, label) != json_integer_value(writes))
            add_notice(records, NOTICE_WRITTEN, table, "");
    }
}

void unproven_excuse_heartbeat(struct unproven *state)
{
    state->ended_if_idle++;
}

void unproven_free(struct unproven *state)
{
    json_decref(state->announced);
    *state = (struct unproven){0};
}
