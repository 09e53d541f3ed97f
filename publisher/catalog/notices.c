#include "publisher/catalog/notices.h"

#include "core/change/departure.h"
#include "core/change/record.h"
#include "publisher/catalog/timescale.h"
#include "publisher/catalog/unproven.h"

#include <stdlib.h>

#define REASON_SIZE 700

static bool same_field(const json_t *a, const json_t *b, const char *key)
{
    const json_t *left = json_object_get(a, key);
    const json_t *right = json_object_get(b, key);
    return left == right || json_equal(left, right);
}

static const json_t *root_activity(const json_t *catalog, const json_t *table)
{
    return json_object_get(json_object_get(catalog, "activity"), pg_number(number_field(table, "oid")).text);
}

/* TRUNCATE gives a hypertable's root a new file, and drops all its chunks. */
static bool lost_chunks_to_truncate(const json_t *before, const json_t *now, const json_t *old,
                                    const json_t *table)
{
    if (!table_is_hypertable(old) || root_activity(before, old) == NULL ||
        same_field(root_activity(before, old), root_activity(now, table), "file"))
        return false;
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(old, "members"), oid, member)
        if (member != table_root(old) && json_object_get(json_object_get(table, "members"), oid) != NULL)
            return false;
    return true;
}

static json_t *retire(const json_t *leaf, bool was_truncated, uint64_t lsn)
{
    const char *bound = text_field(leaf, member_is_chunk(leaf) ? "time_range" : "bound");
    return json_pack("{ss sO* sI sO*}", "bound", bound, "own_columns", json_object_get(leaf, "own_columns"),
                     "until", (json_int_t)lsn, "was_truncated", was_truncated ? json_true() : NULL);
}

static void carry_over_table(json_t *before, json_t *now, bool was_truncated, uint64_t lsn)
{
    json_t *members = json_object_get(now, "members");
    json_t *retired = json_object();
    const char *oid;
    json_t *old;
    json_object_foreach (json_object_get(before, "retired"), oid, old)
        if (json_object_get(members, oid) == NULL)
            json_object_set_new(retired, oid, json_copy(old));
    json_object_foreach (json_object_get(before, "members"), oid, old) {
        json_t *member = json_object_get(members, oid);
        if (member == NULL && text_equal(text_field(old, "kind"), "r")) {
            json_object_set_new(retired, oid, retire(old, was_truncated, lsn));
        } else if (member != NULL && json_object_get(member, "bound") == NULL &&
                   same_field(old, member, "link") && same_field(before, now, "columns") &&
                   same_field(before, now, "rules")) {
            json_object_set(member, "bound", json_object_get(old, "bound"));
        }
    }
    json_object_set_new(now, "retired", retired);
}

static json_t *table_of(const json_t *catalog, const char *label)
{
    return json_object_get(json_object_get(catalog, "tables"), label);
}

static bool is_shown(const json_t *table)
{
    return table != NULL && !flag_field(table, "is_hidden");
}

/* By oid, the shown tables of one catalog whose names are not theirs in the other. */
static json_t *find_moved(const json_t *catalog, const json_t *other)
{
    json_t *moved = json_object();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        if (is_shown(table) && !same_field(table, table_of(other, label), "oid"))
            json_object_set(moved, pg_number(number_field(table, "oid")).text, table);
    return moved;
}

/* By their new labels, the former labels of the tables that were merely renamed. */
static json_t *find_renames(const json_t *before, const json_t *now)
{
    json_t *renames = json_object();
    json_t *left = find_moved(before, now);
    json_t *arrived = find_moved(now, before);
    const char *oid;
    json_t *table;
    json_object_foreach (arrived, oid, table) {
        const json_t *old = json_object_get(left, oid);
        const json_t *holder = table_of(before, member_label(table).text);
        if (flag_field(before, "sends_oids") && old != NULL && same_field(old, table, "rules") &&
            (!is_shown(holder) ||
             json_object_get(arrived, pg_number(number_field(holder, "oid")).text) != NULL))
            json_object_set_new_nocheck(renames, member_label(table).text,
                                        text_to_json(member_label(old).text));
    }
    json_decref(arrived);
    json_decref(left);
    return renames;
}

json_t *notices_list_renames(const json_t *before, const json_t *now)
{
    json_t *renames = find_renames(before, now);
    json_t *labels = json_object();
    const char *label;
    json_t *former;
    json_object_foreach (renames, label, former)
        json_object_set_new(labels, pg_number(number_field(table_of(now, label), "oid")).text,
                            text_to_json(label));
    json_decref(renames);
    return labels;
}

static json_t *relabel(json_t *by_label, json_t *renames)
{
    json_t *copy = json_copy(by_label);
    const char *label;
    json_t *former;
    json_object_foreach (renames, label, former) {
        json_object_del(copy, json_string_value(former));
        json_object_del(copy, label);
    }
    json_object_foreach (renames, label, former)
        json_object_set(copy, label, json_object_get(by_label, json_string_value(former)));
    return copy;
}

json_t *notices_follow_renames(json_t *before, json_t *now)
{
    json_t *renames = find_renames(before, now);
    json_t *followed = json_object_size(renames) > 0 ? json_copy(before) : json_incref(before);
    if (json_object_size(renames) > 0) {
        json_object_set_new(followed, "tables", relabel(json_object_get(before, "tables"), renames));
        json_object_set_new(followed, "writes", relabel(json_object_get(before, "writes"), renames));
    }
    json_decref(renames);
    return followed;
}

static json_t *last_entry(const json_t *before, const char *label)
{
    json_t *table = json_object_get(json_object_get(before, "tables"), label);
    return table != NULL ? table : json_object_get(json_object_get(before, "refused"), label);
}

void notices_carry_over(json_t *before, json_t *now, uint64_t lsn)
{
    const char *label;
    json_t *table;
    json_t *refused = json_object_get(now, "refused");
    json_object_foreach (refused, label, table)
        if (last_entry(before, label) != NULL)
            json_object_set(refused, label, last_entry(before, label));
    json_t *followed = notices_follow_renames(before, now);
    json_object_foreach (json_object_get(now, "tables"), label, table) {
        json_t *old = last_entry(followed, label);
        old = same_field(old, table, "oid") ? old : NULL;
        bool was_truncated = lost_chunks_to_truncate(before, now, old, table);
        if (table_has_had_parts(old))
            carry_over_table(old, catalog_edit_table(now, label), was_truncated, lsn);
    }
    json_decref(followed);
}

void notices_keep_dropped(json_t *before, json_t *now, uint64_t lsn, uint64_t journaled_lsn)
{
    json_t *dropped = json_object();
    json_t *left = find_moved(before, now);
    json_t *arrived = find_moved(now, before);
    const char *oid;
    json_t *table;
    json_object_foreach (json_object_get(before, "dropped"), oid, table)
        if ((uint64_t)number_field(table, "until") > journaled_lsn)
            json_object_set(dropped, oid, table);
    json_object_foreach (left, oid, table) {
        if (!table_has_had_parts(table) || json_object_get(arrived, oid) != NULL ||
            json_object_get(json_object_get(now, "refused"), member_label(table).text) != NULL)
            continue;
        json_t *kept = json_copy(table);
        json_object_set_new(kept, "until", json_integer((json_int_t)lsn));
        json_object_set_new(dropped, oid, kept);
    }
    json_object_del(now, "dropped");
    if (json_object_size(dropped) > 0)
        json_object_set(now, "dropped", dropped);
    json_decref(arrived);
    json_decref(left);
    json_decref(dropped);
}

/* Whether an entry of `now` has another value in `before`, or, with `or_new`, none. */
static bool has_changed_entry(const json_t *before, json_t *now, bool or_new)
{
    const char *key;
    json_t *value;
    json_object_foreach (now, key, value) {
        const json_t *old = json_object_get(before, key);
        if (old == NULL ? or_new : !json_equal(old, value))
            return true;
    }
    return false;
}

/* Whether a new leaf was created as a partition, below partitions that are old or were created so too. */
static bool was_born_here(const json_t *old_members, const json_t *members, const json_t *member)
{
    for (size_t depth = 0; depth < json_object_size(members) && flag_field(member, "is_born"); depth++) {
        struct short_text parent = pg_number(number_field(member, "parent"));
        member = json_object_get(members, parent.text);
        if (json_object_get(old_members, parent.text) != NULL)
            return same_field(json_object_get(old_members, parent.text), member, "link");
    }
    return false;
}

struct comparison {
    json_t *before;
    json_t *now;
    bool types_changed;
    bool has_new_labels;
    bool has_new_forms;
    json_t *followed; /* see notices_follow_renames() */
};

/* It may have had none for a while. The first release did not note them. */
static bool has_other_keys(const json_t *activity_before, const json_t *activity)
{
    return json_object_get(activity_before, "keys") != NULL && !same_field(activity_before, activity, "keys");
}

static const char *leaf_staleness(const struct comparison *both, const json_t *old_table, const json_t *table,
                                  const char *oid)
{
    const json_t *old_members = json_object_get(old_table, "members");
    const json_t *members = json_object_get(table, "members");
    const json_t *old = json_object_get(old_members, oid);
    const json_t *leaf = json_object_get(members, oid);
    const json_t *was = json_object_get(json_object_get(both->before, "activity"), oid);
    const json_t *is = json_object_get(json_object_get(both->now, "activity"), oid);
    if (old == NULL) {
        if (number_field(leaf, "inserts") != 0) /* a chunk is then only unproven */
            return member_is_chunk(leaf) ? NULL : "was not published from its start";
        bool came_back = json_object_get(json_object_get(old_table, "retired"), oid) != NULL;
        if (came_back || (!flag_field(leaf, "is_empty") && !was_born_here(old_members, members, leaf)))
            return "was attached with rows";
        return NULL;
    }
    if (!same_field(old, leaf, "link") || !same_field(old, leaf, "is_logged"))
        return "was attached with rows";
    if (!same_field(old, leaf, "inserts_by") ||
        (!same_field(old, leaf, "updates_by") && !unproven_joined_late(old, leaf)))
        return "is published differently now";
    if (!same_field(was, is, "file") && !same_field(was, is, "columns"))
        return "had a column rewritten";
    if (has_other_keys(was, is))
        return "has had another key";
    return NULL;
}

static const char *hypertable_staleness(const struct comparison *both, const json_t *old, const json_t *table)
{
    if (!same_field(old, table, "chunks_by"))
        return "its chunks are published differently now";
    /* It may have dropped a chunk that no catalog ever had, and whose rows were sent. */
    if (lost_chunks_to_truncate(both->before, both->now, old, table))
        return "it was truncated, which drops its chunks";
    return NULL;
}

static bool has_same_name(const json_t *a, const json_t *b)
{
    return same_field(a, b, "schema") && same_field(a, b, "name");
}

static const char *whole_table_staleness(const struct comparison *both, const json_t *old, json_t *table)
{
    if (!same_field(old, table, "oid"))
        return reason_text(REASON_NEW_TABLE);
    if (has_other_keys(root_activity(both->before, old), root_activity(both->now, table)))
        return reason_text(REASON_NEW_KEY);
    if (!same_field(both->before, both->now, "options"))
        return "its publication on the source was altered";
    if (!same_field(old, table, "version") && has_same_name(old, table))
        return "it was renamed, moved or given another owner";
    if (!same_field(table_root(old), table_root(table), "key"))
        return "its key changed";
    /* The first release did not note them. */
    if (json_object_get(old, "filter_reads") != NULL && !same_field(old, table, "filter_reads"))
        return "a column that its filter reads was replaced";
    if (both->types_changed && flag_field(table, "has_own_types"))
        return "an enum's label or a composite's fields changed";
    return table_is_hypertable(table) ? hypertable_staleness(both, old, table) : NULL;
}

static bool find_staleness(const struct comparison *both, const json_t *old, json_t *table, char *reason)
{
    const char *cause = whole_table_staleness(both, old, table);
    if (cause != NULL) {
        text_copy(reason, REASON_SIZE, cause);
        return true;
    }
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, "members"), oid, member) {
        cause = member_is_leaf(member) ? leaf_staleness(both, old, table, oid) : NULL;
        if (cause != NULL) {
            text_format(reason, REASON_SIZE, "%s %s", member_label(member).text, cause);
            return true;
        }
    }
    return false;
}

static bool find_columns_staleness(const json_t *old, const json_t *table, char *reason)
{
    text_copy(reason, REASON_SIZE, reason_text(REASON_COLUMNS));
    return has_changed_entry(json_object_get(old, "columns"), json_object_get(table, "columns"), true);
}

static bool find_rules_staleness(const json_t *old, const json_t *table, char *reason)
{
    text_copy(reason, REASON_SIZE, reason_text(REASON_RULES));
    return !text_equal(text_field(old, "rules"), text_field(table, "rules"));
}

static bool find_tags_staleness(const struct comparison *both, const json_t *table, char *reason)
{
    const char *label = text_field(table, "tag_table");
    const json_t *old = table_of(both->before, label);
    json_t *tags = table_of(both->now, label);
    char cause[REASON_SIZE];
    if (old == NULL && tags == NULL)
        return false;
    if (old == NULL || tags == NULL)
        text_copy(cause, sizeof cause, old == NULL ? "it was published anew" : "it is gone");
    else if (!find_staleness(both, old, tags, cause) && !find_columns_staleness(old, tags, cause))
        return false;
    text_format(reason, REASON_SIZE, "its tag table %s is in doubt: %s", label, cause);
    return true;
}

static void add_notice(struct buffer *records, enum notice_kind kind, const json_t *table, const char *reason)
{
    record_encode(records, &(struct record){.kind = RECORD_NOTICE,
                                            .notice = kind,
                                            .schema = text_field(table, "schema"),
                                            .table = text_field(table, "name"),
                                            .oid = (uint32_t)number_field(table, "oid"),
                                            .text = reason});
}

/* Whether the leaf is now a partition of a table that was published before. */
static bool has_moved(const struct comparison *both, const char *oid)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(both->now, "tables"), label, table)
        if (number_field(json_object_get(json_object_get(table, "members"), oid), "parent") != 0)
            return same_field(table_of(both->followed, label), table, "oid");
    return false;
}

static void add_retirements(struct buffer *records, const struct comparison *both, const json_t *old,
                            const json_t *table)
{
    const char *oid;
    json_t *leaf;
    json_object_foreach (json_object_get(table, "retired"), oid, leaf) {
        if (json_object_get(json_object_get(old, "retired"), oid) != NULL ||
            flag_field(leaf, "was_truncated"))
            continue;
        struct buffer text = {0};
        /* Its changes since the move went out as this table's, and may have overwritten rows that stay. */
        if (has_moved(both, oid))
            add_notice(records, NOTICE_STALE, table, "a partition has moved to another table");
        departure_format(
            &text, &(struct departure){(uint32_t)strtoul(oid, NULL, 10), text_field(leaf, "bound"), false});
        add_notice(records, NOTICE_RETIRED, table, buffer_text(&text));
        buffer_free(&text);
    }
}

static bool has_new_key(const json_t *before, json_t *now, const char *prefix)
{
    const char *key;
    json_t *value;
    json_object_foreach (now, key, value)
        if (text_starts_with(key, prefix) && json_object_get(before, key) == NULL)
            return true;
    return false;
}

/* NULL if it is as it was. */
static const char *find_alteration(const struct comparison *both, const json_t *old, const json_t *table)
{
    if (!same_field(root_activity(both->before, old), root_activity(both->now, table), "columns"))
        return reason_text(REASON_ALTERED_COLUMNS);
    if (both->has_new_labels && flag_field(table, "has_own_types"))
        return reason_text(REASON_ALTERED_LABELS);
    if (both->has_new_forms && flag_field(table, "has_own_types"))
        return reason_text(REASON_ALTERED_TYPES);
    return !table_is_hypertable(table) && text_equal(text_field(table_root(table), "kind"), "p") &&
                   has_new_key(json_object_get(old, "members"), json_object_get(table, "members"), "")
               ? reason_text(REASON_ALTERED_PARTITIONS)
               : NULL;
}

static bool was_renamed(const struct comparison *both, const json_t *old)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(both->followed, "tables"), label, table)
        if (same_field(table, old, "oid"))
            return true;
    return false;
}

/* For a reader that goes by names, a table has gone and come, or another has its name. */
static void add_departure(struct buffer *records, const struct comparison *both, const char *label,
                          const json_t *old)
{
    const json_t *followed = table_of(both->followed, label);
    json_t *successor = table_of(both->now, label);
    if (!is_shown(successor))
        add_notice(records, NOTICE_GONE, old, followed == NULL ? reason_text(REASON_RENAMED) : "");
    else if (followed != NULL && followed != old && !was_renamed(both, old))
        add_notice(records, NOTICE_STALE, old, "it was renamed, and has other rules now");
}

static void add_arrival(struct buffer *records, const struct comparison *both, const char *label,
                        const json_t *table)
{
    const json_t *old = table_of(both->followed, label);
    bool was_held = is_shown(table_of(both->before, label));
    if (is_shown(old) ? !has_same_name(old, table) : was_held)
        add_notice(records, was_held ? NOTICE_STALE : NOTICE_ADDED, table, reason_text(REASON_RENAMED));
    else if (!is_shown(old))
        add_notice(records, NOTICE_ADDED, table, "it was published anew");
}

static void add_changes(struct buffer *records, const struct comparison *both, const json_t *old,
                        json_t *table)
{
    char reason[REASON_SIZE];
    if (!same_field(old, table, "oid"))
        add_notice(records, NOTICE_STALE, old, reason_text(REASON_NEW_TABLE));
    else if (find_rules_staleness(old, table, reason) || find_staleness(both, old, table, reason) ||
             find_tags_staleness(both, table, reason) || find_columns_staleness(old, table, reason))
        add_notice(records, NOTICE_STALE, table, reason);
    else if (find_alteration(both, old, table) != NULL)
        add_notice(records, NOTICE_ALTERED, table, find_alteration(both, old, table));
    if (!same_field(old, table, "upstream"))
        add_notice(records, NOTICE_LINEAGE, table, "");
    add_retirements(records, both, old, table);
}

void notices_find(json_t *before, json_t *now, struct buffer *records)
{
    struct comparison both = {
        before,
        now,
        has_changed_entry(json_object_get(before, "types"), json_object_get(now, "types"), false),
        has_new_key(json_object_get(before, "types"), json_object_get(now, "types"), "e"),
        has_changed_entry(json_object_get(before, "type_forms"), json_object_get(now, "type_forms"), false),
        notices_follow_renames(before, now)};
    bool has_new_objects = json_object_get(now, "objects") != NULL && !same_field(before, now, "objects");
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(before, "tables"), label, table)
        if (is_shown(table))
            add_departure(records, &both, label, table);
    json_object_foreach (json_object_get(now, "tables"), label, table) {
        if (!is_shown(table))
            continue;
        add_arrival(records, &both, label, table);
        if (has_new_objects)
            add_notice(records, NOTICE_ALTERED, table, reason_text(REASON_ALTERED_OBJECTS));
        has_new_objects = false;
        if (is_shown(table_of(both.followed, label)))
            add_changes(records, &both, table_of(both.followed, label), table);
    }
    /* A notice is of a table, and there is none. */
    if (has_new_objects)
        record_encode(records, &(struct record){.kind = RECORD_NOTICE,
                                                .notice = NOTICE_ALTERED,
                                                .schema = "public",
                                                .table = "(objects)",
                                                .text = reason_text(REASON_ALTERED_OBJECTS)});
    json_decref(both.followed);
}
