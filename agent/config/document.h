/* A YAML document as a tree that knows its lines. Aliases and merge keys (<<) are resolved. */
#ifndef RUNNEL_DOCUMENT_H
#define RUNNEL_DOCUMENT_H

#include "core/base/arena.h"
#include "core/base/error.h"

#define DOCUMENT_MAX_BYTES MIB
#define DOCUMENT_MAX_DEPTH 16
#define DOCUMENT_MAX_KEYS 1000 /* in one map */
#define DOCUMENT_MAX_ANCHORS 1000
#define DOCUMENT_MAX_VALUES 50000 /* with every alias written out */

enum node_kind {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    const char *file; /* the path of the document */
    size_t line;
    size_t flow_column;     /* of a map in braces: that after the opening one, from zero */
    const char *text;       /* "" unless it is a scalar */
    bool has_double_quotes; /* around the scalar, which are not in its text */
    struct entry *entries;  /* of a list or a map, in order */
};

struct entry {
    const char *key; /* NULL in a list; unique in a map */
    size_t line;
    const struct node *value;
    struct entry *next;
};

/* The tree lives in the arena. Fails with ERROR_USAGE and a message that starts with the line. */
const struct node *document_parse(struct bytes text, const char *path, struct arena *arena,
                                  struct error *err);
/* NULL if the node is no map or lacks the key. */
const struct entry *document_find(const struct node *map, const char *key);

#endif
