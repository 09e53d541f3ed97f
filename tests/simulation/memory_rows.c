#include "tests/simulation/memory_rows.h"

#include "core/base/text.h"
#include "tests/simulation/target.h"

/* Zero for a value that is unchanged. */
static uint32_t number_in(struct bytes tuple, enum column column)
{
    struct value values[COLUMNS];
    uint32_t number = 0;
    REQUIRE(tuple_decode(tuple, values, COLUMNS), "a tuple is malformed");
    for (size_t i = 0; i < values[column].text.size; i++)
        number = 10 * number + (uint32_t)(values[column].text.data[i] - '0');
    return number;
}

/* NULL if the table takes no changes. */
static struct content *content_of(struct pending_rows *rows, const struct subscription_state *state,
                                  const char *label)
{
    size_t table = world_number(label);
    REQUIRE(!labels_have(state->claimed, label), "%s gets a change while a job has it", label);
    if (!table_takes_changes(state_table(state, label)))
        return NULL;
    if (!rows->is_written[table])
        rows->contents[table] = target.committed.tables[table].content;
    rows->is_written[table] = true;
    return &rows->contents[table];
}

static bool count_change(struct content *content, const struct change *change, struct refusal *refusal,
                         struct error *err)
{
    const char *label = change->shape->table->label;
    size_t table = world_number(label);
    enum obstacle obstacle = target.obstacles[table];
    uint32_t version =
        number_in(change->kind == RECORD_DELETE ? change->old_tuple : change->new_tuple, COLUMN_VERSION);
    REQUIRE(version == content->version + 1, "%s gets change %u after change %u", label, version,
            content->version);
    content->version = version;
    if ((obstacle != OBSTACLE_TO_CHANGES && obstacle != OBSTACLE_TO_FOLLOW) ||
        version < target.refused_from[table])
        return true;
    refusal->lsn = change->lsn;
    text_copy(refusal->table.text, sizeof refusal->table.text, label);
    return target_refuse(table, err);
}

static void write_row(struct content *content, const struct folded_row *folded)
{
    struct row *row = &content->rows[number_in(folded->tuple, COLUMN_KEY)];
    uint32_t large = number_in(folded->tuple, COLUMN_LARGE);
    if ((folded->actions & ROW_DELETE) != 0)
        *row = (struct row){0};
    if ((folded->actions & (ROW_INSERT | ROW_UPDATE)) != 0)
        *row = (struct row){number_in(folded->tuple, COLUMN_VERSION), large != 0 ? large : row->large};
}

bool memory_rows_apply(struct pending_rows *rows, const struct subscription_state *state,
                       const struct batch *batch, struct refusal *refusal, struct error *err)
{
    for (size_t i = 0; i < batch->change_count; i++) {
        struct content *content = content_of(rows, state, batch->changes[i].shape->table->label);
        if (content != NULL && !count_change(content, &batch->changes[i], refusal, err))
            return false;
    }
    for (size_t i = 0; i < batch->step_count; i++) {
        const struct row_set *set = batch->steps[i].set;
        REQUIRE(set != NULL, "a change that keeps its key is not folded");
        struct content *content = content_of(rows, state, set->shape->table->label);
        for (size_t n = 0; content != NULL && n < set->count; n++)
            write_row(content, set->rows[n]);
    }
    return true;
}
