#include "publisher/filter/layout.h"

/* Where the source sent a column of the tag table when the plan was made. */
static size_t planned_position(const json_t *tag_table, const char *name)
{
    size_t position = 0;
    const char *other;
    json_t *column;
    json_object_foreach (json_object_get(tag_table, "columns"), other, column) {
        if (text_equal(other, name))
            break;
        position += flag_field(column, "is_sent");
    }
    return position;
}

/* `tag_table` is given for its own messages, in which a name at another place may be another column's. */
static struct pick pick_column(struct layout *layout, const struct shape *sent, const json_t *tag_table,
                               const char *name)
{
    size_t position = shape_find_column(sent, name);
    if (position < sent->column_count && (tag_table == NULL || position == planned_position(tag_table, name)))
        return (struct pick){position, layout->is_full || sent->columns[position].is_key};
    layout->lacks_column = true;
    return (struct pick){NOWHERE, false};
}

struct layout layout_find(const struct plan *plan, const struct shape *sent, bool is_tag_table,
                          struct arena *arena)
{
    const struct name_list *key = is_tag_table ? &plan->rule.tag_key : &plan->rule.primary_tags;
    const json_t *tag_table = is_tag_table ? plan->tag_table : NULL;
    struct layout layout = {.columns = arena_take(arena, plan->columns.count * sizeof(struct pick)),
                            .series = arena_take(arena, plan->rule.tag_key.count * sizeof(struct pick)),
                            .is_full = sent->identity == IDENTITY_FULL};
    for (size_t i = 0; i < plan->columns.count; i++)
        layout.columns[i] = plan->is_tag[i] == is_tag_table
                                ? pick_column(&layout, sent, tag_table, plan->columns.items[i])
                                : (struct pick){NOWHERE, false};
    for (size_t i = 0; i < plan->rule.tag_key.count; i++)
        layout.series[i] = pick_column(&layout, sent, tag_table, key->items[i]);
    return layout;
}
