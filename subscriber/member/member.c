#include "subscriber/member/member.h"

#include "checkpoint/state.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/thread.h"
#include "core/pg/url.h"
#include "feed/kafka/group.h"
#include "feed/kafka/topic_feed.h"
#include "subscriber/answers.h"
#include "subscriber/engine/runtime.h"
#include "subscriber/engine/status.h"
#include "subscriber/member/member_status.h"
#include "subscriber/member/member_topic.h"
#include "subscriber/policy.h"
#include "subscriber/sinks/postgres/database_binding.h"
#include "subscriber/sinks/postgres/partition_states.h"
#include "subscriber/sinks/postgres/sink.h"
#include "subscriber/sinks/postgres/target.h"

#include <stdlib.h>

#define FILE_NAME "member.json"
#define LOOK_INTERVAL_MS 1000
#define SENDER_POLL_MS 500
/* A partition's new owner may turn this one out before the group's word has come. */
#define RETRY_GRACE_MS 500
/* Long enough for every partition to come to the question. */
#define CONSENT_MS 60000

struct worker {
    struct subscription_config config; /* borrows all but its name */
    struct feed *feed;
    struct subscriber *subscriber;
    struct stop *stop; /* NULL unless it has a thread */
    pthread_t thread;
    struct error failure;
    _Atomic int64_t failed_ms;
};

struct member {
    struct subscription subscription;
    const struct subscription_config *config;
    struct kafka_settings settings;
    char *folder;
    struct answers *answers; /* to the feeds' questions */
    _Atomic(struct worker *) workers[KAFKA_MAX_PARTITIONS];
    _Atomic uint64_t working;          /* a bit for each partition */
    _Atomic(const char *) waiting_for; /* a literal; NULL once it has its share */
    _Atomic int64_t complete_through_us;
    _Atomic int64_t awaited_ms; /* when somebody last asked for that */
    _Atomic bool lacks_goal;    /* the target has yet to reach `goal` */

    pthread_mutex_t lock; /* over the rest */
    struct target target; /* to look at the other partitions' records */
    int partition_count;
    struct topic_extent goal; /* of --once */
    char accepted[ERROR_ID_SIZE];
    int64_t accepted_ms;
};

static struct member *member_of(struct subscription *subscription)
{
    return (struct member *)subscription;
}

/* Workers */

static bool is_answered(void *context, const char *id, enum answer answer)
{
    struct member *member = context;
    bool is_given = answers_has(member->answers, id, answer);
    pthread_mutex_lock(&member->lock);
    if (is_given && answer == ANSWER_ACCEPT && member->accepted[0] == '\0') {
        text_copy(member->accepted, sizeof member->accepted, id);
        member->accepted_ms = clock_steady_ms();
    }
    pthread_mutex_unlock(&member->lock);
    return is_given;
}

/* Under the member's stop, not the caller's: a query that is called off would cost all of them the
 * connection. */
static bool has_reached(void *context, int partition, uint64_t position, bool *answer, struct error *err)
{
    struct member *member = context;
    pthread_mutex_lock(&member->lock);
    bool ok = partition_states_has_reached(member->target.pg, member->config->name, member->partition_count,
                                           partition, position, answer, err);
    pthread_mutex_unlock(&member->lock);
    return ok;
}

static void free_worker(struct worker *worker)
{
    if (worker == NULL)
        return;
    subscriber_close(worker->subscriber);
    feed_close(worker->feed);
    free(worker->config.name);
    free(worker);
}

static struct worker *new_worker(struct member *member, int partition)
{
    const struct subscription_config *config = member->config;
    struct worker *worker = memory_new(sizeof *worker);
    char *folder = memory_format("%s/%d", member->folder, partition);
    worker->config = *config;
    worker->config.name =
        partition > 0 ? memory_format("%s#%d", config->name, partition) : memory_string(config->name);
    worker->config.partition = partition;
    /* The first asks for all. */
    if (partition > 0)
        worker->config.on_gap = GAP_RECONCILE;
    worker->feed = topic_feed(&(struct topic_feed_options){member->settings, partition,
                                                           &member->partition_count, config->max_block_size,
                                                           config->name, is_answered, has_reached, member});
    worker->subscriber =
        subscriber_open(&worker->config, folder, worker->feed, postgres_open, runtime_of_threads());
    free(folder);
    return worker;
}

static void work(void *argument)
{
    struct worker *worker = argument;
    subscriber_run(worker->subscriber, worker->stop, &worker->failure);
    worker->failed_ms = clock_steady_ms();
}

static void stop_workers(struct member *member, uint64_t partitions)
{
    member->working &= ~partitions;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < KAFKA_MAX_PARTITIONS; i++) {
            struct worker *worker = member->workers[i];
            if ((partitions >> i & 1) == 0 || worker == NULL || worker->stop == NULL)
                continue;
            stop_request(worker->stop);
            if (pass == 0)
                continue;
            thread_join(worker->thread);
            stop_free(worker->stop);
            worker->stop = NULL;
        }
    }
}

static void share_out(struct member *member, uint64_t partitions, const struct stop *stop)
{
    partitions &= UINT64_MAX >> (KAFKA_MAX_PARTITIONS - member->partition_count);
    if (partitions != member->working && member->partition_count > 1)
        log_info("it has %d of the topic's %d partitions", __builtin_popcountll(partitions),
                 member->partition_count);
    stop_workers(member, member->working & ~partitions);
    for (int i = 0; i < member->partition_count; i++) {
        if (((partitions & ~member->working) >> i & 1) == 0)
            continue;
        struct worker *worker = member->workers[i] != NULL ? member->workers[i] : new_worker(member, i);
        member->workers[i] = worker;
        worker->config.partitions = member->partition_count;
        worker->failed_ms = 0;
        worker->stop = stop_new(stop);
        worker->thread = thread_start("partition", work, worker);
        member->working |= 1ULL << i;
    }
}

static bool check_workers(const struct member *member, struct error *err)
{
    for (int i = 0; i < member->partition_count; i++) {
        const struct worker *worker = member->workers[i];
        if ((member->working >> i & 1) == 0 || worker->failed_ms == 0 ||
            (worker->failure.kind == ERROR_RETRY && clock_steady_ms() - worker->failed_ms < RETRY_GRACE_MS))
            continue;
        *err = worker->failure;
        answers_address_fix(err->hint, worker->config.name);
        return false;
    }
    return true;
}

/* Running */

static bool look(struct member *member, struct error *err)
{
    int64_t time_us;
    pthread_mutex_lock(&member->lock);
    bool ok = partition_states_complete_through(member->target.pg, member->config->name,
                                                member->partition_count, &time_us, err);
    bool is_at_goal = false;
    ok = ok && (!member->lacks_goal || time_us == 0 ||
                partition_states_is_at(member->target.pg, member->config->name, member->goal.partitions,
                                       member->goal.positions, &is_at_goal, err));
    member->lacks_goal = member->lacks_goal && !is_at_goal;
    if (member->accepted[0] != '\0' && clock_steady_ms() - member->accepted_ms >= CONSENT_MS) {
        answers_use_up(member->answers, member->accepted);
        member->accepted[0] = '\0';
    }
    pthread_mutex_unlock(&member->lock);
    if (ok)
        member->complete_through_us = time_us;
    return ok;
}

static bool load_instance(const struct member *member, char *instance, size_t size, struct error *err)
{
    json_t *saved;
    if (!state_load(member->folder, FILE_NAME, &saved, err))
        return false;
    bool is_new = saved == NULL;
    if (is_new)
        saved = json_pack("{sI}", "instance", (json_int_t)random_id());
    text_format(instance, size, "runnel-%llx", (unsigned long long)number_field(saved, "instance"));
    bool ok = !is_new || state_save(member->folder, FILE_NAME, saved, err);
    json_decref(saved);
    return ok;
}

/* Members are those that write one database under one name, however they spell its address. One that
 * comes back gets its old share with no rebalance, so another number of partitions needs another group. */
static bool join(struct member *member, struct group *group, const struct stop *stop, struct error *err)
{
    struct pg_identity target;
    char instance[32];
    if (!pg_identify(member->target.pg, &target, err) ||
        !load_instance(member, instance, sizeof instance, err))
        return false;
    char *id =
        memory_format("runnel.%s.%s.%016llx.%d", strrchr(member->settings.url, '/') + 1, member->config->name,
                      (unsigned long long)pg_database_id(&target), member->partition_count);
    bool ok = group_join(group, &member->settings, id, instance, stop, err);
    free(id);
    return ok;
}

static bool await_sender(struct member *member, const struct stop *stop, struct error *err)
{
    struct topic_extent extent;
    while (member_ask_topic(&member->settings, stop, &extent, err)) {
        if ((member->partition_count = extent.partitions) > 0)
            return true;
        member->waiting_for = "the first message that Runnel sends to the topic";
        stop_sleep(stop, SENDER_POLL_MS);
    }
    return false;
}

static bool claim_records(struct member *member, struct error *err)
{
    struct pg *pg = member->target.pg;
    const char *name = member->config->name;
    bool is_anothers = false;
    if (!target_state_lock_shared(pg, name, err) ||
        !partition_states_check_topic(pg, member->config, &is_anothers, err)) {
        if (!is_anothers || !answers_has(member->answers, err->id, ANSWER_ACCEPT))
            return false;
        struct error question = *err;
        if (!partition_states_start_over(pg, member->config, err))
            return false;
        answers_use_up(member->answers, question.id);
    }
    return true;
}

static void run(struct subscription *subscription, const struct stop *stop, struct error *err)
{
    struct member *member = member_of(subscription);
    struct group group = {0};
    answers_withdraw_questions(member->answers);
    bool ok = await_sender(member, stop, err) && target_open(&member->target, member->config, stop, err) &&
              claim_records(member, err) &&
              database_binding_save(member->folder, member->target.pg, member->config, err) &&
              join(member, &group, stop, err);
    for (int64_t looked_ms = 0; ok;) {
        ok = group_poll(&group, err);
        if (ok)
            share_out(member, group.partitions, stop);
        ok = ok && check_workers(member, err);
        member->waiting_for = group.is_assigned ? NULL : "its share of the topic's partitions";
        int64_t now_ms = clock_steady_ms();
        if (ok && (now_ms - looked_ms >= LOOK_INTERVAL_MS || member->awaited_ms >= looked_ms)) {
            ok = look(member, err);
            looked_ms = now_ms;
        }
    }
    member->waiting_for = "";
    stop_workers(member, UINT64_MAX);
    group_leave(&group);
    target_close(&member->target);
}

/* Questions from other threads */

/* The feed cannot ask for a heartbeat, so this machine's clock stands in for the source's. */
static bool find_moment(struct subscription *subscription, const struct moment_request *request,
                        const struct stop *stop, int64_t *source_time_us, struct error *err)
{
    struct member *member = member_of(subscription);
    struct topic_extent extent;
    *source_time_us = clock_wall_us();
    if (!request->is_last)
        return true;
    if (!member_ask_topic(&member->settings, stop, &extent, err))
        return false;
    /* The topic may go on past its last heartbeat. */
    pthread_mutex_lock(&member->lock);
    member->goal = extent;
    member->lacks_goal = true;
    pthread_mutex_unlock(&member->lock);
    *source_time_us = extent.complete_through_us;
    error_set(err, ERROR_RETRY, "the topic has no whole copy of the tables yet");
    return *source_time_us != 0;
}

static int64_t complete_through(struct subscription *subscription)
{
    member_of(subscription)->awaited_ms = clock_steady_ms();
    return member_of(subscription)->lacks_goal ? 0 : member_of(subscription)->complete_through_us;
}

static bool answer(struct subscription *subscription, enum answer given, const char *id, bool dry_run)
{
    struct member *member = member_of(subscription);
    bool is_asked = given != ANSWER_NEW_SOURCE && answers_give(member->answers, given, id, dry_run);
    for (int i = 0; i < KAFKA_MAX_PARTITIONS; i++)
        if (member->workers[i] != NULL)
            is_asked |= subscriber_answer(member->workers[i]->subscriber, given, id, dry_run);
    return is_asked;
}

static void resume(struct subscription *subscription)
{
    struct member *member = member_of(subscription);
    for (int i = 0; i < KAFKA_MAX_PARTITIONS; i++)
        if (member->workers[i] != NULL)
            subscriber_resume(member->workers[i]->subscriber);
}

static json_t *status(struct subscription *subscription, bool is_brief, struct task_standing *standing)
{
    struct member *member = member_of(subscription);
    const char *waiting_for = member->waiting_for;
    char *target = url_label(member->config->target);
    json_t *sum = member_status_new();
    *standing = (struct task_standing){.state = waiting_for != NULL ? TASK_STARTING : TASK_STREAMING,
                                       .lag_us = -1,
                                       .others_through_us = INT64_MAX};
    for (int i = 0; i < KAFKA_MAX_PARTITIONS; i++) {
        if (member->workers[i] == NULL || (waiting_for == NULL && (member->working >> i & 1) == 0))
            continue;
        struct task_standing part;
        member_status_add(sum, i, member->workers[i]->config.name,
                          subscriber_status(member->workers[i]->subscriber, false, &part));
        member_standing_add(standing, &part);
    }
    if (waiting_for != NULL) {
        standing->is_held_up = waiting_for[0] != '\0';
        json_object_update_new(sum, json_pack("{ss? s[]}", "waiting_for",
                                              standing->is_held_up ? waiting_for : NULL, "partitions"));
    }
    standing->complete_through_us = member->complete_through_us;
    json_object_set_new(sum, "target", text_to_json(target));
    member_status_finish(sum, standing, member->partition_count > 1);
    /* Partitions that wait for a blocked table bring no more, so a wait for the other tables must end. */
    if (standing->state == TASK_STREAMING && standing->blocked_tables > 0 && standing->is_held_up)
        standing->state = TASK_WAITING;
    if (is_brief)
        status_abridge(sum);
    free(target);
    return sum;
}

static json_t *refuse(const struct member *member, struct error *err)
{
    error_set(err, ERROR_USAGE, "%s reads a Kafka topic, and cannot ask its source for anything",
              member->config->name);
    error_hint(
        err,
        "Run \"runnel backfill NAME TABLE\" for the subscription that writes the topic. It sends the table again, "
        "and every target compares and mends it.");
    return NULL;
}

static json_t *verify(struct subscription *subscription, const struct verify_request *request,
                      const struct stop *stop, struct error *err)
{
    (void)request, (void)stop;
    return refuse(member_of(subscription), err);
}

static json_t *backfill(struct subscription *subscription, const struct backfill_request *request,
                        const struct stop *stop, struct error *err)
{
    (void)request, (void)stop;
    return refuse(member_of(subscription), err);
}

static void close_member(struct subscription *subscription)
{
    struct member *member = member_of(subscription);
    for (int i = 0; i < KAFKA_MAX_PARTITIONS; i++)
        free_worker(member->workers[i]);
    answers_free(member->answers);
    pthread_mutex_destroy(&member->lock);
    free(member->folder);
    free(member);
}

struct subscription *member_open(const struct subscription_config *config, const char *folder)
{
    static const struct subscription_operations operations = {
        run, find_moment, complete_through, answer, status, verify, backfill, close_member, resume, NULL};
    struct member *member = memory_new(sizeof *member);
    *member = (struct member){.subscription.ask = &operations,
                              .config = config,
                              .settings = policy_kafka(config, config->from),
                              .folder = memory_string(folder),
                              .answers = answers_new(),
                              .waiting_for = ""};
    pthread_mutex_init(&member->lock, NULL);
    return &member->subscription;
}
