#include "publisher/history/columns.h"

#include "core/pg/bound.h"
#include "publisher/rules.h"

#define INHERIT_HINT                                                                                         \
    "If the rules are meant for the columns that have those names now, set inherit_rules: false in the table's entry."

/* What the rule made of a name while the column had it. The first two last only while it still says so. */
enum {
    NAME_WITHHELD = 1,
    NAME_USED = 2,
    NAME_PUBLISHED = 4,
};

static json_t *present_names(const json_t *table)
{
    return json_object_get(table, "column_names");
}

static json_t *former_names(const json_t *table)
{
    return json_object_get(table, "former_names");
}

static const char *number_of(const json_t *table, const char *present)
{
    const char *number;
    json_t *name;
    json_object_foreach (present_names(table), number, name)
        if (text_equal(json_string_value(name), present))
            return number;
    return NULL;
}

/* The first of a column's former names that has one of these flags, or NULL. */
static const char *former_name_with(const json_t *table, const char *number, int64_t wanted)
{
    const char *name;
    json_t *flags;
    json_object_foreach (json_object_get(former_names(table), number), name, flags)
        if ((json_integer_value(flags) & wanted) != 0)
            return name;
    return NULL;
}

/* Whether any column, dropped or not, has had this name with one of these flags. */
static bool any_was_called(const json_t *table, const char *name, int64_t wanted)
{
    const char *number;
    json_t *names;
    json_object_foreach (former_names(table), number, names)
        if ((number_field(names, name) & wanted) != 0)
            return true;
    return false;
}

static bool is_listed(const json_t *table, const struct table_rule *rule, const char *number,
                      const char *name)
{
    const char *former;
    json_t *flags;
    json_object_foreach (json_object_get(former_names(table), number), former, flags)
        if ((json_integer_value(flags) & NAME_USED) != 0 && name_list_has(&rule->columns, former))
            return true;
    return rule->columns.count == 0 || name_list_has(&rule->columns, name);
}

bool columns_publish(const json_t *table, const struct table_rule *rule, const char *number)
{
    const char *name = json_string_value(json_object_get(present_names(table), number));
    if (name == NULL)
        name = former_name_with(table, number, NAME_PUBLISHED);
    return name != NULL && former_name_with(table, number, NAME_WITHHELD) == NULL &&
           is_listed(table, rule, number, name) && !name_list_has(&rule->exclude_columns, name);
}

static void add_flags(json_t *former, const char *number, const char *name, int64_t flags)
{
    if (json_object_get(former, number) == NULL)
        json_object_set_new(former, number, json_object());
    json_t *names = json_object_get(former, number);
    json_object_set_new(names, name, json_integer(number_field(names, name) | flags));
}

static void copy_names(json_t *former, const char *number, json_t *names, int64_t wanted)
{
    const char *name;
    json_t *flags;
    json_object_foreach (names, name, flags)
        if ((json_integer_value(flags) & wanted) != 0)
            add_flags(former, number, name, json_integer_value(flags) & wanted);
}

/* A copy of the former names, without the flags that the rule no longer bears out. */
static json_t *review_flags(const json_t *table, const struct table_rule *rule)
{
    json_t *former = json_object();
    const char *number;
    const char *name;
    json_t *names;
    json_t *flags;
    json_object_foreach (former_names(table), number, names) {
        json_object_foreach (names, name, flags) {
            int64_t kept = json_integer_value(flags);
            if (rule->inherits == INHERITS_NOTHING || rules_publish_column(rule, name))
                kept &= ~NAME_WITHHELD;
            if ((kept & NAME_USED) != 0 &&
                (rule->inherits == INHERITS_NOTHING || !rules_use_column(rule, name)))
                kept &= ~NAME_USED;
            add_flags(former, number, name, kept);
        }
    }
    return former;
}

static int64_t flags_of(const json_t *table, const struct table_rule *rule, const char *number,
                        const char *name)
{
    bool is_published = columns_publish(table, rule, number);
    if (rule->inherits == INHERITS_NOTHING)
        return is_published ? NAME_PUBLISHED : 0;
    return (is_published                        ? NAME_PUBLISHED
            : !rules_publish_column(rule, name) ? NAME_WITHHELD
                                                : 0) |
           (rules_use_column(rule, name) ? NAME_USED : 0);
}

void columns_advance(json_t *table, const struct table_rule *rule, json_t *names)
{
    json_t *before = present_names(table);
    json_t *former = review_flags(table, rule);
    json_object_set_new(table, "former_names", former);
    const char *number;
    json_t *name;
    json_object_foreach (before, number, name)
        if (!json_equal(name, json_object_get(names, number)))
            add_flags(former, number, json_string_value(name),
                      flags_of(table, rule, number, json_string_value(name)));
    json_t *namesakes = json_deep_copy(former);
    json_object_foreach (names, number, name) {
        const char *other;
        json_t *others_names;
        json_object_foreach (namesakes, other, others_names)
            if (!json_equal(name, json_object_get(before, number)) &&
                json_object_get(others_names, json_string_value(name)) != NULL)
                copy_names(former, number, others_names, NAME_WITHHELD);
    }
    json_decref(namesakes);
    if (json_object_size(former) == 0)
        json_object_del(table, "former_names");
    if (!json_equal(before, names))
        json_object_set(table, "column_names", names);
}

void columns_inherit(json_t *table, const json_t *origin)
{
    json_t *former = former_names(table) != NULL ? json_deep_copy(former_names(table)) : json_object();
    const char *number;
    json_t *name;
    json_object_foreach (present_names(table), number, name) {
        const char *namesake = number_of(origin, json_string_value(name));
        if (namesake != NULL)
            copy_names(former, number, json_object_get(former_names(origin), namesake),
                       NAME_WITHHELD | NAME_USED);
    }
    json_object_set_new(table, "former_names", former);
}

bool columns_have_changed(const json_t *table)
{
    return former_names(table) != NULL;
}

bool columns_are_alike(const json_t *table, json_t *names)
{
    if (json_object_size(names) == 0 || json_object_size(names) != json_object_size(present_names(table)))
        return false;
    const char *number;
    json_t *name;
    json_object_foreach (names, number, name)
        if (number_of(table, json_string_value(name)) == NULL)
            return false;
    return true;
}

/* The present name of a column that had this name while the rule used it, and has another now; or NULL. */
static const char *renamed_from(const json_t *table, const char *configured)
{
    const char *number;
    json_t *names;
    json_object_foreach (former_names(table), number, names) {
        const char *present = json_string_value(json_object_get(present_names(table), number));
        if ((number_field(names, configured) & NAME_USED) != 0 && present != NULL &&
            !text_equal(present, configured))
            return present;
    }
    return NULL;
}

const char *columns_present_name(const json_t *table, const char *configured)
{
    const char *renamed = renamed_from(table, configured);
    return renamed != NULL && number_of(table, configured) == NULL ? renamed : configured;
}

bool columns_check_filtered(const json_t *table, const char *configured, struct error *err)
{
    const char *renamed = renamed_from(table, configured);
    if (renamed == NULL || number_of(table, configured) == NULL)
        return true;
    error_set(
        err, ERROR_BLOCKING,
        "where reads the column \"%s\", which was renamed to \"%s\", and another column has taken its name",
        configured, renamed);
    error_hint(err, "Write \"%s\" in where, to go on with the same column. " INHERIT_HINT, renamed);
    return false;
}

static void add_numbers(json_t *numbers, const json_t *table, struct names configured)
{
    for (size_t i = 0; i < configured.count; i++) {
        const char *number = number_of(table, columns_present_name(table, configured.items[i]));
        if (number != NULL)
            json_array_append_new(numbers, json_string(number));
    }
}

json_t *columns_filtered(const json_t *table, const struct table_rule *rule)
{
    struct arena arena = {0};
    json_t *numbers = json_array();
    add_numbers(numbers, table, rules_filtered_columns(rule, &arena));
    add_numbers(numbers, table, (struct names){(const char **)&rule->peer_column, rule->peer_column != NULL});
    if (rule->tag_table.count > 0)
        add_numbers(numbers, table, rules_names(&rule->primary_tags));
    arena_free(&arena);
    return numbers;
}

static bool check_tag(struct entry_pair tags, const char *name, struct error *err)
{
    const char *was = number_of(tags.before, name);
    const char *renamed = json_string_value(json_object_get(present_names(tags.now), was));
    if (renamed == NULL || text_equal(renamed, name) || number_of(tags.now, name) == NULL)
        return true;
    error_set(err, ERROR_BLOCKING,
              "the column \"%s\" of its tag table was renamed to \"%s\", and another has taken its name",
              name, renamed);
    return false;
}

/* A column of the table itself comes before a tag of the same name. */
static bool check_filtered_tag(struct entry_pair table, struct entry_pair tags, const char *name,
                               struct error *err)
{
    if (table.before == NULL || number_of(table.before, columns_present_name(table.before, name)) != NULL)
        return true;
    if (number_of(table.now, name) == NULL || number_of(tags.before, name) == NULL)
        return check_tag(tags, name, err);
    error_set(err, ERROR_BLOCKING,
              "where read \"%s\" in its tag table, and the table itself has got a column of that name", name);
    return false;
}

bool columns_check_tags(struct entry_pair table, struct entry_pair tags, const struct table_rule *rule,
                        struct error *err)
{
    struct arena arena = {0};
    struct names filtered = rules_filtered_columns(rule, &arena);
    bool ok = true;
    for (size_t i = 0; ok && i < filtered.count; i++)
        ok = check_filtered_tag(table, tags, filtered.items[i], err);
    for (size_t i = 0; ok && i < rule->tag_key.count; i++)
        ok = check_tag(tags, rule->tag_key.items[i], err);
    arena_free(&arena);
    if (!ok)
        error_hint(err,
                   "Undo that, or make sure that the rules name the columns that you mean. " INHERIT_HINT);
    return ok;
}

static void rename_list(const json_t *table, struct name_list *list, struct arena *arena)
{
    struct name_list renamed = {0};
    for (size_t i = 0; i < list->count; i++)
        rules_add_name(&renamed, arena_string(arena, columns_present_name(table, list->items[i])), arena);
    *list = renamed;
}

/* Withholding it would leave the target's column of that name as it is, while all else goes on. */
bool columns_check_displaced(const json_t *table, const struct table_rule *rule, struct error *err)
{
    const char *number;
    json_t *present;
    json_object_foreach (present_names(table), number, present) {
        const char *name = json_string_value(present);
        const char *withheld = former_name_with(table, number, NAME_WITHHELD);
        if (withheld == NULL || !rules_publish_column(rule, name) ||
            !(name_list_has(&rule->columns, name) || any_was_called(table, name, NAME_PUBLISHED)))
            continue;
        error_set(err, ERROR_BLOCKING,
                  "the column \"%s\" was left out as \"%s\", and has taken the name of one that is published",
                  name, withheld);
        error_hint(err, "To keep it back, leave \"%s\" out in the configuration too. " INHERIT_HINT, name);
        return false;
    }
    return true;
}

void columns_rename_in_rule(const json_t *table, struct table_rule *rule, struct arena *arena)
{
    if (former_names(table) == NULL)
        return;
    struct table_rule configured = *rule;
    rename_list(table, &rule->columns, arena);
    rename_list(table, &rule->primary_tags, arena);
    rename_list(table, &rule->tags, arena);
    if (rule->time != NULL)
        rule->time = (char *)arena_string(arena, columns_present_name(table, rule->time));
    if (rule->peer_column != NULL)
        rule->peer_column = (char *)arena_string(arena, columns_present_name(table, rule->peer_column));
    /* An exclusion whose column was renamed or dropped has done its work, and is no misspelling. */
    rule->exclude_columns = (struct name_list){0};
    for (size_t i = 0; i < configured.exclude_columns.count; i++)
        if (!any_was_called(table, configured.exclude_columns.items[i], NAME_WITHHELD))
            rules_add_name(&rule->exclude_columns, configured.exclude_columns.items[i], arena);
    const char *number;
    json_t *name;
    json_object_foreach (present_names(table), number, name) {
        const char *present = arena_string(arena, json_string_value(name));
        if (!columns_publish(table, &configured, number))
            rules_add_name(&rule->exclude_columns, present, arena);
        else if (rule->columns.count > 0)
            rules_add_name(&rule->columns, present, arena);
    }
}

const char *columns_find_inherited(const json_t *table, const struct table_rule *rule, const char **former)
{
    const char *number;
    json_t *name;
    json_object_foreach (present_names(table), number, name) {
        *former = former_name_with(table, number, NAME_WITHHELD);
        if (*former != NULL && rules_publish_column(rule, json_string_value(name)))
            return json_string_value(name);
    }
    return NULL;
}

bool columns_are_guarded(const json_t *table, const struct table_rule *rule)
{
    json_t *lists[] = {present_names(table), former_names(table)};
    const char *number;
    json_t *unused;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_object_foreach (lists[i], number, unused)
            if (!columns_publish(table, rule, number))
                return true;
    return rule->columns.count > 0;
}

/* Of the columns that have had this name, the one that has it now comes first, and a dropped one last. */
static const char *number_once_called(const json_t *table, const char *name)
{
    const char *found = number_of(table, name);
    const char *number;
    json_t *names;
    json_object_foreach (former_names(table), number, names)
        if (json_object_get(names, name) != NULL &&
            (found == NULL || json_object_get(present_names(table), found) == NULL))
            found = number;
    return found;
}

bool columns_know_name(const json_t *table, const char *name)
{
    return number_once_called(table, name) != NULL;
}

bool columns_publish_bound(const json_t *table, const struct table_rule *rule, const char *bound)
{
    if (bound[0] == '\0' || !columns_are_guarded(table, rule))
        return true;
    struct buffer name = {0};
    bool is_published = true;
    while (is_published && bound_next_column(&bound, &name)) {
        const char *number = number_once_called(table, buffer_text(&name));
        is_published = number != NULL && columns_publish(table, rule, number);
    }
    buffer_free(&name);
    return is_published;
}

static size_t place_in(const json_t *leaf, const char *name, size_t likeliest)
{
    size_t count = json_array_size(leaf);
    for (size_t i = 0; name != NULL && i < count; i++)
        if (text_equal(json_string_value(json_array_get(leaf, (likeliest + i) % count)), name))
            return (likeliest + i) % count;
    return SIZE_MAX;
}

struct column_match columns_match(const json_t *table, const json_t *leaf, const struct shape *sent,
                                  struct arena *arena)
{
    struct column_match match = {
        .numbers = (const char **)arena_zeroed(arena, sent->column_count * sizeof *match.numbers),
        .is_in_order = true};
    size_t next = 0;      /* the place in the leaf of the column that should follow */
    size_t strangers = 0; /* since the last that was found there */
    size_t found = 0;
    bool has_stranger = false;
    for (size_t i = 0; i < sent->column_count; i++) {
        const char *name = sent->columns[i].name;
        const char *number = number_once_called(table, name);
        match.numbers[i] = number != NULL ? arena_string(arena, number) : NULL;
        size_t place = place_in(
            leaf, number != NULL ? json_string_value(json_object_get(present_names(table), number)) : name,
            next);
        if (place == SIZE_MAX) {
            strangers += number == NULL;
            has_stranger |= number == NULL;
            continue;
        }
        match.is_in_order &= place >= next && place - next <= strangers;
        found++;
        next = place + 1;
        strangers = 0;
    }
    match.may_hide_one = has_stranger && (!json_is_array(leaf) || found < json_array_size(leaf));
    return match;
}
