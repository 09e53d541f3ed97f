/* What a subscription is told to do. The agent fills it in and owns it. */
#ifndef RUNNEL_SUBSCRIBER_CONFIG_H
#define RUNNEL_SUBSCRIBER_CONFIG_H

#include <stdint.h>

enum schema_mode {
    SCHEMA_TABLES,
    SCHEMA_NONE,
};

enum gap_policy {
    GAP_RECONCILE,
    GAP_STOP,
};

enum delete_policy {
    DELETES_APPLY,
    DELETES_IGNORE,
};

enum ownership {
    OWN_IF_EMPTY,
    OWN_ALWAYS,
    OWN_NEVER,
};

struct subscription_config {
    char *name;
    char *from;
    char *target;
    enum schema_mode schema;
    enum gap_policy on_gap;
    enum delete_policy deletes;
    enum ownership own;
    int64_t max_connections; /* at least 2 */
    int64_t stall_timeout_ms;
};

#endif
