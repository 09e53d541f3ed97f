#include "subscriber/member/member_status.h"

#include "core/base/clock.h"

static const char *const counts[] = {"bytes", "conflicts", "fallbacks", "reconciles"};

json_t *member_status_new(void)
{
    json_t *sum = json_pack("{sn sn s[] s[]}", "progress", "waiting_for", "tables", "partitions");
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(sum, counts[i], json_integer(0));
    return sum;
}

static void add_stale_tables(json_t *tables, const json_t *others)
{
    for (size_t i = 0; i < json_array_size(others); i++) {
        json_t *other = json_array_get(others, i);
        for (size_t n = 0; text_field(other, "doubt")[0] != '\0' && n < json_array_size(tables); n++) {
            json_t *table = json_array_get(tables, n);
            if (text_equal(text_field(table, "name"), text_field(other, "name")) &&
                text_field(table, "doubt")[0] == '\0')
                json_object_update_new(table, json_pack("{sO sO}", "doubt", json_object_get(other, "doubt"),
                                                        "state", json_object_get(other, "state")));
        }
    }
}

void member_status_add(json_t *sum, int partition, json_t *status)
{
    static const char *const firsts[] = {"progress", "waiting_for"};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(sum, counts[i],
                            json_integer(number_field(sum, counts[i]) + number_field(status, counts[i])));
    for (size_t i = 0; i < COUNT_OF(firsts); i++)
        if (json_is_null(json_object_get(sum, firsts[i])))
            json_object_set(sum, firsts[i], json_object_get(status, firsts[i]));
    if (json_array_size(json_object_get(sum, "tables")) == 0)
        json_object_set(sum, "tables", json_object_get(status, "tables"));
    else
        add_stale_tables(json_object_get(sum, "tables"), json_object_get(status, "tables"));
    json_array_append_new(json_object_get(sum, "partitions"), json_integer(partition));
    json_decref(status);
}

void member_standing_add(struct task_standing *sum, const struct task_standing *part)
{
    if (sum->state == TASK_STREAMING)
        sum->state = part->state;
    sum->is_held_up |= part->is_held_up;
    sum->lag_us = GREATER(sum->lag_us, part->lag_us);
    sum->changes += part->changes;
    sum->skipped += part->skipped;
}

void member_status_finish(json_t *sum, int64_t complete_through_us)
{
    const json_t *tables = json_object_get(sum, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        if (!json_is_null(json_object_get(table, "complete_through")))
            json_object_set_new(table, "complete_through", clock_to_json(complete_through_us));
    }
}
