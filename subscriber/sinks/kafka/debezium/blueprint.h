/* All that is the same in the events of one shape, worked out once. */
#ifndef RUNNEL_DEBEZIUM_BLUEPRINT_H
#define RUNNEL_DEBEZIUM_BLUEPRINT_H

#include "core/base/findings.h"
#include "core/change/shape.h"
#include "subscriber/sinks/kafka/debezium/values.h"

struct field {
    const char *name;
    size_t column;
    struct field_type type;
    bool is_optional;
    struct bytes member;   /* a comma, its name and a colon */
    struct bytes fallback; /* the JSON of its default; empty for none */
    struct bytes zero;     /* and of its type's zero */
};

struct blueprint {
    const struct shape *shape;
    const char *label;
    const char *topic;
    struct field *fields;
    size_t field_count;
    const struct field **key;
    size_t key_count;
    struct bytes key_start, value_start; /* what comes before the payload */
    struct bytes place;                  /* the members "schema" and "table" */

    /* Its user's; NULL at first. */
    const struct outlet *outlet;
    struct tally *tally;
};

struct blueprint_input {
    const struct debezium_settings *settings;
    const struct schema *schema;           /* it may be newer than the shape, and lack its table */
    const struct shape *shape;             /* outlives the blueprint */
    const bool *has_null;                  /* for each column, whatever the schema says; or NULL */
    const struct table_definition *former; /* to go by in place of the schema's; or NULL */
};

/* In the arena. It is of no use if it has added a problem. */
NEVER_NULL struct blueprint *blueprint_new(struct arena *arena, const struct blueprint_input *input,
                                           struct findings *findings);
/* The JSON of its NULL. A field that is not optional is NULL only in an old row that has just the replica
 * identity. */
struct bytes field_null(const struct field *field, const struct converter *converter);

#endif
