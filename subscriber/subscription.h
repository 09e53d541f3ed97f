/* A subscription of any kind: a subscriber (engine/subscriber.h, which says what each call promises) with the
 * sink that its target calls for, or a member of the group that reads a topic (member/member.h). */
#ifndef RUNNEL_SUBSCRIPTION_H
#define RUNNEL_SUBSCRIPTION_H

#include "core/base/findings.h"
#include "core/change/schema.h"
#include "subscriber/engine/subscriber.h"

struct subscription;

struct moment_request {
    int64_t timeout_ms;
    bool is_last; /* nothing later is wanted, so what a one-way feed holds by now will do */
};

struct subscription_operations {
    void (*run)(struct subscription *subscription, const struct stop *stop, struct error *err);
    /* As subscriber_request_heartbeat(). */
    bool (*find_moment)(struct subscription *subscription, const struct moment_request *request,
                        const struct stop *stop, int64_t *source_time_us, struct error *err);
    int64_t (*complete_through)(struct subscription *subscription);
    bool (*answer)(struct subscription *subscription, enum answer answer, const char *id, bool dry_run);
    json_t *(*status)(struct subscription *subscription, bool is_brief, struct task_standing *standing);
    json_t *(*verify)(struct subscription *subscription, const struct verify_request *request,
                      const struct stop *stop, struct error *err);
    json_t *(*backfill)(struct subscription *subscription, const struct backfill_request *request,
                        const struct stop *stop, struct error *err);
    void (*close)(struct subscription *subscription);
    /* As subscriber_resume(). NULL for a kind that holds no tables. */
    void (*resume)(struct subscription *subscription);
};

struct subscription {
    const struct subscription_operations *ask;
};

/* Whether its target is a database that libpq can connect to. */
bool subscription_has_database(const struct subscription_config *config);

/* One that reads a topic takes no feed. */
struct subscription *subscription_open(const struct subscription_config *config, const char *folder,
                                       struct feed *feed, struct error *err);
/* Accepts NULL. */
void subscription_close(struct subscription *subscription);

void subscription_check(const struct subscription_config *config, const char *folder,
                        const struct schema *schema, const struct stop *stop, struct findings *findings);
MUST_USE bool subscription_drop(const struct subscription_config *config, const char *folder, bool dry_run,
                                const struct stop *stop, json_t *removed, struct error *err);

#endif
