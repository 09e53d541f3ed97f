/* What may be asked of a subscription of any kind. engine/subscriber.h says what each call promises. */
#ifndef RUNNEL_SUBSCRIPTION_OPERATIONS_H
#define RUNNEL_SUBSCRIPTION_OPERATIONS_H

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
    /* As subscriber_resume(). */
    void (*resume)(struct subscription *subscription);
    /* As subscriber_forgo_source(). NULL for one that never asks its source. */
    void (*forgo_source)(struct subscription *subscription, bool forgoes);
};

struct subscription {
    const struct subscription_operations *ask;
};

#endif
