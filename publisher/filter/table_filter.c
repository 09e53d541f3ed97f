#include "publisher/filter/table_filter.h"

#include "core/base/memory.h"

#include <stdlib.h>

#define MAX_SERIES_NOTICES 1000 /* in one transaction */
/* A map keeps the keys and tags that have gone, so it is loaded afresh once it has doubled, plus this. */
#define MAP_SLACK (16 * MIB)
#define SERIES_LOST UINT32_MAX

struct table_filter *table_filter_new(struct plan *plan)
{
    struct table_filter *table_filter = memory_new(sizeof *table_filter);
    table_filter->plan = plan;
    table_filter->values = memory_new(plan->columns.count * sizeof *table_filter->values);
    return table_filter;
}

void table_filter_drop_map(struct table_filter *table_filter)
{
    tag_map_free(table_filter->map);
    free(table_filter->loaded.open_xids);
    table_filter->map = NULL;
    table_filter->loaded = (struct load_point){0};
}

void table_filter_free(struct table_filter *table_filter)
{
    if (table_filter == NULL)
        return;
    table_filter_drop_map(table_filter);
    plan_free(table_filter->plan);
    buffer_free(&table_filter->old_key);
    buffer_free(&table_filter->new_key);
    buffer_free(&table_filter->tags);
    free(table_filter->values);
    free(table_filter);
}

static enum verdict test(struct table_filter *table_filter)
{
    return table_filter->plan->predicate != NULL
               ? predicate_test(table_filter->plan->predicate, table_filter->values)
               : VERDICT_IN;
}

/* Writes a series' key as a tuple. It is NULL if any part is, and else unchanged if any part is not known. */
static enum value_state read_key(const struct table_filter *table_filter, const struct layout *layout,
                                 const struct message *message, bool is_old, struct buffer *key)
{
    enum value_state state = VALUE_TEXT;
    key->size = 0;
    for (size_t i = 0; i < table_filter->plan->rule.tag_key.count; i++) {
        struct value value = is_old ? layout_before(layout, layout->series[i], message)
                                    : layout_after(layout, layout->series[i], message);
        state = LESSER(state, value.state);
        tuple_add(key, &value);
    }
    return state;
}

static void read_values(struct table_filter *table_filter, const struct layout *layout,
                        const struct message *message, bool is_old)
{
    for (size_t i = 0; i < table_filter->plan->columns.count; i++)
        table_filter->values[i] = is_old ? layout_before(layout, layout->columns[i], message)
                                         : layout_after(layout, layout->columns[i], message);
}

/* Gives the tags that are not known their values from the map. */
static void recall_tags(struct table_filter *table_filter, uint32_t number)
{
    struct reader in = reader_of(tag_map_tags(table_filter->map, number));
    for (size_t i = 0; i < table_filter->plan->columns.count; i++) {
        if (!table_filter->plan->is_tag[i])
            continue;
        struct value value = {(enum value_state)reader_u8(&in), {"", 0}};
        value.text = reader_counted(&in);
        if (table_filter->values[i].state == VALUE_UNCHANGED)
            table_filter->values[i] = value;
    }
}

/* ---- Rows of the table ---- */

static enum verdict judge_row(struct table_filter *table_filter, const struct layout *layout,
                              const struct message *message, bool is_old)
{
    read_values(table_filter, layout, message, is_old);
    if (table_filter->map == NULL)
        return test(table_filter);
    enum value_state key = read_key(table_filter, layout, message, is_old, &table_filter->new_key);
    if (key != VALUE_TEXT)
        return key == VALUE_NULL || test(table_filter) == VERDICT_OUT ? VERDICT_OUT : VERDICT_UNKNOWN;
    uint32_t state = tag_map_get(table_filter->map, buffer_bytes(&table_filter->new_key));
    if (state == SERIES_OUT || state == SERIES_IN)
        return state == SERIES_IN ? VERDICT_IN : VERDICT_OUT;
    recall_tags(table_filter, state);
    return test(table_filter);
}

static bool are_kept(const struct layout *layout, const struct pick *picks, size_t count,
                     const struct message *message)
{
    for (size_t i = 0; i < count; i++) {
        struct value before = layout_before(layout, picks[i], message);
        struct value after = layout_after(layout, picks[i], message);
        if (!value_equal(&before, &after))
            return false;
    }
    return true;
}

void table_filter_judge(struct table_filter *table_filter, const struct layout *layout,
                        const struct message *message, struct judgement *judgement)
{
    if (message->kind != MESSAGE_INSERT)
        judgement->before = judge_row(table_filter, layout, message, true);
    if (message->kind != MESSAGE_DELETE)
        judgement->after = judge_row(table_filter, layout, message, false);
    /* A series that has crossed the filter may not have been reconciled yet. */
    judgement->may_be_absent = table_filter->map != NULL;
    judgement->stays_put = message->kind == MESSAGE_UPDATE && judgement->after == VERDICT_UNKNOWN &&
                           !layout->lacks_column &&
                           are_kept(layout, layout->columns, table_filter->plan->columns.count, message) &&
                           are_kept(layout, layout->series, table_filter->plan->rule.tag_key.count, message);
}

/* ---- Rows of the tag table ---- */

static size_t count_unknown_tags(const struct table_filter *table_filter, size_t *tag_count)
{
    size_t unknown = 0;
    *tag_count = 0;
    for (size_t i = 0; i < table_filter->plan->columns.count; i++) {
        *tag_count += table_filter->plan->is_tag[i];
        unknown += table_filter->plan->is_tag[i] && table_filter->values[i].state == VALUE_UNCHANGED;
    }
    return unknown;
}

/* The state of a series with the tags in `values`, whose state was `before`. Either may be SERIES_LOST. */
static uint32_t state_of(struct table_filter *table_filter, uint32_t before)
{
    size_t tag_count;
    size_t unknown = count_unknown_tags(table_filter, &tag_count);
    if (unknown > 0 && unknown == tag_count)
        return before;
    if (unknown > 0 && before > SERIES_IN && before != SERIES_LOST) {
        recall_tags(table_filter, before);
        unknown = 0;
    }
    enum verdict verdict = test(table_filter);
    if (verdict != VERDICT_UNKNOWN)
        return verdict == VERDICT_IN ? SERIES_IN : SERIES_OUT;
    if (unknown > 0)
        return SERIES_LOST;
    buffer_reset(&table_filter->tags);
    for (size_t i = 0; i < table_filter->plan->columns.count; i++) {
        if (table_filter->plan->is_tag[i]) {
            buffer_add_byte(&table_filter->tags, (int)table_filter->values[i].state);
            buffer_add_counted(&table_filter->tags, table_filter->values[i].text);
        }
    }
    return tag_map_number(table_filter->map, buffer_bytes(&table_filter->tags));
}

void table_filter_load_series(struct table_filter *table_filter, const struct value *row)
{
    table_filter->new_key.size = 0;
    for (size_t i = 0; i < table_filter->plan->rule.tag_key.count; i++, row++) {
        if (row->state == VALUE_NULL)
            return;
        tuple_add(&table_filter->new_key, row);
    }
    for (size_t i = 0; i < table_filter->plan->columns.count; i++)
        table_filter->values[i] = table_filter->plan->is_tag[i] ? *row++ : UNKNOWN_VALUE;
    tag_map_put(table_filter->map, buffer_bytes(&table_filter->new_key), state_of(table_filter, SERIES_LOST));
}

static bool was_loaded(const struct load_point *loaded, const struct commit *transaction)
{
    if (transaction->lsn >= loaded->lsn || (int32_t)(transaction->xid - loaded->next_xid) >= 0)
        return false;
    for (size_t i = 0; i < loaded->open_count; i++)
        if (loaded->open_xids[i] == transaction->xid)
            return false;
    return true;
}

/* With no key, or after too many, it marks all series stale, and that once. */
static void stale_reason(struct table_filter *table_filter, const struct buffer *key,
                         struct series_notices *stale_notices)
{
    if (table_filter->stale_count > MAX_SERIES_NOTICES)
        return;
    if (key == NULL || table_filter->stale_count == MAX_SERIES_NOTICES) {
        table_filter->stale_count = MAX_SERIES_NOTICES + 1;
        stale_notices->texts[stale_notices->count++] = memory_string("");
        return;
    }
    table_filter->stale_count++;
    json_t *texts = json_array();
    for (struct reader in = reader_of(buffer_bytes(key)); in.left > 0;) {
        struct bytes text = reader_bytes(&in, (size_t)(reader_varint(&in) - VALUE_TEXT));
        json_array_append_new(texts, json_stringn_nocheck(text.data, text.size));
    }
    char *dumped = json_dumps(texts, JSON_COMPACT);
    stale_notices->texts[stale_notices->count++] = dumped != NULL ? dumped : memory_string("");
    json_decref(texts);
}

/* Which of a change's two keys name a series that may have crossed the filter. */
struct crossing {
    bool has_old;
    bool has_new;
};

/* `keys` says which keys the change has; the answer has those whose state changed. */
static struct crossing change_map(struct table_filter *table_filter, const struct layout *layout,
                                  const struct message *message, struct crossing keys, bool keeps_key)
{
    struct bytes old_key = buffer_bytes(&table_filter->old_key);
    uint32_t after = SERIES_OUT;
    if (keys.has_new) {
        read_values(table_filter, layout, message, false);
        after = state_of(table_filter, keys.has_old ? tag_map_get(table_filter->map, old_key) : SERIES_LOST);
    }
    if (after == SERIES_LOST || layout->lacks_column) {
        table_filter_drop_map(table_filter);
        return keys;
    }
    keys.has_old = keys.has_old && !keeps_key && tag_map_put(table_filter->map, old_key, SERIES_OUT);
    keys.has_new =
        keys.has_new && tag_map_put(table_filter->map, buffer_bytes(&table_filter->new_key), after);
    if (tag_map_bytes(table_filter->map) >
        LESSER(2 * table_filter->loaded_bytes + MAP_SLACK, TAG_MAP_MAX_BYTES))
        table_filter_drop_map(table_filter);
    return keys;
}

static bool may_pass(const struct table_filter *table_filter, const struct buffer *key)
{
    return table_filter->map != NULL && tag_map_get(table_filter->map, buffer_bytes(key)) != SERIES_OUT;
}

struct series_notices table_filter_follow(struct table_filter *table_filter, const struct layout *layout,
                                          const struct message *message, const struct commit *transaction)
{
    struct series_notices stale_notices = {0};
    if (table_filter->stale_lsn != transaction->lsn)
        table_filter->stale_count = 0;
    table_filter->stale_lsn = transaction->lsn;
    bool is_news = table_filter->map != NULL && !was_loaded(&table_filter->loaded, transaction);
    enum value_state old_key = VALUE_NULL;
    enum value_state new_key = VALUE_NULL;
    if (message != NULL && message->kind != MESSAGE_INSERT)
        old_key = read_key(table_filter, layout, message, true, &table_filter->old_key);
    if (message != NULL && message->kind != MESSAGE_DELETE)
        new_key = read_key(table_filter, layout, message, false, &table_filter->new_key);
    if (message == NULL || old_key == VALUE_UNCHANGED || new_key == VALUE_UNCHANGED) {
        if (is_news)
            table_filter_drop_map(table_filter);
        stale_reason(table_filter, NULL, &stale_notices);
        return stale_notices;
    }
    struct crossing keys = {old_key == VALUE_TEXT, new_key == VALUE_TEXT};
    bool keeps_key = keys.has_old && keys.has_new &&
                     bytes_equal(buffer_bytes(&table_filter->old_key), buffer_bytes(&table_filter->new_key));
    if (is_news)
        keys = change_map(table_filter, layout, message, keys, keeps_key);
    /* A key is named only if its series is known to be in, or to have been. One that is out now may have been
     * in, unless this change gave it its first tags. */
    bool has_crossed = is_news && table_filter->map != NULL;
    if (keys.has_old && !keeps_key)
        stale_reason(table_filter,
                     has_crossed || may_pass(table_filter, &table_filter->old_key) ? &table_filter->old_key
                                                                                   : NULL,
                     &stale_notices);
    if (keys.has_new && (has_crossed || may_pass(table_filter, &table_filter->new_key)))
        stale_reason(table_filter, &table_filter->new_key, &stale_notices);
    else if (keys.has_new && (keeps_key || table_filter->map == NULL))
        stale_reason(table_filter, NULL, &stale_notices);
    return stale_notices;
}
