#include "subscriber/binding.h"

#include "checkpoint/state.h"
#include "core/base/memory.h"
#include "core/pg/url.h"
#include "subscriber/subscriber.h"

#include <stdlib.h>

#define FILE_NAME "target.json"

static void ask_about_new_target(const json_t *saved, const struct subscription_config *config,
                                 uint64_t target_id, struct error *err)
{
    char *was = url_label(text_field(saved, "url"));
    char *is = url_label(config->target);
    error_set(err, ERROR_BLOCKING, "the target is not the database that was written so far");
    error_identify(err, "new target %llu", (unsigned long long)target_id);
    error_detail(
        err, "This state folder is bound to the database that was at %s. %s is another cluster or database.",
        was, is);
    if (text_equal(was, is))
        error_hint(
            err, "If the target was replaced, run \"runnel resume %s --accept %s\" to copy everything to it.",
            config->name, err->id);
    else
        error_hint(err, "If the URL is wrong, correct it. For another target, use another --state folder and "
                        "--name, or drop this subscription first.");
    free(is);
    free(was);
}

bool target_binding_check(const char *folder, struct pg *pg, const struct target_state *state,
                          bool *is_replaced, struct error *err)
{
    struct pg_identity target;
    json_t *saved;
    *is_replaced = false;
    if (!pg_identify(pg, &target, err) || !state_load(folder, FILE_NAME, &saved, err))
        return false;
    *is_replaced = number_field(saved, "target_id") != 0 && !state->exists &&
                   (uint64_t)number_field(saved, "target_id") != pg_database_id(&target);
    if (*is_replaced)
        ask_about_new_target(saved, state->config, pg_database_id(&target), err);
    json_decref(saved);
    return !*is_replaced;
}

static bool save(const char *folder, uint64_t target_id, const char *url, const char *from, struct error *err)
{
    json_t *saved;
    if (!state_load(folder, FILE_NAME, &saved, err))
        return false;
    json_t *current = json_pack("{sI so so si}", "target_id", (json_int_t)target_id, "url", text_to_json(url),
                                "from", text_to_json(from), "version", STATE_VERSION);
    /* Not written without need: the disk may be full, and applying is what frees it. */
    bool ok = json_equal(saved, current) || state_save(folder, FILE_NAME, current, err);
    json_decref(current);
    json_decref(saved);
    return ok;
}

bool target_binding_save(const char *folder, struct pg *pg, const struct subscription_config *config,
                         struct error *err)
{
    struct pg_identity target;
    char *url = url_without_password(config->target);
    bool ok = pg_identify(pg, &target, err) && save(folder, pg_database_id(&target), url, config->from, err);
    free(url);
    return ok;
}

bool target_binding_save_topic(const char *folder, const struct subscription_config *config,
                               uint64_t source_id, struct error *err)
{
    return save(folder, source_id, config->target, config->from, err);
}

bool target_binding_load_topic(const char *folder, bool *exists, uint64_t *source_id, struct error *err)
{
    json_t *saved;
    bool ok = state_load(folder, FILE_NAME, &saved, err);
    *exists = saved != NULL;
    *source_id = (uint64_t)number_field(saved, "target_id");
    json_decref(saved);
    return ok;
}

bool subscriber_stored_target(const char *folder, char **url, char **from, struct error *err)
{
    json_t *saved;
    bool ok = state_load(folder, FILE_NAME, &saved, err);
    *url = saved != NULL ? memory_string(text_field(saved, "url")) : NULL;
    *from = saved != NULL ? memory_string(text_field(saved, "from")) : NULL;
    json_decref(saved);
    return ok;
}
