#include "subscriber/subscription.h"

#include "core/base/memory.h"
#include "feed/kafka/address.h"
#include "subscriber/binding.h"
#include "subscriber/engine/runtime.h"
#include "subscriber/member/member.h"
#include "subscriber/member/member_topic.h"
#include "subscriber/sinks/kafka/sink.h"
#include "subscriber/sinks/postgres/sink.h"

#include <stdlib.h>

struct sink_kind {
    sink_opener *open;
    void (*check)(const struct subscription_config *config, const char *folder, const struct schema *schema,
                  const struct stop *stop, struct findings *findings);
    bool (*drop)(const struct subscription_config *config, const char *folder, bool dry_run,
                 const struct stop *stop, json_t *removed, struct error *err);
    bool has_database;
};

static const struct sink_kind *kind_of(const struct subscription_config *config)
{
    static const struct sink_kind postgres = {postgres_open, postgres_check, postgres_drop,
                                              .has_database = true};
    static const struct sink_kind kafka = {sender_open, sender_check, sender_drop, .has_database = false};
    return kafka_is_url(config->target) ? &kafka : &postgres;
}

bool subscription_has_database(const struct subscription_config *config)
{
    return kind_of(config)->has_database;
}

struct direct {
    struct subscription subscription;
    struct subscriber *subscriber;
};

static struct subscriber *subscriber_of(struct subscription *subscription)
{
    return ((struct direct *)subscription)->subscriber;
}

static void run(struct subscription *subscription, const struct stop *stop, struct error *err)
{
    subscriber_run(subscriber_of(subscription), stop, err);
}

static bool find_moment(struct subscription *subscription, const struct moment_request *request,
                        const struct stop *stop, int64_t *source_time_us, struct error *err)
{
    return subscriber_request_heartbeat(subscriber_of(subscription), stop, request->timeout_ms,
                                        source_time_us, err);
}

static int64_t complete_through(struct subscription *subscription)
{
    return subscriber_complete_through(subscriber_of(subscription));
}

static bool answer(struct subscription *subscription, enum answer given, const char *id, bool dry_run)
{
    return subscriber_answer(subscriber_of(subscription), given, id, dry_run);
}

static void resume(struct subscription *subscription)
{
    subscriber_resume(subscriber_of(subscription));
}

static void forgo_source(struct subscription *subscription, bool forgoes)
{
    subscriber_forgo_source(subscriber_of(subscription), forgoes);
}

static json_t *status(struct subscription *subscription, bool is_brief, struct task_standing *standing)
{
    return subscriber_status(subscriber_of(subscription), is_brief, standing);
}

static json_t *verify(struct subscription *subscription, const struct verify_request *request,
                      const struct stop *stop, struct error *err)
{
    return subscriber_verify(subscriber_of(subscription), request, stop, err);
}

static json_t *backfill(struct subscription *subscription, const struct backfill_request *request,
                        const struct stop *stop, struct error *err)
{
    return subscriber_backfill(subscriber_of(subscription), request, stop, err);
}

static void close_direct(struct subscription *subscription)
{
    subscriber_close(subscriber_of(subscription));
    free(subscription);
}

struct subscription *subscription_open(const struct subscription_config *config, const char *folder,
                                       struct feed *feed, struct error *err)
{
    static const struct subscription_operations operations = {
        run,    find_moment, complete_through, answer, status,
        verify, backfill,    close_direct,     resume, forgo_source};
    if (kafka_is_url(config->from))
        return member_open(config, folder);
    /* Only so that a folder which cannot be read fails at once. */
    struct target_binding binding;
    bool is_readable = target_binding_load(folder, &binding, err);
    target_binding_free(&binding);
    if (!is_readable)
        return NULL;
    struct subscriber *subscriber =
        subscriber_open(config, folder, feed, kind_of(config)->open, runtime_of_threads());
    struct direct *direct = memory_new(sizeof *direct);
    *direct = (struct direct){{&operations}, subscriber};
    return &direct->subscription;
}

void subscription_close(struct subscription *subscription)
{
    if (subscription != NULL)
        subscription->ask->close(subscription);
}

void subscription_check(const struct subscription_config *config, const char *folder,
                        const struct schema *schema, const struct stop *stop, struct findings *findings)
{
    if (kafka_is_url(config->from))
        member_check_topic(config, stop, findings);
    kind_of(config)->check(config, folder, schema, stop, findings);
}

bool subscription_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                       const struct stop *stop, json_t *removed, struct error *err)
{
    return kind_of(config)->drop(config, folder, dry_run, stop, removed, err);
}
