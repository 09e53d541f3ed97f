#include "subscriber/sinks/kafka/sender.h"

#include "core/base/clock.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "subscriber/binding.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/kafka/debezium/debezium.h"
#include "subscriber/sinks/kafka/relay/relay.h"
#include "subscriber/sinks/kafka/shared.h"

#include <stdlib.h>

#define BATCH_BYTES 1000000
#define RESTART_PAUSE_MS 100
#define MAX_FRUITLESS_RUNS 5
#define POLL_MS 10

static struct sender *sender_of(struct subscription *subscription)
{
    return (struct sender *)subscription;
}

static void run(struct subscription *subscription, const struct stop *stop, struct error *err)
{
    struct sender *sender = sender_of(subscription);
    sender->fruitless_snapshots = 0;
    for (;;) {
        sender_run_session(sender, stop, err);
        if (err->kind != ERROR_OUTDATED || ++sender->fruitless_snapshots == MAX_FRUITLESS_RUNS)
            break;
        log_debug("starting afresh: %s", err->message);
        stop_sleep(stop, RESTART_PAUSE_MS);
    }
    if (err->kind == ERROR_OUTDATED)
        err->kind = ERROR_RETRY;
    sender->status.state = TASK_STARTING;
    sender->status.meters[0].activity = NULL;
}

static bool find_moment(struct subscription *subscription, const struct moment_request *request,
                        const struct stop *stop, int64_t *source_time_us, struct error *err)
{
    struct sender *sender = sender_of(subscription);
    if (!sender->feed->ask->heartbeat(sender->feed, request->timeout_ms, stop, source_time_us, err))
        return false;
    sender->awaited_us = *source_time_us;
    return true;
}

static int64_t complete_through(struct subscription *subscription)
{
    return sender_of(subscription)->status.complete_through_us;
}

static bool answer(struct subscription *subscription, enum answer given, const char *id, bool dry_run)
{
    return answers_give(sender_of(subscription)->answers, given, id, dry_run);
}

static json_t *status(struct subscription *subscription, bool is_brief, struct task_standing *standing)
{
    struct sender *sender = sender_of(subscription);
    json_t *shown = status_to_json(&sender->status, sender->feed, is_brief, standing);
    json_object_set_new(shown, "target", text_to_json(sender->config->target));
    return shown;
}

static json_t *verify(struct subscription *subscription, const struct verify_request *request,
                      const struct stop *stop, struct error *err)
{
    (void)request, (void)stop;
    const char *name = sender_of(subscription)->config->name;
    error_set(err, ERROR_USAGE, "%s writes to Kafka, which has no tables to compare", name);
    error_hint(err, "\"runnel backfill %s TABLE\" sends a table again.", name);
    return NULL;
}

/* Returns whether it is done. */
static bool place_wish(struct sender *sender, struct resending *wish, bool keeps)
{
    pthread_mutex_lock(&sender->lock);
    bool is_done = wish->stage == RESENDING_DONE;
    if (sender->resending == NULL || sender->resending == wish)
        sender->resending = keeps && !is_done ? wish : NULL;
    pthread_mutex_unlock(&sender->lock);
    return is_done;
}

static json_t *backfill(struct subscription *subscription, const struct backfill_request *request,
                        const struct stop *stop, struct error *err)
{
    struct sender *sender = sender_of(subscription);
    struct resending wish = {.tables = &request->table};
    int64_t started_ms = clock_steady_ms();
    if (request->from_us != 0 || request->to_us != 0) {
        error_set(err, ERROR_USAGE, "a table goes to Kafka whole");
        error_hint(err, "Leave out --from and --to.");
        return NULL;
    }
    while (!place_wish(sender, &wish, true) && stop_sleep(stop, POLL_MS))
        continue;
    if (!place_wish(sender, &wish, false) && !stop_check(stop, err))
        return NULL;
    if (wish.table_count > 0)
        return json_pack("{so sI sf}", "table", text_to_json(request->table.items[0].text), "sent",
                         (json_int_t)wish.rows, "seconds", (double)(clock_steady_ms() - started_ms) / 1000);
    error_set(err, ERROR_USAGE, "the subscription has no table %s", request->table.items[0].text);
    error_hint(err, "\"runnel status %s\" lists its tables.", sender->config->name);
    return NULL;
}

static void close_sender(struct subscription *subscription)
{
    struct sender *sender = sender_of(subscription);
    status_close(&sender->status);
    answers_free(sender->answers);
    pthread_mutex_destroy(&sender->lock);
    free(sender->folder);
    free(sender);
}

struct subscription *sender_open(const struct subscription_config *config, const char *folder,
                                 struct feed *feed)
{
    static const struct subscription_operations operations = {
        run, find_moment, complete_through, answer, status, verify, backfill, close_sender, NULL};
    struct sender *sender = memory_new(sizeof *sender);
    *sender = (struct sender){.subscription.ask = &operations,
                              .config = config,
                              .folder = memory_string(folder),
                              .feed = feed,
                              .answers = answers_new(),
                              .batch_bytes = BATCH_BYTES};
    status_open(&sender->status);
    pthread_mutex_init(&sender->lock, NULL);
    return &sender->subscription;
}

void sender_check(const struct subscription_config *config, const struct schema *schema,
                  const struct stop *stop, struct findings *findings)
{
    struct topic_state state = {.config = config};
    struct error err;
    if (!topic_state_load(&state, stop, &err) ||
        (config->format == FORMAT_RUNNEL && !relay_check(config, state.exists, stop, &err)))
        findings_add_problem(findings, "target", &err, NULL);
    else if (config->format == FORMAT_DEBEZIUM)
        debezium_check(config, schema, stop, findings);
    topic_state_free(&state);
}

bool sender_load_binding(const char *folder, bool *exists, uint64_t *source_id, struct error *err)
{
    struct target_binding binding;
    bool ok = target_binding_load(folder, &binding, err);
    *exists = binding.url != NULL;
    *source_id = binding.id;
    target_binding_free(&binding);
    return ok;
}

bool sender_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                 const struct stop *stop, json_t *removed, struct error *err)
{
    struct kafka_settings settings = policy_kafka(config);
    struct state_topic_name name = state_topic_name(&settings);
    json_t *records = state_topic_read(&settings, stop, err);
    const json_t *marker = json_object_get(records, STATE_TOPIC_MARKER);
    bool is_bound = false;
    uint64_t source_id = 0;
    bool ok = records != NULL && sender_load_binding(folder, &is_bound, &source_id, err);
    /* Another source's sender may have the same name. */
    if (ok && text_equal(text_field(marker, "subscription"), config->name) &&
        (!is_bound || source_id == (uint64_t)number_field(marker, "source_id"))) {
        struct kafka *kafka = dry_run ? NULL : kafka_open(&settings, NULL, stop, err);
        json_array_append_new(removed,
                              json_sprintf("the topic %s, with the subscription's marker", name.text));
        ok = dry_run || (kafka != NULL && topic_delete(kafka, name.text, err));
        kafka_close(kafka);
    }
    json_decref(records);
    if (!ok || !file_exists(folder))
        return ok;
    json_array_append_new(removed, json_string("the subscription's state"));
    return dry_run || file_remove(folder, err);
}
