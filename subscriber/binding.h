/* Which target a subscription's folder is bound to. */
#ifndef RUNNEL_SUBSCRIBER_BINDING_H
#define RUNNEL_SUBSCRIBER_BINDING_H

#include "core/base/error.h"

#include <stdint.h>

/* Zeroed if the subscription has never run. */
struct target_binding {
    uint64_t id; /* the sink's own: of a database, or of the source whose changes a topic has; or zero */
    char *url;   /* without its password */
    char *from;  /* its feed */
};

/* Free it also after a failure. */
MUST_USE bool target_binding_load(const char *folder, struct target_binding *binding, struct error *err);
void target_binding_free(struct target_binding *binding);
MUST_USE bool target_binding_save(const char *folder, uint64_t id, const char *url, const char *from,
                                  struct error *err);

#endif
