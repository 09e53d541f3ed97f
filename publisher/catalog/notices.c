#include "publisher/catalog/notices.h"

#include "core/change/record.h"
#include "publisher/catalog/catalog.h"

#define REASON_SIZE 700

static bool same_field(const json_t *a, const json_t *b, const char *key)
{
    const json_t *left = json_object_get(a, key);
    const json_t *right = json_object_get(b, key);
    return left == right || json_equal(left, right);
}

static void carry_over_table(json_t *before, json_t *now, uint64_t lsn)
{
    json_t *members = json_object_get(now, "members");
    json_t *retired = json_object();
    const char *oid;
    json_t *old;
    json_object_foreach (json_object_get(before, "retired"), oid, old)
        if (json_object_get(members, oid) == NULL)
            json_object_set(retired, oid, old);
    json_object_foreach (json_object_get(before, "members"), oid, old) {
        json_t *member = json_object_get(members, oid);
        if (member == NULL && member_is_leaf(old)) {
            json_object_set_new(retired, oid,
                                json_pack("{ss sO* sI}", "bound", text_field(old, "bound"), "own_columns",
                                          json_object_get(old, "own_columns"), "until", (json_int_t)lsn));
        } else if (member != NULL && same_field(old, member, "link") && same_field(before, now, "columns")) {
            json_object_set(member, "bound", json_object_get(old, "bound"));
        }
    }
    json_object_set_new(now, "retired", retired);
}

void notices_carry_over(json_t *before, json_t *now, uint64_t lsn)
{
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(now, "tables"), label, table) {
        json_t *old = json_object_get(json_object_get(before, "tables"), label);
        carry_over_table(same_field(old, table, "oid") ? old : NULL, table, lsn);
    }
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

/* A partition that is published through its root may be made unlogged, written, and logged again between two
 * looks. That replaces its TOAST table, which neither TRUNCATE nor VACUUM FULL does. Where it has none, the
 * rows that an index build counted tell it from TRUNCATE, but not from VACUUM FULL. */
static bool may_have_been_unlogged(const json_t *leaf, const json_t *was, const json_t *is)
{
    return number_field(leaf, "inserts") == 0 && number_field(leaf, "updates") == 0 &&
           !same_field(was, is, "file") &&
           (!same_field(was, is, "toast") || flag_field(is, "has_counted_rows"));
}

struct comparison {
    json_t *before;
    json_t *now;
    bool types_changed;
};

static const char *leaf_doubt(const struct comparison *both, const json_t *old_table, const json_t *table,
                              const char *oid)
{
    const json_t *old_members = json_object_get(old_table, "members");
    const json_t *members = json_object_get(table, "members");
    const json_t *old = json_object_get(old_members, oid);
    const json_t *leaf = json_object_get(members, oid);
    const json_t *was = json_object_get(json_object_get(both->before, "activity"), oid);
    const json_t *is = json_object_get(json_object_get(both->now, "activity"), oid);
    const char *silent_writes = "was updated or deleted from, and is published for inserts only";
    if (old == NULL) {
        if (number_field(leaf, "inserts") != 0 || number_field(leaf, "updates") != 0)
            return "was not published from its start";
        bool came_back = json_object_get(json_object_get(old_table, "retired"), oid) != NULL;
        if (came_back || (!flag_field(leaf, "is_empty") && !was_born_here(old_members, members, leaf)))
            return "was attached with rows";
        return number_field(is, "writes") > 0 ? silent_writes : NULL;
    }
    if (!same_field(old, leaf, "link") || !same_field(old, leaf, "is_logged"))
        return "was attached with rows";
    if (!same_field(old, leaf, "inserts_by") || !same_field(old, leaf, "updates_by"))
        return "is published differently now";
    if (!same_field(was, is, "file") && !same_field(was, is, "columns"))
        return "had a column rewritten";
    if (may_have_been_unlogged(leaf, was, is))
        return "was rewritten, and may have been unlogged for a while";
    if (!same_field(was, is, "writes"))
        return silent_writes;
    if (number_field(leaf, "updates_by") == 0 && !same_field(both->before, both->now, "statistics"))
        return "is published for inserts only, and the statistics that would show an update were reset";
    return NULL;
}

static const char *whole_table_doubt(const struct comparison *both, const json_t *old, json_t *table)
{
    if (!same_field(old, table, "oid"))
        return "another table has taken its name";
    if (!same_field(both->before, both->now, "options"))
        return "its publication on the source was altered";
    if (!same_field(old, table, "version"))
        return "it was renamed, moved or given another owner";
    if (has_changed_entry(json_object_get(old, "columns"), json_object_get(table, "columns"), true))
        return "a column was added, renamed or retyped";
    if (both->types_changed && flag_field(table, "has_own_types"))
        return "an enum's label or a composite's fields changed";
    return NULL;
}

static bool find_doubt(const struct comparison *both, const json_t *old, json_t *table, char *reason)
{
    const char *cause = whole_table_doubt(both, old, table);
    if (cause != NULL) {
        text_copy(reason, REASON_SIZE, cause);
        return true;
    }
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, "members"), oid, member) {
        cause = member_is_leaf(member) ? leaf_doubt(both, old, table, oid) : NULL;
        if (cause != NULL) {
            text_format(reason, REASON_SIZE, "%s %s", member_label(member).text, cause);
            return true;
        }
    }
    return false;
}

static void add_notice(struct buffer *records, enum notice_kind kind, const json_t *table, const char *reason)
{
    record_encode(records, &(struct record){.kind = RECORD_NOTICE,
                                            .notice = kind,
                                            .schema = text_field(table, "schema"),
                                            .table = text_field(table, "name"),
                                            .text = reason});
}

void notices_find(json_t *before, json_t *now, struct buffer *records)
{
    struct comparison both = {
        before, now,
        has_changed_entry(json_object_get(before, "types"), json_object_get(now, "types"), false)};
    const char *label;
    json_t *table;
    char reason[REASON_SIZE];
    json_object_foreach (json_object_get(before, "tables"), label, table)
        if (json_object_get(json_object_get(now, "tables"), label) == NULL)
            add_notice(records, NOTICE_GONE, table, "");
    json_object_foreach (json_object_get(now, "tables"), label, table) {
        const json_t *old = json_object_get(json_object_get(before, "tables"), label);
        if (old == NULL)
            add_notice(records, NOTICE_ADDED, table, "it was published anew");
        else if (find_doubt(&both, old, table, reason))
            add_notice(records, NOTICE_DOUBT, table, reason);
    }
}
