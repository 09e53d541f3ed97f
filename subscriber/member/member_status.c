#include "subscriber/member/member_status.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "subscriber/answers.h"

#include <stdlib.h>

static const char *const counts[] = {"bytes", "conflicts", "fallbacks", "reconciles"};

json_t *member_status_new(void)
{
    json_t *sum = json_pack("{sn sn s[] s[]}", "progress", "waiting_for", "tables", "partitions");
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(sum, counts[i], json_integer(0));
    return sum;
}

static void rename_in_errors(const json_t *tables, const char *name)
{
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *error = json_object_get(json_array_get(tables, i), "error");
        if (text_field(error, "fix")[0] == '\0')
            continue;
        char *fix = memory_string(text_field(error, "fix"));
        answers_address_fix(fix, name);
        json_object_set_new(error, "fix", text_to_json(fix));
        free(fix);
    }
}

/* The greater, the more a person should know of it. */
static int trouble_of(const json_t *table)
{
    if (json_is_object(json_object_get(table, "error")))
        return 3;
    return text_field(table, "doubt")[0] != '\0' ? 2 : text_equal(text_field(table, "state"), "catching_up");
}

static void add_troubles(json_t *tables, const json_t *others)
{
    for (size_t i = 0; i < json_array_size(others); i++) {
        json_t *other = json_array_get(others, i);
        for (size_t n = 0; trouble_of(other) > 0 && n < json_array_size(tables); n++) {
            json_t *table = json_array_get(tables, n);
            if (text_equal(text_field(table, "name"), text_field(other, "name")) &&
                trouble_of(table) < trouble_of(other))
                json_object_update_new(table,
                                       json_pack("{sO sO sO}", "doubt", json_object_get(other, "doubt"),
                                                 "state", json_object_get(other, "state"), "error",
                                                 json_object_get(other, "error")));
        }
    }
}

void member_status_add(json_t *sum, int partition, const char *name, json_t *status)
{
    static const char *const firsts[] = {"progress", "waiting_for"};
    rename_in_errors(json_object_get(status, "tables"), name);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        json_object_set_new(sum, counts[i],
                            json_integer(number_field(sum, counts[i]) + number_field(status, counts[i])));
    for (size_t i = 0; i < COUNT_OF(firsts); i++)
        if (json_is_null(json_object_get(sum, firsts[i])))
            json_object_set(sum, firsts[i], json_object_get(status, firsts[i]));
    if (json_array_size(json_object_get(sum, "tables")) == 0)
        json_object_set(sum, "tables", json_object_get(status, "tables"));
    else
        add_troubles(json_object_get(sum, "tables"), json_object_get(status, "tables"));
    json_array_append_new(json_object_get(sum, "partitions"), json_integer(partition));
    json_decref(status);
}

void member_standing_add(struct task_standing *sum, const struct task_standing *part)
{
    if (sum->state == TASK_STREAMING)
        sum->state = part->state;
    sum->is_held_up |= part->is_held_up;
    sum->is_catching_up |= part->is_catching_up;
    sum->lag_us = GREATER(sum->lag_us, part->lag_us);
    sum->changes += part->changes;
    sum->skipped += part->skipped;
    sum->others_through_us =
        LESSER(sum->others_through_us, GREATER(part->others_through_us, part->complete_through_us));
}

void member_status_finish(json_t *sum, struct task_standing *standing, bool is_spread)
{
    const json_t *tables = json_object_get(sum, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        standing->blocked_tables += json_is_object(json_object_get(table, "error"));
        if (is_spread && !json_is_null(json_object_get(table, "complete_through")))
            json_object_set_new(table, "complete_through", clock_to_json(standing->complete_through_us));
    }
    if (standing->blocked_tables == 0)
        standing->others_through_us = 0;
    json_object_set_new(sum, "tables_blocked", json_integer(standing->blocked_tables));
}
