/* What an agent is told to do: the tasks of a file, or the pair that flags describe. */
#ifndef RUNNEL_CONFIG_H
#define RUNNEL_CONFIG_H

#include "agent/config/address.h"
#include "agent/config/files.h"
#include "agent/config/options.h"
#include "core/base/findings.h"
#include "core/base/log.h"
#include "publisher/config.h"
#include "subscriber/config.h"

enum task_kind {
    TASK_PUBLICATION,
    TASK_SUBSCRIPTION,
};

/* "publication" or "subscription". */
const char *task_kind_name(enum task_kind kind);
/* The plural: a key of the file and of the status, and a folder in the state folder. */
const char *task_kind_plural(enum task_kind kind);
enum task_kind task_kind_opposite(enum task_kind kind);
enum option_scope task_kind_scope(enum task_kind kind);
/* "source" or "target": the key and the flag of its URL. */
const char *task_kind_url_key(enum task_kind kind);

/* One of the two, or neither. */
struct token {
    char *text;
    struct named_file file;
};

/* NULL if there is none. */
const char *token_text(const struct token *token);

/* How a task calls another agent. */
struct dial_config {
    struct token token;
    struct named_file ca;
    struct named_file cert;
    struct named_file key;
    char *proxy;
};

struct task_section {
    union {
        struct publication_config publication;
        struct subscription_config subscription;
    };
    struct dial_config dial;
    int64_t max_query_cost;
    char *offer_url; /* this and the next are a publication's */
    uint64_t max_rate;
    struct name_list from;
};

/* A fleet has one task for each of its peers, named SUBSCRIPTION/PEER. */
struct task_name {
    char own[TASK_NAME_LIMIT + 1];
    const char *peer; /* within the whole name, or NULL */
};

struct task_name task_name_split(const char *name);
/* Whether `reference` is that name, or that of its fleet. */
bool task_name_covers(const char *reference, const char *name);

/* One task's settings. Zeroed is empty. */
struct task_config {
    enum task_kind kind;
    char *name; /* the section's own name points here */
    struct task_section section;
    struct feed_address feed; /* of a subscription */
    char *origin;             /* the section's points here */
    char *source;             /* likewise */
};

/* With every default set. */
void task_config_init(struct task_config *task, enum task_kind kind, const char *name);
/* Derives the rest from the options, once they are set. */
void task_config_complete(struct task_config *task);
void task_config_copy(struct task_config *into, const struct task_config *task);
/* Once, for a subscription: the URL of its publication, or NULL. */
void task_config_set_source(struct task_config *task, const char *url,
                            const struct name_list *password_command);
void task_config_free(struct task_config *task);
bool task_config_equal(const struct task_config *a, const struct task_config *b);
/* Its source or its target. */
const char *task_config_url(const struct task_config *task);
/* Whether that is a database's. Any other holds no secret. */
bool task_config_has_database(const struct task_config *task);
/* Fails with ERROR_USAGE. */
MUST_USE bool task_config_set_url(struct task_config *task, const char *url, struct error *err);
/* Whether it is a subscription of that publication of the same agent. */
bool task_config_reads(const struct task_config *task, const char *publication);

/* Whether both are of one fleet. */
bool task_config_is_sibling(const struct task_config *a, const struct task_config *b);

struct listener_config {
    char *address;
    struct named_file cert;
    struct named_file key;
    struct named_file client_ca;
    bool is_insecure;
};

struct monitoring_config {
    char *metrics_address;
    struct token metrics_token;
    char *webhook; /* a secret */
    int64_t lag_ms;
    enum log_format log_format;
};

struct peer_config {
    char *name;
    char *token;
    struct named_files token_files;
    struct name_list tokens; /* of either; none if it is known by its certificate */
    struct name_list publications;
    struct name_list offers;
};

/* Zeroed is empty. */
struct config {
    char *state; /* NULL if the file names none */
    struct listener_config listener;
    struct monitoring_config monitoring;
    struct peer_config *peers;
    size_t peer_count;
    struct findings warnings;  /* about the file itself */
    struct task_config *tasks; /* publications come first */
    size_t task_count;
};

/* Derives the rest from the options, once they are set and their files read. */
void peer_config_complete(struct peer_config *peer);
void peer_config_free(struct peer_config *peer);

void config_free(struct config *config);
const struct peer_config *config_find_peer(const struct config *config, const char *name);
/* The result is valid until the next addition or removal. */
struct task_config *config_add(struct config *config, enum task_kind kind, const char *name);
struct task_config *config_find(const struct config *config, enum task_kind kind, const char *name);
/* The publication that a subscription reads, if that is a local one; else NULL. */
const struct task_config *config_find_source(const struct config *config, const struct task_config *task);
/* Tells such a subscription its source's URL. */
void config_note_source(const struct config *config, struct task_config *task);
void config_remove(struct config *config, enum task_kind kind, const char *name);

/* Fails with ERROR_USAGE unless it has a publication of that name. */
MUST_USE bool config_check_publication(const struct config *config, const char *name, struct error *err);
/* Puts a task for each peer that offers its publication in place of the last task, which reads EVERY_PEER. */
void config_expand_fleet(struct config *config);

#endif
