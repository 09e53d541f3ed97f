#include "subscriber/engine/held.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "subscriber/answers.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/unasked.h"

#include <string.h>

/* A one-way feed brings a table's rows once, and only one that is listed can wait before them. */
bool held_is_possible(const struct subscriber *engine, const char *label, const struct error *cause)
{
    return cause->kind == ERROR_BLOCKING && engine->context.config->on_error == ON_ERROR_HOLD_TABLE &&
           (!engine->state->is_one_way || state_table(engine->state, label) != NULL);
}

static void log_held(const char *name, const char *label, struct error *shown)
{
    answers_address_fix(shown->hint, name);
    error_context(shown, "%s is blocked, and the other tables go on", label);
    log_failure(LOG_LEVEL_ERROR, shown);
    log_write(LOG_LEVEL_ERROR, "%s is blocked by error %s; it tries again on \"runnel resume %.*s\"", label,
              shown->id, (int)strcspn(name, "#"), name);
}

bool held_add(struct subscriber *engine, const char *label, const struct error *cause, bool waits,
              struct error *err)
{
    json_t *alone = NULL;
    struct error shown = *cause;
    if (shown.table[0] == '\0')
        error_table(&shown, label);
    waits |= engine->state->is_one_way;
    labels_add(&alone, label);
    json_t *tables = waits ? jobs_with_partners(engine, alone) : json_incref(alone);
    json_decref(alone);
    EACH_LABEL (tables, each) {
        struct table_status *table = state_table(engine->state, each);
        if (waits && table != NULL && !table_has_position(table))
            table->position = engine->state->marker;
        json_object_set_new_nocheck(engine->held, each,
                                    json_pack("{so sb}", "error", error_to_json(&shown), "waits", waits));
    }
    json_decref(tables);
    log_held(engine->context.config->name, label, &shown);
    lanes_close(engine);
    if (!engine_commit(engine, err))
        return false;
    status_show_held(&engine->status, engine->held);
    return true;
}

bool held_waits(const struct subscriber *engine, const char *label)
{
    return flag_field(json_object_get(engine->held, label), "waits");
}

void held_take_batch(struct subscriber *engine, const struct batch *batch)
{
    for (size_t i = 0; i < batch->notice_count; i++)
        if (batch->notices[i].kind == NOTICE_GONE &&
            json_object_del(engine->held, batch->notices[i].label) == 0)
            status_show_held(&engine->status, engine->held);
}

int64_t held_others_through_us(const struct subscriber *engine)
{
    const struct subscription_state *state = engine->state;
    int64_t time_us = state->heard_us;
    if (json_object_size(engine->held) == 0)
        return 0;
    /* Such a sink starts no copy and no repair while a table is held. */
    if (engine->sink->lists_all_at_once)
        return time_us;
    json_t *waiting = jobs_with_partners(engine, engine->held);
    EACH_LABEL (state->wanted, label)
        time_us = labels_have(waiting, label) ? time_us : 0;
    EACH_TABLE (state, table)
        if (!state_is_current(state, table) && !labels_have(waiting, table->label))
            time_us = LESSER(time_us, table->complete_us);
    json_decref(waiting);
    return state->wants_all ? 0 : time_us;
}

void held_tend(struct subscriber *engine)
{
    json_t *released = status_take_released(&engine->status);
    if (released == NULL)
        return;
    EACH_LABEL (released, label)
        if (json_object_del(engine->held, label) == 0)
            log_info("%s tries again", label);
    json_decref(released);
    engine->status.others_through_us = 0;
    /* The stream goes on as it is, for they are outside it or have no position. */
    lanes_close_catch_up(engine);
}

bool held_check_stream(struct subscriber *engine, struct error *err)
{
    const char *cause = NULL;
    if (!engine->state->is_one_way || engine->put_off_for == NULL || engine->catch_up.tables != NULL ||
        unasked_has_work(engine))
        return true;
    unasked_find_ahead(engine);
    EACH_TABLE (engine->state, table)
        if (lanes_may_catch_up(engine, table))
            return true;
    json_t *awaited = jobs_with_partners(engine, engine->put_off_for);
    EACH_LABEL (engine->held, label)
        cause = cause == NULL && labels_have(awaited, label) ? label : cause;
    json_decref(awaited);
    if (cause == NULL)
        return true;
    if (!engine_flush(engine, err))
        return false;
    error_from_json(json_object_get(json_object_get(engine->held, cause), "error"), ERROR_BLOCKING, err);
    error_context(err, "all tables wait for %s, since the source has renamed or replaced a table", cause);
    return false;
}
