#include "subscriber/engine/status.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

struct shown_table {
    char *label;
    enum table_state state;
    char *stale_reason;
    bool has_position;
    bool awaits_proof;
    bool is_current;
    int64_t complete_us;
    struct table_details details; /* it owns `into` */
    UT_hash_handle hh;
};

static void tally(struct table_totals *totals, const struct shown_table *table, int sign)
{
    totals->rows_copied += sign * table->details.rows_copied;
    totals->late_rows += sign * table->details.late_rows;
    totals->stale += table->stale_reason != NULL ? sign : 0;
    totals->catching_up += table->state == TABLE_LIVE && table->has_position ? sign : 0;
}

static void free_table(struct shown_table *table)
{
    free((char *)table->details.into);
    free(table->stale_reason);
    free(table->label);
    free(table);
}

static void hide_table(struct status *status, struct shown_table *table)
{
    tally(&status->totals, table, -1);
    HASH_DEL(status->tables, table);
    free_table(table);
}

void status_open(struct status *status)
{
    status->state = TASK_STARTING;
    status->last_lag_us = -1;
    pthread_mutex_init(&status->lock, NULL);
}

void status_close(struct status *status)
{
    pthread_mutex_destroy(&status->lock);
    struct shown_table *table = status->tables;
    HASH_CLEAR(hh, status->tables);
    for (struct shown_table *next; table != NULL; table = next) {
        next = table->hh.next;
        free_table(table);
    }
    json_decref(status->held);
    json_decref(status->released);
}

/* Showing */

/* With the lock. */
static void show_table(struct status *status, const struct subscription_state *state,
                       const struct table_status *table, table_describer *describe)
{
    struct shown_table *shown;
    HASH_FIND_STR(status->tables, table->label, shown);
    if (shown == NULL) {
        shown = memory_new(sizeof *shown);
        shown->label = memory_string(table->label);
        HASH_ADD_KEYPTR(hh, status->tables, shown->label, strlen(shown->label), shown);
    }
    tally(&status->totals, shown, -1);
    free((char *)shown->details.into);
    free(shown->stale_reason);
    shown->state = table->state;
    shown->stale_reason = table->stale_reason != NULL ? memory_string(table->stale_reason) : NULL;
    shown->has_position = table_has_position(table) || labels_have(state->behind, table->label);
    shown->awaits_proof = table->unproven_lsn != 0;
    shown->is_current = state_is_current(state, table);
    shown->complete_us = GREATER(table->complete_us, shown->is_current ? 0 : shown->complete_us);
    shown->details = describe(state, table);
    shown->details.into = shown->details.into != NULL ? memory_string(shown->details.into) : NULL;
    tally(&status->totals, shown, 1);
}

void status_show_table(struct status *status, const struct subscription_state *state,
                       const struct table_status *table, table_describer *describe)
{
    pthread_mutex_lock(&status->lock);
    show_table(status, state, table, describe);
    pthread_mutex_unlock(&status->lock);
}

void status_show_tables(struct status *status, const struct subscription_state *state,
                        table_describer *describe)
{
    struct shown_table *shown;
    struct shown_table *next;
    pthread_mutex_lock(&status->lock);
    HASH_ITER (hh, status->tables, shown, next) {
        if (state_table(state, shown->label) == NULL)
            hide_table(status, shown);
        else if (!labels_have(state->claimed, shown->label))
            shown->complete_us = 0; /* the target may have been restored */
    }
    EACH_TABLE (state, table)
        if (!labels_have(state->claimed, table->label))
            show_table(status, state, table, describe);
    pthread_mutex_unlock(&status->lock);
}

void status_show_held(struct status *status, const json_t *held)
{
    pthread_mutex_lock(&status->lock);
    json_decref(status->held);
    status->held = json_deep_copy(held);
    EACH_LABEL (status->released, label)
        json_object_del(status->held, label);
    pthread_mutex_unlock(&status->lock);
}

static json_t *error_of(const json_t *held, const char *label)
{
    return json_object_get(json_object_get(held, label), "error");
}

void status_release_held(struct status *status, const char *id)
{
    pthread_mutex_lock(&status->lock);
    EACH_LABEL (status->held, label)
        if (id == NULL || text_equal(text_field(error_of(status->held, label), "id"), id))
            labels_add(&status->released, label);
    EACH_LABEL (status->released, label)
        json_object_del(status->held, label);
    pthread_mutex_unlock(&status->lock);
}

json_t *status_take_released(struct status *status)
{
    pthread_mutex_lock(&status->lock);
    json_t *released = status->released;
    status->released = NULL;
    pthread_mutex_unlock(&status->lock);
    return released;
}

void status_show_setback(struct status *status, const char *message)
{
    pthread_mutex_lock(&status->lock);
    text_copy(status->setback, sizeof status->setback, message);
    pthread_mutex_unlock(&status->lock);
}

void meter_start(struct meter *meter, const char *activity, uint64_t bytes_total)
{
    meter->bytes_done = 0;
    meter->rows = 0;
    meter->bytes_total = bytes_total;
    meter->activity = activity;
}

/* Reading */

static json_t *totals_to_json(struct table_totals totals)
{
    return json_pack("{sI sI sI sI}", "rows_copied", (json_int_t)totals.rows_copied, "late_rows",
                     (json_int_t)totals.late_rows, "tables_in_doubt", (json_int_t)totals.stale,
                     "tables_catching_up", (json_int_t)totals.catching_up);
}

/* With the lock. Partners share an error, which is listed once. */
static json_t *abridge_tables(const struct status *status)
{
    json_t *errors = json_object();
    EACH_LABEL (status->held, label) {
        const json_t *error = error_of(status->held, label);
        if (json_object_get(errors, text_field(error, "id")) == NULL)
            json_object_set_new(errors, text_field(error, "id"), json_deep_copy(error));
    }
    json_t *shown = totals_to_json(status->totals);
    json_object_set_new(shown, "table_errors", errors);
    return shown;
}

void status_abridge(json_t *shown)
{
    struct table_totals totals = {0};
    json_t *errors = json_object();
    const json_t *tables = json_object_get(shown, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        totals.rows_copied += number_field(table, "rows_copied");
        totals.late_rows += number_field(table, "late_rows");
        totals.stale += text_field(table, "doubt")[0] != '\0';
        totals.catching_up += text_equal(text_field(table, "state"), "catching_up");
        json_t *error = json_object_get(table, "error");
        if (json_is_object(error))
            json_object_set(errors, text_field(error, "id"), error);
    }
    json_object_set_new(shown, "table_errors", errors);
    json_object_del(shown, "tables");
    json_object_update_new(shown, totals_to_json(totals));
}

static const char *name_state(const struct shown_table *table, const json_t *hold)
{
    if (hold != NULL)
        return "blocked";
    if (table->state != TABLE_LIVE)
        return table->state == TABLE_COPYING ? "copying" : "reconciling";
    return table->has_position ? "catching_up" : "streaming";
}

static json_t *table_to_json(const struct status *status, const struct shown_table *table,
                             int64_t subscription_us, int64_t heard_us)
{
    const struct table_details *details = &table->details;
    const json_t *hold = json_object_get(status->held, table->label);
    int64_t complete_us = GREATER(subscription_us, table->is_current ? heard_us : table->complete_us);
    json_t *shown = json_pack("{so ss sb sI so so? so}", "name", text_to_json(table->label), "state",
                              name_state(table, hold), "awaits_proof", table->awaits_proof, "rows_copied",
                              (json_int_t)details->rows_copied, "doubt",
                              table->stale_reason != NULL ? text_to_json(table->stale_reason) : json_null(),
                              "error", json_deep_copy(json_object_get(hold, "error")), "complete_through",
                              clock_to_json(table->state == TABLE_COPYING ? 0 : complete_us));
    if (details->into != NULL)
        json_object_update_new(shown, json_pack("{so sb so sI}", "into", text_to_json(details->into), "owned",
                                                details->is_owned, "newest_event_time",
                                                clock_to_json(details->newest_time_us), "late_rows",
                                                (json_int_t)details->late_rows));
    return shown;
}

/* With the lock. A table may be held before it is listed. */
static json_t *tables_to_json(const struct status *status, int64_t subscription_us, int64_t heard_us)
{
    json_t *tables = json_array();
    const struct shown_table *table;
    for (table = status->tables; table != NULL; table = table->hh.next)
        json_array_append_new(tables, table_to_json(status, table, subscription_us, heard_us));
    EACH_LABEL (status->held, label) {
        HASH_FIND_STR(status->tables, label, table);
        if (table == NULL)
            json_array_append_new(tables,
                                  table_to_json(status, &(struct shown_table){.label = (char *)label}, 0, 0));
    }
    return json_pack("{so}", "tables", tables);
}

/* That of the job with most to do. */
static const struct meter *choose_meter(const struct status *status)
{
    const struct meter *chosen = NULL;
    for (const struct meter *meter = status->meters; meter < status->meters + MAX_JOBS; meter++)
        if (meter->activity != NULL && (chosen == NULL || meter->bytes_total > chosen->bytes_total))
            chosen = meter;
    return chosen;
}

static json_t *meter_to_json(const struct meter *meter)
{
    const char *activity = meter != NULL ? meter->activity : NULL;
    if (activity == NULL)
        return json_null();
    return json_pack("{ss sI sI sI}", "activity", activity, "bytes_done", (json_int_t)meter->bytes_done,
                     "bytes_total", (json_int_t)meter->bytes_total, "rows", (json_int_t)meter->rows);
}

static int64_t read_lag_us(const struct status *status)
{
    int64_t since_us = status->behind_since_us;
    return since_us != 0 ? GREATER(clock_wall_us() - since_us, 0) : status->last_lag_us;
}

/* Work under a snapshot that is open needs the link, but no new changes. */
static enum task_state read_state(const struct status *status, enum feed_flow flow)
{
    enum task_state state = status->state;
    bool gets_on =
        flow == FEED_FLOWING || (flow == FEED_DRY && state != TASK_STREAMING && choose_meter(status) != NULL);
    return gets_on || state == TASK_STARTING ? state : TASK_WAITING;
}

/* With the lock. `text` has what the feed is waiting for. */
static void add_own_wait(const struct status *status, const struct feed *feed, char *text, size_t size)
{
    if (status->queued > 0)
        text_copy(text, size,
                  "a connection to the target, which other peers are using (see max_connections)");
    else if (text[0] == '\0' && status->setback[0] != '\0')
        text_format(text, size, "another try at a copy or repair (%s)", status->setback);
    else if (text[0] == '\0' && feed_is_one_way(feed) && !status->is_settled &&
             status->state == TASK_STREAMING && json_object_size(status->held) == 0)
        text_copy(
            text, size,
            "tables to be sent; if this lasts, run \"runnel backfill NAME TABLE\" for the subscription that writes the topic");
}

json_t *status_to_json(struct status *status, struct feed *feed, bool is_brief,
                       struct task_standing *standing)
{
    char waiting_for[512];
    enum feed_flow flow = feed->ask->waiting_for(feed, waiting_for, sizeof waiting_for);
    int64_t complete_through_us = status->complete_through_us;
    int64_t heard_us = status->heard_us; /* before the tables, which are then at least as new */
    pthread_mutex_lock(&status->lock);
    size_t held_count = json_object_size(status->held);
    json_t *tables =
        is_brief ? abridge_tables(status) : tables_to_json(status, complete_through_us, heard_us);
    add_own_wait(status, feed, waiting_for, sizeof waiting_for);
    pthread_mutex_unlock(&status->lock);
    *standing = (struct task_standing){.state = read_state(status, flow),
                                       .is_held_up = waiting_for[0] != '\0',
                                       .is_catching_up = status->is_catching_up,
                                       .complete_through_us = complete_through_us,
                                       .lag_us = read_lag_us(status),
                                       .allowance_ms = status->allowance_ms,
                                       .changes = (int64_t)status->changes,
                                       .skipped = status->skipped,
                                       .blocked_tables = (int64_t)held_count,
                                       .others_through_us = status->others_through_us};
    json_t *shown = json_pack(
        "{so sI sI sI sI so}", "waiting_for", standing->is_held_up ? text_to_json(waiting_for) : json_null(),
        "bytes", (json_int_t)status->bytes, "conflicts", (json_int_t)status->conflicts, "fallbacks",
        (json_int_t)status->fallbacks, "reconciles", (json_int_t)status->reconciles, "progress",
        meter_to_json(choose_meter(status)));
    json_object_set_new(shown, "tables_blocked", json_integer(standing->blocked_tables));
    json_object_update_new(shown, tables);
    return shown;
}
