/* Sets of tables, as JSON objects whose keys are their labels. NULL is an empty set. */
#ifndef RUNNEL_ENGINE_LABELS_H
#define RUNNEL_ENGINE_LABELS_H

#include <jansson.h>
#include <stdbool.h>

/* The set must not change meanwhile. */
#define EACH_LABEL(set, label)                                                                               \
    for (const char *label = json_object_iter_key(json_object_iter(set)); (label) != NULL;                   \
         (label) = json_object_iter_key(json_object_iter_next(set, json_object_key_to_iter(label))))

static inline bool labels_have(const json_t *set, const char *label)
{
    return json_object_get(set, label) != NULL;
}

static inline void labels_add(json_t **set, const char *label)
{
    if (*set == NULL)
        *set = json_object();
    json_object_set_new_nocheck(*set, label, json_true());
}

static inline void labels_clear(json_t **set)
{
    json_decref(*set);
    *set = NULL;
}

#endif
