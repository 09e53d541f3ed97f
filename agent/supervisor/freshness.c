#include "agent/supervisor/freshness.h"

#include "core/base/attributes.h"
#include "core/base/text.h"

static bool is_working(enum task_state state)
{
    return state == TASK_STREAMING || state == TASK_COPYING || state == TASK_RECONCILING;
}

struct freshness freshness_start(int64_t complete_through_us, struct instant now)
{
    return (struct freshness){complete_through_us, now.steady_ms};
}

/* The time since it moved counts too, because the source's clock may be ahead of this one. */
static int64_t completeness_age_us(const struct freshness *freshness, struct instant now)
{
    int64_t age_us = freshness->complete_through_us != 0 ? now.wall_us - freshness->complete_through_us : 0;
    return GREATER(age_us, (now.steady_ms - freshness->moved_ms) * 1000);
}

void freshness_judge(struct freshness *freshness, struct task_standing *standing, struct instant now)
{
    int64_t through_us = standing->complete_through_us;
    if (through_us != 0 && through_us != freshness->complete_through_us)
        *freshness = (struct freshness){through_us, now.steady_ms};
    int64_t age_us = completeness_age_us(freshness, now);
    bool keeps_moving =
        standing->state == TASK_STREAMING && through_us != 0 && age_us <= FRESH_FOR_MS * 1000LL;
    if (!keeps_moving || standing->lag_us < 0)
        standing->lag_us = GREATER(age_us, standing->lag_us);
    if (!is_working(standing->state))
        standing->allowance_ms = 0;
}

void freshness_show_tables(json_t *status, enum task_state state)
{
    json_t *error = json_object_get(status, "error");
    const char *culprit = text_field(error, "table");
    const json_t *tables = json_object_get(status, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        json_t *table = json_array_get(tables, i);
        /* It is held by an error of its own, whatever becomes of the subscription. */
        if (json_is_object(json_object_get(table, "error")) &&
            text_equal(text_field(table, "state"), task_state_name(TASK_BLOCKED)))
            continue;
        bool is_named = culprit[0] != '\0' && (text_equal(text_field(table, "name"), culprit) ||
                                               text_equal(text_field(table, "into"), culprit));
        if (!is_working(state))
            json_object_set_new(table, "state", json_string(task_state_name(state)));
        json_object_set_new(table, "error", is_named ? json_deep_copy(error) : json_null());
    }
}
