/* Answers a query about a journal, a source or a target. It changes none of them. docs/console.md has the
 * language. Any thread may call. */
#ifndef RUNNEL_CONSOLE_H
#define RUNNEL_CONSOLE_H

#include "checkpoint/journal.h"
#include "feed/feed.h"
#include "publisher/config.h"
#include "publisher/sieve.h"
#include "subscriber/config.h"

/* Where to look. Either configuration may be NULL. */
struct console_scope {
    const struct publication_config *publication;
    const char *folder;       /* the publication's */
    struct journal *journal;  /* NULL while no agent has it open */
    const json_t *readers;    /* likewise; as readers_status() */
    bool knows_rules;         /* the publication's configuration is more than its URL */
    bool is_for_peer;         /* who may ask the journal only */
    struct sieve sieve;       /* of that peer */
    int64_t journal_max_cost; /* and of the source */
    int64_t target_max_cost;
    struct feed *remote;   /* to the subscription's publisher, in place of a publication */
    const char *no_remote; /* why there is none, if it helps to say */
    const struct subscription_config *subscription;
    const char *subscription_name; /* its own, or its fleet's */
    const char *no_subscription;   /* why there is none */
};

struct console_request {
    const char *sql;
    bool explains; /* and does not run */
    bool follows;
    bool reads_all; /* it uses no statistics */
    /* It also takes an update by its old row, a later truncate, and on the source unpublished rows. */
    bool is_wide;
    int64_t max_cost;   /* negative for the scope's */
    int64_t timeout_ms; /* zero for the default */
};

/* The answer comes in parts, each an object with one key, which `take` takes over:
 *
 *   plan      {"backend", "reason", "tables", "terms": [{"kind", "sql"}], "reads", "cost", "max_cost",
 *             "may_end_early"}; first
 *   columns   [{"name", "kind": "number" | "boolean" | "json" | "text"}]
 *   rows      [[a value's text, null, or false for one that is unchanged]]; repeated, maybe empty
 *   gap       why the answer is not complete, as error_to_json() has it; the answer goes on
 *   note      what else there is to know about it
 *
 * A false return calls the query off. */
struct console_listener {
    bool (*take)(void *context, json_t *part, const struct stop *stop);
    void *context;
    const struct stop *stop; /* of the query; may be NULL */
};

/* Fails with ERROR_USAGE on a query that is wrong or too dear. */
MUST_USE bool console_run(const struct console_scope *scope, const struct console_request *request,
                          struct console_listener listener, struct error *err);

#endif
