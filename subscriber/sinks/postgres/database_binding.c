#include "subscriber/sinks/postgres/database_binding.h"

#include "core/pg/url.h"
#include "subscriber/binding.h"

#include <stdlib.h>

static void ask_about_new_target(const char *bound_url, const struct subscription_config *config,
                                 uint64_t target_id, struct error *err)
{
    char *was = url_label(bound_url);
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

bool database_binding_check(const char *folder, struct pg *pg, const struct target_state *state,
                            bool *is_replaced, struct error *err)
{
    struct pg_identity target;
    struct target_binding saved = {0};
    bool ok = pg_identify(pg, &target, err) && target_binding_load(folder, &saved, err);
    *is_replaced = ok && saved.id != 0 && !state->exists && saved.id != pg_database_id(&target);
    if (*is_replaced)
        ask_about_new_target(saved.url, state->config, pg_database_id(&target), err);
    target_binding_free(&saved);
    return ok && !*is_replaced;
}

bool database_binding_save(const char *folder, struct pg *pg, const struct subscription_config *config,
                           struct error *err)
{
    struct pg_identity target;
    char *url = url_without_password(config->target);
    bool ok = pg_identify(pg, &target, err) &&
              target_binding_save(folder, pg_database_id(&target), url, config->from, err);
    free(url);
    return ok;
}
