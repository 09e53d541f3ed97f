/* Each rule begins an alert at one threshold and ends it at a lower one, so that a value that hovers sends
 * one alert. Where a sample says nothing either way, as while a task starts, the alert stays as it is. */
#include "agent/monitor/alerts.h"

#include "core/base/bytes.h"
#include "core/base/clock.h"
#include "core/base/error.h"
#include "core/base/memory.h"

#include <stdlib.h>
#include <uthash.h>

#define LAG_ENDS_AT 0.8 /* of the limit */
#define WAL_BEGINS_AT 0.8
#define WAL_ENDS_AT 0.7
/* Capture waits one segment short of the limit, which is at 87.5% of a small journal. */
#define UNREAD_BEGINS_AT 0.7
#define UNREAD_ENDS_AT 0.5
#define DISK_BEGINS_AT 0.9
#define DISK_ENDS_AT 0.88
/* A slow reader lets capture go on for a moment each time that it has finished a segment. */
#define JOURNAL_CALM_US 10000000
#define CERTIFICATE_NOTICE_S (14 * 24 * 3600)
#define RULE_COUNT 10

enum verdict {
    VERDICT_UNDECIDED,
    VERDICT_FINE,
    VERDICT_BAD,
    VERDICT_BAD_ANEW, /* for another cause than before, so it is sent even if it is firing */
};

struct watched_task {
    char label[160]; /* "publication main" */
    json_t *sample;
    int64_t since_us[RULE_COUNT]; /* zero unless the alert is firing */
    bool is_recalled[RULE_COUNT]; /* it is firing on the word of an earlier process */

    char error_id[ERROR_ID_SIZE];
    int64_t slots_lost;
    int64_t unmeasured_since_us;
    int64_t journal_full_us;
    int64_t stopped_since_us;
    UT_hash_handle hh;
};

/* What a rule is given, and what it says of a bad verdict. */
struct hearing {
    struct watched_task *task;
    const json_t *sample;
    int64_t lag_ms;
    int64_t now_us;
    char text[320];
};

static bool is_in_state(const json_t *sample, const char *state)
{
    return text_equal(text_field(sample, "state"), state);
}

static bool is_working(const json_t *sample)
{
    return is_in_state(sample, "streaming") || is_in_state(sample, "copying") ||
           is_in_state(sample, "reconciling");
}

static enum verdict weigh(double value, double begins_at, double ends_at)
{
    return value > begins_at ? VERDICT_BAD : value <= ends_at ? VERDICT_FINE : VERDICT_UNDECIDED;
}

/* Of the task, or else of one of its tables; or NULL. */
static const json_t *blocking_error(const json_t *sample)
{
    return json_object_get(sample, is_in_state(sample, "blocked") ? "error" : "table_error");
}

/* A table that was blocked catches up when it tries again, also after each reconnect, and may block again. */
static enum verdict judge_block(struct hearing *hearing)
{
    struct watched_task *task = hearing->task;
    const json_t *sample = hearing->sample;
    const char *id = text_field(blocking_error(sample), "id");
    bool is_whole = is_in_state(sample, "blocked");
    if (!is_whole && blocking_error(sample) == NULL)
        return is_working(sample) && number_field(sample, "tables_catching_up") == 0 ? VERDICT_FINE
                                                                                     : VERDICT_UNDECIDED;
    bool is_new = !text_equal(id, task->error_id);
    text_copy(task->error_id, sizeof task->error_id, id);
    text_format(hearing->text, sizeof hearing->text,
                "%s blocked by error %s; \"runnel status %s\" shows the cause and the fix",
                is_whole ? "is" : "has a table that is", id, text_field(sample, "name"));
    return is_new ? VERDICT_BAD_ANEW : VERDICT_BAD;
}

/* While completeness is unknown, the lag includes the time of a first copy. So then only the time since the
 * subscription last copied counts. */
static enum verdict judge_lag(struct hearing *hearing)
{
    struct watched_task *task = hearing->task;
    const json_t *sample = hearing->sample;
    const json_t *complete = json_object_get(sample, "complete_through");
    bool is_excused = is_in_state(sample, "paused") || (complete == NULL && is_in_state(sample, "copying"));
    if (complete != NULL || is_excused)
        task->unmeasured_since_us = 0;
    else if (task->unmeasured_since_us == 0)
        task->unmeasured_since_us = hearing->now_us;
    if (is_excused || !text_equal(text_field(sample, "kind"), "subscription"))
        return VERDICT_UNDECIDED;
    double now_s = (double)hearing->now_us / 1e6;
    double lag_s = json_number_value(json_object_get(sample, "lag_seconds"));
    double behind_s = complete != NULL ? GREATER(lag_s, now_s - json_number_value(complete))
                                       : now_s - (double)task->unmeasured_since_us / 1e6;
    double limit_s = (double)hearing->lag_ms / 1000;
    text_format(hearing->text, sizeof hearing->text, "is %.0f s behind its source, and is %s", behind_s,
                text_field(sample, "state"));
    double allowance_s = json_number_value(json_object_get(sample, "lag_allowance_seconds"));
    return weigh(behind_s - allowance_s, limit_s, complete != NULL ? limit_s * LAG_ENDS_AT : -1);
}

/* A slot may be lost and replaced between two samples, so the count is what tells. */
static enum verdict judge_slot(struct hearing *hearing)
{
    int64_t before = hearing->task->slots_lost;
    hearing->task->slots_lost = number_field(hearing->sample, "slots_lost");
    text_copy(hearing->text, sizeof hearing->text,
              "has lost its slot or its place in it, so its subscribers have a gap");
    if (hearing->task->slots_lost > before || flag_field(hearing->sample, "lacks_slot"))
        return VERDICT_BAD;
    return is_working(hearing->sample) ? VERDICT_FINE : VERDICT_UNDECIDED;
}

static enum verdict judge_wal(struct hearing *hearing)
{
    int64_t held = number_field(hearing->sample, "retained_wal_bytes");
    int64_t limit = number_field(hearing->sample, "max_source_wal_bytes");
    if (limit == 0)
        return VERDICT_FINE;
    if (json_object_get(hearing->sample, "retained_wal_bytes") == NULL)
        return VERDICT_UNDECIDED;
    text_format(hearing->text, sizeof hearing->text,
                "holds %s of WAL on the source, and max_source_wal is %s", text_bytes((uint64_t)held).text,
                text_bytes((uint64_t)limit).text);
    return weigh((double)held / (double)limit, WAL_BEGINS_AT, is_working(hearing->sample) ? WAL_ENDS_AT : -1);
}

/* Nothing else would tell of the WAL that gathers meanwhile. A block has an alert of its own. */
static enum verdict judge_capture(struct hearing *hearing)
{
    struct watched_task *task = hearing->task;
    if (is_working(hearing->sample) || !text_equal(text_field(hearing->sample, "kind"), "publication")) {
        task->stopped_since_us = 0;
        return VERDICT_FINE;
    }
    if (task->stopped_since_us == 0)
        task->stopped_since_us = hearing->now_us;
    text_format(hearing->text, sizeof hearing->text,
                "is %s and captures nothing, so the WAL that its slot holds is neither measured nor limited",
                text_field(hearing->sample, "state"));
    bool is_long = (hearing->now_us - task->stopped_since_us) / 1000 > hearing->lag_ms;
    return is_long && !is_in_state(hearing->sample, "blocked") ? VERDICT_BAD : VERDICT_UNDECIDED;
}

static enum verdict judge_unread(struct hearing *hearing)
{
    int64_t unread = number_field(hearing->sample, "journal_unread_bytes");
    int64_t limit = number_field(hearing->sample, "journal_max_bytes");
    if (limit <= 0)
        return VERDICT_FINE;
    text_format(
        hearing->text, sizeof hearing->text,
        "has %s of unread changes, and journal.max_size is %s; \"runnel status %s\" shows its readers",
        text_bytes((uint64_t)unread).text, text_bytes((uint64_t)limit).text,
        text_field(hearing->sample, "name"));
    return weigh((double)unread / (double)limit, UNREAD_BEGINS_AT, UNREAD_ENDS_AT);
}

static enum verdict judge_journal(struct hearing *hearing)
{
    text_copy(hearing->text, sizeof hearing->text,
              "has a journal full of unread changes, so WAL waits on the source");
    if (flag_field(hearing->sample, "journal_is_full")) {
        hearing->task->journal_full_us = hearing->now_us;
        return VERDICT_BAD;
    }
    bool is_calm = hearing->now_us - hearing->task->journal_full_us >= JOURNAL_CALM_US;
    return is_calm && is_working(hearing->sample) ? VERDICT_FINE : VERDICT_UNDECIDED;
}

static enum verdict judge_disk(struct hearing *hearing)
{
    int64_t size = number_field(hearing->sample, "disk_bytes");
    int64_t left = number_field(hearing->sample, "disk_free_bytes");
    if (size == 0)
        return VERDICT_UNDECIDED;
    text_format(hearing->text, sizeof hearing->text, "has %s of %s left on its journal's disk",
                text_bytes((uint64_t)left).text, text_bytes((uint64_t)size).text);
    return weigh((double)(size - left) / (double)size, DISK_BEGINS_AT, DISK_ENDS_AT);
}

static enum verdict judge_reload(struct hearing *hearing)
{
    struct watched_task *task = hearing->task;
    const char *id = text_field(hearing->sample, "reload_error_id");
    if (id[0] == '\0')
        return VERDICT_FINE;
    bool is_new = !text_equal(id, task->error_id);
    text_copy(task->error_id, sizeof task->error_id, id);
    text_format(
        hearing->text, sizeof hearing->text,
        "has failed to reload its file, by error %s; \"runnel status\" shows the cause, and who is locked out",
        id);
    return is_new ? VERDICT_BAD_ANEW : VERDICT_BAD;
}

/* A peer's is unknown until it calls, which it cannot with one that has expired. */
static enum verdict judge_certificate(struct hearing *hearing)
{
    const json_t *expires = json_object_get(hearing->sample, "expires");
    if (expires == NULL)
        return json_object_get(hearing->sample, "last_contact") != NULL ? VERDICT_FINE : VERDICT_UNDECIDED;
    int64_t expires_s = (int64_t)json_number_value(expires);
    text_format(hearing->text, sizeof hearing->text,
                "%sis valid only until %.19sZ; renew it, and send SIGHUP to the agent that has it",
                text_equal(text_field(hearing->sample, "kind"), "peer") ? "has a certificate that " : "",
                clock_format(expires_s * 1000000).text);
    return expires_s - hearing->now_us / 1000000 < CERTIFICATE_NOTICE_S ? VERDICT_BAD : VERDICT_FINE;
}

static const struct rule {
    const char *name;
    enum verdict (*judge)(struct hearing *hearing);
    const char *ending;
} rules[RULE_COUNT] = {
    {"blocked", judge_block, "is no longer blocked"},
    {"lag", judge_lag, "has caught up"},
    {"slot_lost", judge_slot, "is capturing again"},
    {"source_wal", judge_wal, "is no longer near max_source_wal"},
    {"capture_stopped", judge_capture, "is capturing again"},
    {"journal_filling", judge_unread, "is no longer near journal.max_size"},
    {"journal_full", judge_journal, "has room in its journal again"},
    {"disk", judge_disk, "has room on its journal's disk again"},
    {"reload_failed", judge_reload, "has loaded its file"},
    {"certificate", judge_certificate, "is no longer about to expire"},
};

static json_t *new_event(const struct watched_task *task, size_t rule, const char *status, const char *text,
                         int64_t now_us)
{
    return json_pack("{ss ss ss ss so so ss++}", "alert", rules[rule].name, "status", status, "kind",
                     text_field(task->sample, "kind"), "name", text_field(task->sample, "name"), "time",
                     clock_to_json(now_us), "since", clock_to_json(task->since_us[rule]), "text", task->label,
                     " ", text);
}

static void begin_alert(const struct hearing *hearing, size_t rule, json_t *events)
{
    struct watched_task *task = hearing->task;
    if (task->since_us[rule] == 0)
        task->since_us[rule] = hearing->now_us;
    task->is_recalled[rule] = false;
    json_t *event = new_event(task, rule, "firing", hearing->text, hearing->now_us);
    if (rules[rule].judge == judge_block)
        json_object_set_new(event, "error", json_deep_copy(blocking_error(hearing->sample)));
    json_array_append_new(events, event);
}

static void end_alert(struct watched_task *task, size_t rule, const char *text, int64_t now_us,
                      json_t *events)
{
    if (task->since_us[rule] != 0)
        json_array_append_new(events, new_event(task, rule, "resolved", text, now_us));
    task->since_us[rule] = 0;
}

/* Moves the task over from `former`, if it is in that. The two may be the same. */
static struct watched_task *watch(struct alerts *alerts, struct alerts *former, json_t *sample)
{
    struct watched_task *task;
    char label[sizeof task->label];
    text_format(label, sizeof label, "%s %s", text_field(sample, "kind"), text_field(sample, "name"));
    HASH_FIND_STR(former->tasks, label, task);
    if (task == NULL) {
        task = memory_new(sizeof *task);
        text_copy(task->label, sizeof task->label, label);
    } else {
        HASH_DEL(former->tasks, task);
    }
    HASH_ADD_STR(alerts->tasks, label, task);
    json_decref(task->sample);
    task->sample = json_incref(sample);
    return task;
}

json_t *alerts_review(struct alerts *alerts, const json_t *samples, int64_t lag_ms, int64_t now_us)
{
    json_t *events = json_array();
    struct alerts former = *alerts;
    *alerts = (struct alerts){0};
    for (size_t i = 0; i < json_array_size(samples); i++) {
        struct watched_task *task = watch(alerts, &former, json_array_get(samples, i));
        struct hearing hearing = {.task = task, .sample = task->sample, .lag_ms = lag_ms, .now_us = now_us};
        for (size_t rule = 0; rule < RULE_COUNT; rule++) {
            enum verdict verdict = rules[rule].judge(&hearing);
            bool was_told = task->since_us[rule] != 0 && !task->is_recalled[rule];
            if (verdict == VERDICT_BAD_ANEW || (verdict == VERDICT_BAD && !was_told))
                begin_alert(&hearing, rule, events);
            else if (verdict == VERDICT_FINE)
                end_alert(task, rule, rules[rule].ending, now_us, events);
        }
    }
    for (struct watched_task *gone = former.tasks; gone != NULL; gone = gone->hh.next)
        for (size_t rule = 0; rule < RULE_COUNT; rule++)
            end_alert(gone, rule, "is no longer in this agent", now_us, events);
    alerts_free(&former);
    return events;
}

json_t *alerts_firing(const struct alerts *alerts)
{
    json_t *firing = json_array();
    for (const struct watched_task *task = alerts->tasks; task != NULL; task = task->hh.next)
        for (size_t rule = 0; rule < RULE_COUNT; rule++)
            if (task->since_us[rule] != 0)
                json_array_append_new(
                    firing, json_pack("{ss ss ss sI}", "kind", text_field(task->sample, "kind"), "name",
                                      text_field(task->sample, "name"), "alert", rules[rule].name, "since_us",
                                      (json_int_t)task->since_us[rule]));
    return firing;
}

void alerts_recall(struct alerts *alerts, const json_t *firing)
{
    for (size_t i = 0; i < json_array_size(firing); i++) {
        json_t *alert = json_array_get(firing, i);
        for (size_t rule = 0; rule < RULE_COUNT; rule++) {
            if (!text_equal(text_field(alert, "alert"), rules[rule].name))
                continue;
            struct watched_task *task = watch(alerts, alerts, alert);
            task->since_us[rule] = number_field(alert, "since_us");
            task->is_recalled[rule] = true;
        }
    }
}

void alerts_free(struct alerts *alerts)
{
    struct watched_task *task = alerts->tasks;
    HASH_CLEAR(hh, alerts->tasks);
    for (struct watched_task *next; task != NULL; task = next) {
        next = task->hh.next;
        json_decref(task->sample);
        free(task);
    }
}
