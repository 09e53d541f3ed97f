#include "publisher/capture/projection.h"

#include "publisher/catalog/catalog.h"
#include "publisher/rules.h"

static bool is_published(const struct projection_input *input, const char *name, const char *number,
                         bool is_guarded)
{
    if (field_lists(input->member, "own_columns", name))
        return false;
    if (number != NULL)
        return columns_publish(input->history, input->rule, number);
    return !is_guarded && rules_publish_column(input->rule, name);
}

struct projection projection_apply(const struct projection_input *input, struct shape *shape,
                                   struct arena *arena)
{
    struct column_match match = columns_match(input->history, input->leaf_columns, shape, arena);
    bool is_guarded = columns_are_guarded(input->history, input->rule);
    size_t *positions = arena_take(arena, shape->column_count * sizeof *positions);
    struct projection projection = {
        .sent_count = shape->column_count,
        .positions = positions,
        .numbers = match.numbers,
        .has_strange_names = !match.is_in_order,
        .is_unsafe = (is_guarded || rules_filter_rows(input->rule) || input->rule->peer_column != NULL) &&
                     (!match.is_in_order || match.may_hide_one)};
    struct shape_column *kept = arena_take(arena, shape->column_count * sizeof *kept);
    shape->column_count = 0;
    for (size_t i = 0; i < projection.sent_count; i++) {
        if (is_published(input, shape->columns[i].name, match.numbers[i], is_guarded)) {
            positions[shape->column_count] = i;
            kept[shape->column_count++] = shape->columns[i];
        } else if (shape->columns[i].is_key) {
            shape->identity = IDENTITY_NONE;
        }
    }
    shape->columns = kept;
    return projection;
}

struct shape projection_rename(const struct projection *projection, const struct shape *sent,
                               const json_t *history, struct arena *arena)
{
    struct shape renamed = *sent;
    renamed.columns = arena_take(arena, sent->column_count * sizeof *renamed.columns);
    for (size_t i = 0; i < sent->column_count; i++) {
        const char *number = projection->numbers[i];
        renamed.columns[i] = sent->columns[i];
        renamed.columns[i].name =
            number != NULL ? text_field(json_object_get(history, "column_names"), number) : "";
    }
    return renamed;
}
