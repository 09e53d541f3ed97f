#include "subscriber/sinks/postgres/session.h"

#include "core/base/clock.h"
#include "subscriber/sinks/postgres/database_binding.h"
#include "subscriber/sinks/postgres/promotion.h"
#include "subscriber/sinks/postgres/review.h"

#define CATALOG_CHECK_MS 2000
#define FLEET_IDLE_CATALOG_CHECK_MS 20000

static bool load_some(struct session *session, json_t *labels, struct error *err)
{
    struct target_state *state = &session->state;
    json_t *names = json_array();
    if (tables_are_littered(&session->tables))
        tables_free(&session->tables);
    EACH_RECORD (state, table) {
        const struct target_table *there = tables_find(&session->tables, table->base.label);
        if (there == NULL || !text_equal(there->label, table_record_into(table).text) ||
            labels_have(labels, table->base.label))
            json_array_append_new(names, tables_name(table->base.label, &table->placement));
    }
    writer_forget_routes(&session->writer);
    EACH_LABEL (labels, label)
        tables_forget(&session->tables, label);
    if (!tables_load_more(session->lease.target.pg, state->config, names, &session->tables, err) ||
        !review_tables(&session->lease.target, state, &session->tables, err))
        return false;
    if (!session->has_reviewed_overrides && state->base.tables != NULL && !state_wants_any(&state->base)) {
        review_overrides(state);
        session->has_reviewed_overrides = true;
    }
    session->is_replica = session->lease.target.is_replica;
    target_state_show(state, session->context->status);
    return true;
}

static bool find_changed(struct session *session, json_t **labels, struct error *err)
{
    session->catalog_checked_ms = clock_steady_ms();
    return lease_take(&session->lease, LEASE_BRIEF, err) &&
           tables_find_changed(session->lease.target.pg, &session->tables, labels, err);
}

bool session_load_tables(struct session *session, json_t *labels, bool *has_changed, struct error *err)
{
    json_t *changed = NULL;
    /* So that the look at the others is not in vain for these. */
    EACH_LABEL (labels, label)
        tables_forget(&session->tables, label);
    writer_forget_routes(&session->writer);
    bool ok = (has_changed != NULL ? find_changed(session, &changed, err)
                                   : lease_take(&session->lease, LEASE_BRIEF, err)) &&
              load_some(session, changed, err);
    if (has_changed != NULL)
        *has_changed = changed != NULL;
    json_decref(changed);
    return ok;
}

/* This also tells the server that the session lives, and shows a dead link while there is nothing to write.
 * A peer of a fleet looks only when it has a connection anyway, and seldom for a mere heartbeat. */
bool session_watch_catalog(struct session *session, const struct batch *batch, struct error *err)
{
    json_t *changed = NULL;
    int64_t interval_ms = session->is_of_fleet && batch != NULL && batch->change_count == 0
                              ? FLEET_IDLE_CATALOG_CHECK_MS
                              : LESSER(CATALOG_CHECK_MS, session->context->config->stall_timeout_ms);
    if (clock_steady_ms() - session->catalog_checked_ms < interval_ms)
        return true;
    bool ok = find_changed(session, &changed, err);
    /* A job alters its own tables all the time. They are found again once it is done. */
    EACH_RECORD (&session->state, table)
        if (labels_have(session->state.base.claimed, table->base.label) &&
            json_object_del(changed, table->base.label) == 0)
            change_probe_free(&session->tables.probe);
    ok = ok && (json_object_size(changed) == 0 || load_some(session, changed, err));
    json_decref(changed);
    return ok;
}

bool session_reload(struct session *session, bool *has_changed, struct error *err)
{
    return lease_take(&session->lease, LEASE_BRIEF, err) &&
           target_state_load_own(session->lease.target.pg, &session->state, session->state.owner, NULL,
                                 err) &&
           session_load_tables(session, NULL, has_changed, err);
}

static bool bind_to_target(struct session *session, struct error *err)
{
    const struct sink_context *context = session->context;
    struct pg *pg = session->lease.target.pg;
    json_t *none = json_object();
    bool is_replaced = false;
    bool ok = target_state_load_some(pg, &session->state, none, err) &&
              (database_binding_check(context->folder, pg, &session->state, &is_replaced, err) ||
               (is_replaced && answers_has(context->answers, err->id, ANSWER_ACCEPT))) &&
              database_binding_save(context->folder, pg, context->config, err);
    json_decref(none);
    return ok;
}

/* A peer of a fleet has no connection of its own to hold the lock on, and relies on the owner token alone.
 * So does a partition of a topic, whose new owner must be able to turn out one that hangs. */
bool session_take_over(struct session *session, struct error *err)
{
    const struct subscription_config *config = session->context->config;
    const char *name = config->name;
    uint64_t owner;
    if (!lease_take(&session->lease, LEASE_BRIEF, err) || !bind_to_target(session, err))
        return false;
    struct pg *pg = session->lease.target.pg;
    bool is_of_group = feed_is_one_way(session->context->feed);
    session->catalog_checked_ms = clock_steady_ms();
    return (session->is_of_fleet || is_of_group ||
            target_state_lock(pg, name, &session->last_lock_holder, err)) &&
           target_state_end_helpers(pg, name, err) && (!is_of_group || target_state_join(pg, name, err)) &&
           target_state_take_over(pg, name, policy_topic(config), &owner, err) &&
           target_state_load_own(pg, &session->state, owner, NULL, err) &&
           promotion_heed(pg, &session->state, session->state.base.marker.source_id, false,
                          session->context->answers, err) &&
           session_load_tables(session, NULL, NULL, err);
}
