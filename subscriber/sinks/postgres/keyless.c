#include "subscriber/sinks/postgres/keyless.h"

#include "core/base/memory.h"

#include <stdlib.h>

/* Comparing every row as text takes as long as about this many plain scans. */
#define FEWEST_SEARCHES 16

/* A row, from before the batch to after it. Either tuple is empty while the row does not exist. */
struct fate {
    struct bytes before;
    struct bytes after;
    struct fate *twin; /* another whose `after` is the same */
    UT_hash_handle hh;
};

struct fates {
    struct fate *items;
    size_t count;
    struct fate *by_values;
};

/* A row with no columns has an empty tuple, which a fate would take for no row. */
static bool is_plain(const struct route *route)
{
    bool is = route->shape.column_count > 0 && route->shape.identity == IDENTITY_FULL && !route->has_key &&
              route->table->order_count == 0 && route->table->chunk_column == NULL && !route->is_partial &&
              !route->may_meet_key && !route->record->has_repeats && route->newest_column == NO_COLUMN &&
              route->copy_statement != NULL;
    for (size_t i = 0; is && i < route->shape.column_count; i++)
        is = !route_writes(route, i) || !route->columns[i]->is_always_identity;
    return is;
}

bool keyless_pays(const struct batch_shape *shape)
{
    return shape->change_count - shape->insert_count >= FEWEST_SEARCHES &&
           shape->change_count == shape->table->change_count && shape->route != NULL &&
           !shape->table->needs_order && is_plain(shape->route);
}

/* NULL unless the batch has left a row with these values. */
static struct fate *take(struct fates *fates, struct bytes values)
{
    struct fate *first;
    HASH_FIND(hh, fates->by_values, values.data, values.size, first);
    if (first == NULL)
        return NULL;
    struct fate *twin = first->twin;
    if (twin != NULL)
        first->twin = twin->twin;
    else
        HASH_DEL(fates->by_values, first);
    return twin != NULL ? twin : first;
}

static void put(struct fates *fates, struct fate *fate)
{
    struct fate *first;
    HASH_FIND(hh, fates->by_values, fate->after.data, fate->after.size, first);
    fate->twin = first != NULL ? first->twin : NULL;
    if (first != NULL)
        first->twin = fate;
    else
        HASH_ADD_KEYPTR(hh, fates->by_values, fate->after.data, fate->after.size, fate);
}

static void fold(struct fates *fates, const struct change *change)
{
    struct fate *fate = change->kind != RECORD_INSERT ? take(fates, change->old_tuple) : NULL;
    if (fate == NULL) {
        fate = &fates->items[fates->count++];
        *fate = (struct fate){.before = change->old_tuple};
    }
    fate->after = change->new_tuple;
    if (change->kind != RECORD_DELETE)
        put(fates, fate);
}

static size_t gather(const struct fates *fates, bool was_there, bool is_there, struct bytes *before,
                     struct bytes *after)
{
    size_t count = 0;
    for (const struct fate *fate = fates->items; fate < fates->items + fates->count; fate++) {
        if ((fate->before.size > 0) == was_there && (fate->after.size > 0) == is_there) {
            before[count] = fate->before;
            after[count++] = fate->after;
        }
    }
    return count;
}

/* The planner cannot know how many rows a text matches, and a nested loop would compare each with each. */
static bool allow_loops(struct pipeline *pipeline, bool allows, struct error *err)
{
    return pipeline_drain(pipeline, err) &&
           pg_exec(pipeline->pg, err, "SET LOCAL enable_nestloop = %s", allows ? "DEFAULT" : "off");
}

bool keyless_send(const struct sending *sending, const struct batch *batch, const struct batch_shape *shape,
                  struct error *err)
{
    struct fates fates = {.items = memory_resize(NULL, shape->change_count * sizeof *fates.items)};
    for (size_t i = 0; i < batch->change_count; i++)
        if (batch->changes[i].shape == shape)
            fold(&fates, &batch->changes[i]);
    HASH_CLEAR(hh, fates.by_values);
    struct bytes *before = memory_resize(NULL, (2 * fates.count + 1) * sizeof *before),
                 *after = before + fates.count;
    bool ok =
        allow_loops(sending->pipeline, false, err) &&
        sending_pairs(sending, FOR_DELETE_ALIKE,
                      (struct tuples){before, gather(&fates, true, false, before, after)}, before, err) &&
        sending_pairs(sending, FOR_UPDATE_ALIKE,
                      (struct tuples){after, gather(&fates, true, true, before, after)}, before, err) &&
        allow_loops(sending->pipeline, true, err) &&
        sending_copy(sending, (struct tuples){after, gather(&fates, false, true, before, after)}, err);
    free(before);
    free(fates.items);
    return ok;
}
