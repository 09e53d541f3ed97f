/* Where the columns that a plan reads are in one leaf's messages, and what a message says of their values
 * before and after. A value that it does not give comes back as unchanged. No I/O. */
#ifndef RUNNEL_LAYOUT_H
#define RUNNEL_LAYOUT_H

#include "publisher/capture/pgoutput.h"
#include "publisher/filter/plan.h"

#define UNKNOWN_VALUE ((struct value){VALUE_UNCHANGED, {"", 0}})
#define NOWHERE SIZE_MAX

struct pick {
    size_t position;  /* NOWHERE for a column of the other table, or one that the leaf did not have then */
    bool is_identity; /* its old value is sent, at least when it changes */
};

struct layout {
    struct pick *columns; /* one for each that the filter reads */
    struct pick *series;  /* one for each column of the key that joins the two tables */
    bool is_full;
    bool lacks_column;
};

/* `sent` has all the columns of the messages, which are those of the plan's table or of its tag table. */
struct layout layout_find(const struct plan *plan, const struct shape *sent, bool is_tag_table,
                          struct arena *arena);

static inline struct value layout_before(const struct layout *layout, struct pick pick,
                                         const struct message *message)
{
    if (!pick.is_identity)
        return UNKNOWN_VALUE;
    if (message->old_row.is_present)
        return message->old_row.values[pick.position];
    return layout->is_full ? UNKNOWN_VALUE : message->new_row.values[pick.position];
}

static inline struct value layout_after(const struct layout *layout, struct pick pick,
                                        const struct message *message)
{
    if (pick.position == NOWHERE)
        return UNKNOWN_VALUE;
    struct value value = message->new_row.values[pick.position];
    return value.state == VALUE_UNCHANGED ? layout_before(layout, pick, message) : value;
}

#endif
