/* Every option, declared once. The file's parser, the flags, the help and the reference page read these rows.
 *
 * A "section" is the struct that holds a scope's values: struct config, struct peer_config, struct
 * task_section, struct table_rule or struct override. */
#ifndef RUNNEL_OPTIONS_H
#define RUNNEL_OPTIONS_H

#include "core/base/buffer.h"
#include "core/base/error.h"

enum option_scope {
    SCOPE_FILE,
    SCOPE_PEER,
    SCOPE_PUBLICATION,
    SCOPE_SUBSCRIPTION,
    SCOPE_TABLE,    /* an entry of `tables` */
    SCOPE_OVERRIDE, /* an entry of `overrides` */
};

enum option_type {
    OPTION_PATH,        /* char * */
    OPTION_URL,         /* char * */
    OPTION_TARGET,      /* char *: the same, or a Kafka topic */
    OPTION_PROPERTIES,  /* struct properties */
    OPTION_LISTEN,      /* char * */
    OPTION_AGENT,       /* char *: another agent's URL */
    OPTION_PROXY,       /* char * */
    OPTION_WEBHOOK,     /* char * */
    OPTION_TOKEN,       /* char * */
    OPTION_FILE,        /* struct named_file */
    OPTION_FILES,       /* struct named_files; each value adds one */
    OPTION_NAMES,       /* struct name_list; each value adds a task's name */
    OPTION_FEEDS,       /* struct name_list; each value adds an address */
    OPTION_WORDS,       /* struct name_list; each value adds one, as it is */
    OPTION_SLOT,        /* char * */
    OPTION_CHOICE,      /* an enum, in the order of `choices` */
    OPTION_BOOLEAN,     /* bool */
    OPTION_DURATION,    /* int64_t */
    OPTION_COUNT,       /* int64_t */
    OPTION_SIZE,        /* uint64_t */
    OPTION_RATE,        /* uint64_t */
    OPTION_PATTERNS,    /* struct patterns; each value adds one */
    OPTION_PATTERN,     /* struct patterns, of one */
    OPTION_TABLE,       /* the same, with no wildcard */
    OPTION_DESTINATION, /* the same: schema.table, or every table of a schema */
    OPTION_COLUMN,      /* char * */
    OPTION_COLUMNS,     /* struct name_list; each value adds one */
    OPTION_OPERATIONS,  /* unsigned; each value adds some */
    OPTION_FILTER,      /* char * */
    OPTION_DEDUP,       /* struct dedup, its rule in the order of `choices` */
    OPTION_RULES,       /* struct table_rules; each is a section of SCOPE_TABLE */
    OPTION_OVERRIDES,   /* struct overrides; each is a section of SCOPE_OVERRIDE */
};

struct option {
    enum option_scope scope;
    enum option_type type;
    const char *key;  /* a dot leads into a nested map */
    const char *flag; /* without dashes, or NULL. Rows of different scopes may share one. */
    size_t offset;
    const char *preset;     /* the default, as a person would write it */
    const char *unset;      /* without a preset: what leaving it out means. With neither, it is required. */
    const char *choices[7]; /* NULL for a value that nobody can write */
    int64_t least;
    int64_t most; /* zero for a size that may be "unlimited" */
    const char *help;
    bool (*check_property)(const char *key, const char *value, struct error *err);
};

/* Ends with a row whose key is NULL. */
extern const struct option options[];

const struct option *option_find(enum option_scope scope, const char *key);
bool option_is_required(const struct option *option);
/* Whether each value adds to it. */
bool option_is_list(const struct option *option);
/* Whether "true" is among its values. */
bool option_is_switch(const struct option *option);
/* Adds what stands for its value in the help, such as "DURATION" or "stream|batch". */
void option_add_placeholder(struct buffer *out, const struct option *option);
/* Adds "1s to 1h", or nothing for a type without a range. */
void option_add_range(struct buffer *out, const struct option *option);

/* Parses, checks and stores one value. Fails with ERROR_USAGE. */
MUST_USE bool option_set(const struct option *option, void *section, const char *text, struct error *err);
/* Checks and adds one of OPTION_PROPERTIES. */
MUST_USE bool option_add_property(const struct option *option, void *section, const char *key,
                                  const char *value, struct error *err);
/* Reads the file that an option names, if it does. `base` is the path of the configuration. */
MUST_USE bool option_load_file(const struct option *option, void *section, const char *base,
                               struct error *err);
/* Takes away the default of a list, before the first value is added. */
void option_start_list(const struct option *option, void *section);
/* The first required option that has no value, or NULL. */
const struct option *options_missing(enum option_scope scope, const void *section);

/* These leave a task's name alone. The section that is written to starts zeroed. */
void options_preset(enum option_scope scope, void *section);
void options_copy(enum option_scope scope, void *into, const void *section);
bool options_equal(enum option_scope scope, const void *a, const void *b);
void options_free(enum option_scope scope, void *section);

#endif
