#include "subscriber/engine/held.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "subscriber/engine/lanes.h"

bool held_is_possible(const struct subscriber *engine, const struct error *cause)
{
    return cause->kind == ERROR_BLOCKING && engine->context.config->on_error == ON_ERROR_HOLD_TABLE &&
           !feed_is_one_way(engine->context.feed);
}

bool held_add(struct subscriber *engine, const char *label, const struct error *cause, bool waits,
              struct error *err)
{
    json_t *tables = NULL;
    struct error shown = *cause;
    labels_add(&tables, label);
    if (waits && engine->sink->ask->add_partners != NULL)
        engine->sink->ask->add_partners(engine->sink, tables);
    EACH_LABEL (tables, each) {
        struct table_status *table = state_table(engine->state, each);
        if (waits && table != NULL && !table_has_position(table))
            table->position = engine->state->marker;
        json_object_set_new_nocheck(engine->held, each,
                                    json_pack("{so sb}", "error", error_to_json(cause), "waits", waits));
    }
    json_decref(tables);
    error_context(&shown, "%s is blocked, and the other tables go on", label);
    log_failure(LOG_LEVEL_ERROR, &shown);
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

void held_tend(struct subscriber *engine)
{
    if (!atomic_exchange(&engine->wants_resume, false) || json_object_size(engine->held) == 0)
        return;
    json_object_clear(engine->held);
    status_show_held(&engine->status, engine->held);
    lanes_close(engine);
}
