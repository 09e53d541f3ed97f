#include "subscriber/status.h"

#include "core/base/clock.h"

void status_open(struct status *status)
{
    status->state = "starting";
    status->last_lag_us = -1;
    status->tables = json_object();
    pthread_mutex_init(&status->lock, NULL);
}

void status_close(struct status *status)
{
    pthread_mutex_destroy(&status->lock);
    json_decref(status->tables);
}

static json_t *table_to_json(const struct target_state *state, const struct table_record *table)
{
    const char *shown = table->is_copying             ? "copying"
                        : table->stale_reason != NULL ? "reconciling"
                                                      : "streaming";
    return json_pack("{ss sb ss so sI ss sI sb so}", "name", table->label, "awaits_proof",
                     table->unproven_lsn != 0, "into", table_record_into(table).text, "newest_event_time",
                     clock_to_json(table->newest_time_us), "late_rows", (json_int_t)table->late_rows, "state",
                     shown, "rows_copied", (json_int_t)table->rows_copied, "owned",
                     table_record_owns(state, table), "doubt",
                     table->stale_reason != NULL ? text_to_json(table->stale_reason) : json_null());
}

static void tally(struct table_totals *totals, const json_t *table, int sign)
{
    totals->rows_copied += sign * number_field(table, "rows_copied");
    totals->late_rows += sign * number_field(table, "late_rows");
    totals->stale += text_field(table, "doubt")[0] != '\0' ? sign : 0;
}

static json_t *totals_to_json(struct table_totals totals)
{
    return json_pack("{sI sI sI}", "rows_copied", (json_int_t)totals.rows_copied, "late_rows",
                     (json_int_t)totals.late_rows, "tables_in_doubt", (json_int_t)totals.stale);
}

void status_abridge(json_t *shown)
{
    struct table_totals totals = {0};
    const json_t *tables = json_object_get(shown, "tables");
    for (size_t i = 0; i < json_array_size(tables); i++)
        tally(&totals, json_array_get(tables, i), 1);
    json_object_del(shown, "tables");
    json_object_update_new(shown, totals_to_json(totals));
}

/* With the lock. */
static void replace_table(struct status *status, const char *label, json_t *table)
{
    tally(&status->totals, json_object_get(status->tables, label), -1);
    tally(&status->totals, table, 1);
    if (table != NULL)
        json_object_set_new(status->tables, label, table);
    else
        json_object_del(status->tables, label);
}

void status_show_json(struct status *status, const char *label, json_t *table)
{
    pthread_mutex_lock(&status->lock);
    replace_table(status, label, table);
    pthread_mutex_unlock(&status->lock);
}

void status_show_table(struct status *status, const struct target_state *state,
                       const struct table_record *table)
{
    status_show_json(status, table->label, table_to_json(state, table));
}

void status_show_target_state(struct status *status, const struct target_state *state)
{
    pthread_mutex_lock(&status->lock);
    json_object_clear(status->tables);
    status->totals = (struct table_totals){0};
    EACH_RECORD(state, table)
    replace_table(status, table->label, table_to_json(state, table));
    pthread_mutex_unlock(&status->lock);
    status->is_settled = target_state_is_settled(state);
    status->skipped = state->skipped;
    status->complete_through_us = state->complete_through_us;
}

static json_t *meter_to_json(const struct meter *meter)
{
    const char *activity = meter->activity;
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

static int64_t table_complete_through_us(const json_t *table, int64_t subscription_us, int64_t heard_us)
{
    const char *state = text_field(table, "state");
    if (text_equal(state, "copying"))
        return 0;
    bool is_current = text_equal(state, "streaming") && !flag_field(table, "awaits_proof");
    return is_current ? GREATER(subscription_us, heard_us) : subscription_us;
}

static json_t *tables_to_json(struct status *status, int64_t complete_through_us)
{
    json_t *tables = json_array();
    const char *label;
    json_t *table;
    int64_t heard_us = status->heard_us; /* before the tables, which are then at least as new */
    pthread_mutex_lock(&status->lock);
    json_object_foreach (status->tables, label, table) {
        json_t *copy = json_deep_copy(table);
        json_object_set_new(copy, "complete_through",
                            clock_to_json(table_complete_through_us(table, complete_through_us, heard_us)));
        json_array_append_new(tables, copy);
    }
    pthread_mutex_unlock(&status->lock);
    return tables;
}

static struct table_totals read_totals(struct status *status)
{
    pthread_mutex_lock(&status->lock);
    struct table_totals totals = status->totals;
    pthread_mutex_unlock(&status->lock);
    return totals;
}

/* Work under a snapshot that is open needs the link, but no new changes. */
static enum task_state read_state(const struct status *status, enum feed_flow flow)
{
    enum task_state state = task_state_named(status->state);
    bool gets_on = flow == FEED_FLOWING || (flow == FEED_DRY && status->work.activity != NULL);
    return gets_on || state == TASK_STARTING ? state : TASK_WAITING;
}

json_t *status_to_json(struct status *status, struct feed *feed, bool is_brief,
                       struct task_standing *standing)
{
    char waiting_for[512];
    enum feed_flow flow = feed->ask->waiting_for(feed, waiting_for, sizeof waiting_for);
    int64_t complete_through_us = status->complete_through_us;
    json_t *tables = is_brief ? totals_to_json(read_totals(status))
                              : json_pack("{so}", "tables", tables_to_json(status, complete_through_us));
    *standing = (struct task_standing){.state = read_state(status, flow),
                                       .is_held_up = waiting_for[0] != '\0',
                                       .complete_through_us = complete_through_us,
                                       .lag_us = read_lag_us(status),
                                       .allowance_ms = status->allowance_ms,
                                       .changes = (int64_t)status->changes,
                                       .skipped = status->skipped};
    json_t *shown = json_pack(
        "{so sI sI sI sI so}", "waiting_for", standing->is_held_up ? text_to_json(waiting_for) : json_null(),
        "bytes", (json_int_t)status->bytes, "conflicts", (json_int_t)status->conflicts, "fallbacks",
        (json_int_t)status->fallbacks, "reconciles", (json_int_t)status->reconciles, "progress",
        meter_to_json(status->work.activity != NULL ? &status->work : &status->verification));
    json_object_update_new(shown, tables);
    return shown;
}

void meter_start(struct meter *meter, const char *activity, uint64_t bytes_total)
{
    meter->bytes_done = 0;
    meter->rows = 0;
    meter->bytes_total = bytes_total;
    meter->activity = activity;
}
