#include "publisher/filter/sieve.h"

#include "core/base/memory.h"

#include <stdlib.h>

#define MAX_SERIES_DOUBTS 1000 /* in one transaction */
/* A map keeps the keys and tags that have gone, so it is loaded afresh once it has doubled, plus this. */
#define MAP_SLACK (16 * MIB)
#define SERIES_LOST UINT32_MAX

struct sieve *sieve_new(struct plan *plan)
{
    struct sieve *sieve = memory_new(sizeof *sieve);
    sieve->plan = plan;
    sieve->values = memory_new(plan->columns.count * sizeof *sieve->values);
    return sieve;
}

void sieve_drop_map(struct sieve *sieve)
{
    tag_map_free(sieve->map);
    free(sieve->loaded.open_xids);
    sieve->map = NULL;
    sieve->loaded = (struct load_point){0};
}

void sieve_free(struct sieve *sieve)
{
    if (sieve == NULL)
        return;
    sieve_drop_map(sieve);
    plan_free(sieve->plan);
    buffer_free(&sieve->old_key);
    buffer_free(&sieve->new_key);
    buffer_free(&sieve->tags);
    free(sieve->values);
    free(sieve);
}

static enum verdict test(struct sieve *sieve)
{
    return sieve->plan->predicate != NULL ? predicate_test(sieve->plan->predicate, sieve->values)
                                          : VERDICT_IN;
}

/* Writes a series' key as a tuple. It is NULL if any part is, and else unchanged if any part is not known. */
static enum value_state read_key(const struct sieve *sieve, const struct layout *layout,
                                 const struct message *message, bool is_old, struct buffer *key)
{
    enum value_state state = VALUE_TEXT;
    key->size = 0;
    for (size_t i = 0; i < sieve->plan->rule.tag_key.count; i++) {
        struct value value = is_old ? layout_before(layout, layout->series[i], message)
                                    : layout_after(layout, layout->series[i], message);
        state = LESSER(state, value.state);
        tuple_add(key, &value);
    }
    return state;
}

static void read_values(struct sieve *sieve, const struct layout *layout, const struct message *message,
                        bool is_old)
{
    for (size_t i = 0; i < sieve->plan->columns.count; i++)
        sieve->values[i] = is_old ? layout_before(layout, layout->columns[i], message)
                                  : layout_after(layout, layout->columns[i], message);
}

/* Gives the tags that are not known their values from the map. */
static void recall_tags(struct sieve *sieve, uint32_t number)
{
    struct reader in = reader_of(tag_map_tags(sieve->map, number));
    for (size_t i = 0; i < sieve->plan->columns.count; i++) {
        if (!sieve->plan->is_tag[i])
            continue;
        struct value value = {(enum value_state)reader_u8(&in), {"", 0}};
        value.text = reader_counted(&in);
        if (sieve->values[i].state == VALUE_UNCHANGED)
            sieve->values[i] = value;
    }
}

/* ---- Rows of the table ---- */

static enum verdict judge_row(struct sieve *sieve, const struct layout *layout, const struct message *message,
                              bool is_old)
{
    read_values(sieve, layout, message, is_old);
    if (sieve->map == NULL)
        return test(sieve);
    enum value_state key = read_key(sieve, layout, message, is_old, &sieve->new_key);
    if (key != VALUE_TEXT)
        return key == VALUE_NULL || test(sieve) == VERDICT_OUT ? VERDICT_OUT : VERDICT_UNKNOWN;
    uint32_t state = tag_map_get(sieve->map, buffer_bytes(&sieve->new_key));
    if (state == SERIES_OUT || state == SERIES_IN)
        return state == SERIES_IN ? VERDICT_IN : VERDICT_OUT;
    recall_tags(sieve, state);
    return test(sieve);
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

void sieve_judge(struct sieve *sieve, const struct layout *layout, const struct message *message,
                 struct judgement *judgement)
{
    if (message->kind != MESSAGE_INSERT)
        judgement->before = judge_row(sieve, layout, message, true);
    if (message->kind != MESSAGE_DELETE)
        judgement->after = judge_row(sieve, layout, message, false);
    /* A series that has crossed the filter may not have been reconciled yet. */
    judgement->may_be_absent = sieve->map != NULL;
    judgement->stays_put = message->kind == MESSAGE_UPDATE && judgement->after == VERDICT_UNKNOWN &&
                           !layout->lacks_column &&
                           are_kept(layout, layout->columns, sieve->plan->columns.count, message) &&
                           are_kept(layout, layout->series, sieve->plan->rule.tag_key.count, message);
}

/* ---- Rows of the tag table ---- */

static size_t count_unknown_tags(const struct sieve *sieve, size_t *tag_count)
{
    size_t unknown = 0;
    *tag_count = 0;
    for (size_t i = 0; i < sieve->plan->columns.count; i++) {
        *tag_count += sieve->plan->is_tag[i];
        unknown += sieve->plan->is_tag[i] && sieve->values[i].state == VALUE_UNCHANGED;
    }
    return unknown;
}

/* The state of a series with the tags in `values`, whose state was `before`. Either may be SERIES_LOST. */
static uint32_t state_of(struct sieve *sieve, uint32_t before)
{
    size_t tag_count;
    size_t unknown = count_unknown_tags(sieve, &tag_count);
    if (unknown > 0 && unknown == tag_count)
        return before;
    if (unknown > 0 && before > SERIES_IN && before != SERIES_LOST) {
        recall_tags(sieve, before);
        unknown = 0;
    }
    enum verdict verdict = test(sieve);
    if (verdict != VERDICT_UNKNOWN)
        return verdict == VERDICT_IN ? SERIES_IN : SERIES_OUT;
    if (unknown > 0)
        return SERIES_LOST;
    buffer_reset(&sieve->tags);
    for (size_t i = 0; i < sieve->plan->columns.count; i++) {
        if (sieve->plan->is_tag[i]) {
            buffer_add_byte(&sieve->tags, (int)sieve->values[i].state);
            buffer_add_counted(&sieve->tags, sieve->values[i].text);
        }
    }
    return tag_map_number(sieve->map, buffer_bytes(&sieve->tags));
}

void sieve_load_series(struct sieve *sieve, const struct value *row)
{
    sieve->new_key.size = 0;
    for (size_t i = 0; i < sieve->plan->rule.tag_key.count; i++, row++) {
        if (row->state == VALUE_NULL)
            return;
        tuple_add(&sieve->new_key, row);
    }
    for (size_t i = 0; i < sieve->plan->columns.count; i++)
        sieve->values[i] = sieve->plan->is_tag[i] ? *row++ : UNKNOWN_VALUE;
    tag_map_put(sieve->map, buffer_bytes(&sieve->new_key), state_of(sieve, SERIES_LOST));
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

/* With no key, or after too many, it doubts all series, and that once. */
static void doubt(struct sieve *sieve, const struct buffer *key, struct series_doubts *doubts)
{
    if (sieve->doubt_count > MAX_SERIES_DOUBTS)
        return;
    if (key == NULL || sieve->doubt_count == MAX_SERIES_DOUBTS) {
        sieve->doubt_count = MAX_SERIES_DOUBTS + 1;
        doubts->texts[doubts->count++] = memory_string("");
        return;
    }
    sieve->doubt_count++;
    json_t *texts = json_array();
    for (struct reader in = reader_of(buffer_bytes(key)); in.left > 0;) {
        struct bytes text = reader_bytes(&in, (size_t)(reader_varint(&in) - VALUE_TEXT));
        json_array_append_new(texts, json_stringn_nocheck(text.data, text.size));
    }
    char *dumped = json_dumps(texts, JSON_COMPACT);
    doubts->texts[doubts->count++] = dumped != NULL ? dumped : memory_string("");
    json_decref(texts);
}

/* Which of a change's two keys name a series that may have crossed the filter. */
struct crossing {
    bool has_old;
    bool has_new;
};

/* `keys` says which keys the change has; the answer has those whose state changed. */
static struct crossing change_map(struct sieve *sieve, const struct layout *layout,
                                  const struct message *message, struct crossing keys, bool keeps_key)
{
    struct bytes old_key = buffer_bytes(&sieve->old_key);
    uint32_t after = SERIES_OUT;
    if (keys.has_new) {
        read_values(sieve, layout, message, false);
        after = state_of(sieve, keys.has_old ? tag_map_get(sieve->map, old_key) : SERIES_LOST);
    }
    if (after == SERIES_LOST || layout->lacks_column) {
        sieve_drop_map(sieve);
        return keys;
    }
    keys.has_old = keys.has_old && !keeps_key && tag_map_put(sieve->map, old_key, SERIES_OUT);
    keys.has_new = keys.has_new && tag_map_put(sieve->map, buffer_bytes(&sieve->new_key), after);
    if (tag_map_bytes(sieve->map) > LESSER(2 * sieve->loaded_bytes + MAP_SLACK, TAG_MAP_MAX_BYTES))
        sieve_drop_map(sieve);
    return keys;
}

static bool may_pass(const struct sieve *sieve, const struct buffer *key)
{
    return sieve->map != NULL && tag_map_get(sieve->map, buffer_bytes(key)) != SERIES_OUT;
}

struct series_doubts sieve_follow(struct sieve *sieve, const struct layout *layout,
                                  const struct message *message, const struct commit *transaction)
{
    struct series_doubts doubts = {0};
    if (sieve->doubted_lsn != transaction->lsn)
        sieve->doubt_count = 0;
    sieve->doubted_lsn = transaction->lsn;
    bool is_news = sieve->map != NULL && !was_loaded(&sieve->loaded, transaction);
    enum value_state old_key = VALUE_NULL;
    enum value_state new_key = VALUE_NULL;
    if (message != NULL && message->kind != MESSAGE_INSERT)
        old_key = read_key(sieve, layout, message, true, &sieve->old_key);
    if (message != NULL && message->kind != MESSAGE_DELETE)
        new_key = read_key(sieve, layout, message, false, &sieve->new_key);
    if (message == NULL || old_key == VALUE_UNCHANGED || new_key == VALUE_UNCHANGED) {
        if (is_news)
            sieve_drop_map(sieve);
        doubt(sieve, NULL, &doubts);
        return doubts;
    }
    struct crossing keys = {old_key == VALUE_TEXT, new_key == VALUE_TEXT};
    bool keeps_key = keys.has_old && keys.has_new &&
                     bytes_equal(buffer_bytes(&sieve->old_key), buffer_bytes(&sieve->new_key));
    if (is_news)
        keys = change_map(sieve, layout, message, keys, keeps_key);
    /* A key is named only if its series is known to be in, or to have been. One that is out now may have been
     * in, unless this change gave it its first tags. */
    bool has_crossed = is_news && sieve->map != NULL;
    if (keys.has_old && !keeps_key)
        doubt(sieve, has_crossed || may_pass(sieve, &sieve->old_key) ? &sieve->old_key : NULL, &doubts);
    if (keys.has_new && (has_crossed || may_pass(sieve, &sieve->new_key)))
        doubt(sieve, &sieve->new_key, &doubts);
    else if (keys.has_new && (keeps_key || sieve->map == NULL))
        doubt(sieve, NULL, &doubts);
    return doubts;
}
