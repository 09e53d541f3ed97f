#include "subscriber/sinks/postgres/dump/match.h"

#include "subscriber/sinks/postgres/dump/access.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/objects.h"
#include "subscriber/sinks/postgres/dump/passes.h"
#include "subscriber/sinks/postgres/dump/preflight.h"
#include "subscriber/sinks/postgres/dump/rehearsal.h"
#include "subscriber/sinks/postgres/dump/roles.h"

#include <stdlib.h>

/* Before a first start */

/* A dump that fails for lack of a privilege must hide no other problem. */
static bool survey_for_check(const struct target *target, const char *database, struct survey *survey,
                             struct pg *source, json_t *labels, struct findings *findings, struct error *err)
{
    size_t before = findings->count;
    if (mirror_survey(target, database, survey, source, "", labels, err))
        return true;
    struct error cause = *err;
    if (err->kind == ERROR_BLOCKING && survey->relations != NULL && pg_is_idle(source) &&
        !preflight_check_reading(source, survey->left_out, findings, err))
        return false;
    *err = cause;
    return findings->count > before;
}

bool full_check(const struct target *target, struct target_state *state, const struct schema *schema,
                bool is_way_back, struct findings *findings, struct error *err)
{
    struct pg *pg = target->pg;
    struct survey survey = {0}, there = {0};

    char *database = survey_name_database(pg, err);
    struct pg *source = database != NULL ? survey_open_source(state->config, pg->stop, err) : NULL;
    bool is_first = state->base.tables == NULL && !is_way_back;
    bool ok =
        source != NULL &&
        survey_for_check(target, database, &survey, source, mirror_published(state, schema), findings, err) &&
        (!is_first || survey_target(&there, pg, &survey, NULL, database, err)) && pg_exec(pg, err, "BEGIN") &&
        preflight_check(source, &survey, target, NULL, findings, err) &&
        (!is_first || rehearsal_run(source, pg, schema, &survey, &there, findings, err)) &&
        pg_exec(pg, err, "ROLLBACK");
    survey_free(&there);
    survey_free(&survey);
    pg_close(source);
    free(database);
    return ok;
}

bool full_check_database(const struct subscription_config *config, struct findings *findings,
                         struct error *err)
{
    struct target target = {0};
    struct pg *source = survey_open_source(config, NULL, err);
    bool ok = source != NULL && target_open(&target, config, NULL, err) &&
              pg_exec(target.pg, err, "BEGIN; " MIRROR_SETTINGS) &&
              preflight_check_database(source, &target, findings, err) && pg_exec(target.pg, err, "ROLLBACK");
    target_close(&target);
    pg_close(source);
    return ok;
}

/* Before a cutover */

static void report_entry(const struct mirror *mirror, const struct dump_entry *entry,
                         struct findings *findings)
{
    const struct dump_entry *there = script_find(&mirror->there.script, entry->key);
    struct error found;
    error_set(&found, ERROR_BLOCKING, "%s %s on the target", entry->key,
              there == NULL ? "is missing" : "differs");
    if (there != NULL)
        error_detail(&found, "The source has: %.480s The target has: %.480s", entry_shown(entry),
                     entry_shown(there));
    error_hint(&found, there == NULL
                           ? "Wait until the subscription has caught up, and try again."
                           : "Alter it on the target, or drop it there so that Runnel brings the source's.");
    findings_add_problem(findings, "target", &found, NULL);
}

static void report(const struct mirror *mirror, struct findings *findings)
{
    struct error found;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (passes_is_due(mirror, entry))
        report_entry(mirror, entry, findings);
    SCRIPT_EACH(&mirror->there.script, there)
    {
        if (script_find(&mirror->source.script, there->key) != NULL || entry_is_of_public(there) ||
            entry_is(there, "LAYOUT," DATABASE_TYPES))
            continue;
        error_set(&found, ERROR_BLOCKING, "%s is only on the target", there->key);
        error_hint(&found, "Drop it there if it is not wanted.");
        findings_add_warning(findings, "target", &found, NULL);
    }
    const char *name;
    json_t *oid;
    json_object_foreach (mirror->source.left_out, name, oid) {
        error_set(&found, ERROR_BLOCKING, "%s is not published, so it is left out", name);
        error_hint(&found, "Add it to the publication's tables if it is needed on the target.");
        findings_add_warning(findings, "source", &found, NULL);
    }
}

static bool bring_and_compare(struct mirror *mirror, struct match *match, struct findings *findings,
                              struct error *err)
{
    struct meter meter = {.activity = NULL};
    if (!target_state_load(mirror->target->pg, mirror->state, err))
        return false;
    bool is_copied = mirror->state->base.complete_through_us != 0;
    EACH_RECORD (mirror->state, table)
        is_copied &= table->base.state != TABLE_COPYING;
    if (!is_copied) {
        error_set(err, ERROR_BLOCKING, "the subscription %s has not finished its copy",
                  mirror->state->config->name);
        error_hint(err, "Run \"runnel wait %s\" first.", mirror->state->config->name);
        findings_add_problem(findings, "target", err, NULL);
        return true;
    }
    struct pg *pg = mirror->target->pg;
    mirror->is_cutover = !match->is_rehearsal;
    if (!mirror_look_at_both(mirror, NULL, err) || !pg_exec(pg, err, "BEGIN") ||
        !preflight_check(mirror->source_pg, &mirror->source, mirror->target, mirror->state->config->name,
                         findings, err) ||
        !pg_exec(pg, err, "COMMIT; BEGIN") ||
        !roles_renew(mirror->source_pg, pg, mirror->state->config->name, mirror->source.left_out,
                     match->after_lift, findings, err) ||
        !pg_exec(pg, err, match->is_rehearsal ? "ROLLBACK" : "COMMIT") || !mirror_look(mirror, err) ||
        !objects_recognise(mirror, err) || !passes_bring_database(mirror, err) ||
        !passes_try_each(mirror, "SCHEMA", err) || !objects_rename(mirror, err) ||
        !mirror_look(mirror, err) || !objects_drop(mirror, false, err) || !mirror_look(mirror, err) ||
        !passes_settle(mirror, &meter, findings, err) ||
        !passes_refresh_views(mirror, !match->is_rehearsal, findings, err) ||
        (match->lift != NULL && !access_plan(mirror, match->lift, match->after_lift, err)))
        return false;
    report(mirror, findings);
    return true;
}

bool full_match(const struct subscription_config *config, struct match *match, const struct stop *stop,
                struct findings *findings, struct error *err)
{
    struct target target;
    struct target_state state = {.config = config};
    struct mirror mirror = {0};
    match->after_lift = json_array();
    bool ok = target_open(&target, config, stop, err) && mirror_open(&mirror, &target, &state, NULL, err) &&
              bring_and_compare(&mirror, match, findings, err);
    match->reversed = mirror_reverse(&mirror);
    match->roles = roles_records(mirror.records);
    mirror_close(&mirror);
    target_state_free(&state);
    target_close(&target);
    return ok;
}
