/* Removing a subscription. */
#include "core/base/file.h"
#include "subscriber/sinks/postgres/sink.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

/* The backend of a task that was just stopped may hold the lock a moment longer. */
#define LOCK_TRIES 40
#define LOCK_PAUSE_MS 50

static bool lock_patiently(struct pg *pg, const char *name, struct error *err)
{
    int no_holder = 0;
    for (int tries = 1; !target_state_lock(pg, name, &no_holder, err); tries++) {
        if (tries == LOCK_TRIES || !stop_sleep(pg->stop, LOCK_PAUSE_MS)) {
            error_hint(err, "Stop that agent first.");
            return false;
        }
    }
    return true;
}

bool postgres_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                   const struct stop *stop, json_t *removed, struct error *err)
{
    struct target target;
    struct target_state state = {.config = config};
    bool ok = target_open(&target, config, stop, err) && target_state_load(target.pg, &state, err);
    if (ok && state.exists) {
        json_array_append_new(removed,
                              json_string("the subscription's records in the target's schema \"runnel\""));
        ok = dry_run || (lock_patiently(target.pg, config->name, err) &&
                         target_state_drop(target.pg, config->name, err));
    }
    target_state_free(&state);
    target_close(&target);
    if (!ok || !file_exists(folder))
        return ok;
    json_array_append_new(removed, json_string("the subscription's state"));
    return dry_run || file_remove(folder, err);
}
