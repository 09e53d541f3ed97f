#include "agent/supervisor/freshness.h"

#include "core/base/attributes.h"
#include "core/base/clock.h"

static int64_t complete_through_us(const json_t *status)
{
    return clock_from_json(json_object_get(status, "complete_through"));
}

static bool is_working(const json_t *status)
{
    const char *state = text_field(status, "state");
    return text_equal(state, "streaming") || text_equal(state, "copying") || text_equal(state, "reconciling");
}

struct freshness freshness_start(const json_t *record, struct instant now)
{
    return (struct freshness){complete_through_us(record), now.steady_ms};
}

/* The time since it moved counts too, because the source's clock may be ahead of this one. */
static double completeness_age_s(const struct freshness *freshness, struct instant now)
{
    int64_t age_us = freshness->complete_through_us != 0 ? now.wall_us - freshness->complete_through_us : 0;
    return (double)GREATER(age_us, (now.steady_ms - freshness->moved_ms) * 1000) / 1e6;
}

void freshness_show_lag(struct freshness *freshness, json_t *status, struct instant now)
{
    int64_t through_us = complete_through_us(status);
    if (through_us != 0 && through_us != freshness->complete_through_us)
        *freshness = (struct freshness){through_us, now.steady_ms};
    const json_t *delay = json_object_get(status, "lag_seconds");
    double age_s = completeness_age_s(freshness, now);
    bool keeps_moving = text_equal(text_field(status, "state"), "streaming") && through_us != 0 &&
                        age_s * 1000 <= FRESH_FOR_MS;
    if (!keeps_moving || !json_is_number(delay))
        json_object_set_new(status, "lag_seconds", json_real(GREATER(age_s, json_number_value(delay))));
    if (!is_working(status) || json_object_get(status, "lag_allowance_seconds") == NULL)
        json_object_set_new(status, "lag_allowance_seconds", json_real(0));
}

void freshness_show_tables(json_t *status)
{
    const char *state = text_field(status, "state");
    json_t *error = json_object_get(status, "error");
    const char *culprit = text_field(error, "table");
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        bool is_named = culprit[0] != '\0' && (text_equal(text_field(table, "name"), culprit) ||
                                               text_equal(text_field(table, "into"), culprit));
        if (!is_working(status))
            json_object_set_new(table, "state", json_string(state));
        json_object_set_new(table, "error", is_named ? json_deep_copy(error) : json_null());
    }
}
