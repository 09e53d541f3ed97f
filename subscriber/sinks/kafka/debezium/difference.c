#include "subscriber/sinks/kafka/debezium/difference.h"

/* Sorted, the entries of one key are: the source's, then each spelling's events by offset. Those of one row
 * are: the left out, the events by time, and then the source's. So neither needs more than a few counts. */
enum entry_kind {
    KEY_IN_SOURCE,
    KEY_DELETED,
    KEY_WRITTEN,
    ROW_LEFT_OUT,
    ROW_DELETED, /* before the next, for the two of one update */
    ROW_WRITTEN,
    ROW_IN_SOURCE,
};

/* So that a key and a row with one hash do not meet. */
#define KEY_ID(hash) ((hash) << 1 | 1)
#define ROW_ID(hash) ((hash) << 1)

/* The entries so far with one id. */
struct group {
    uint64_t id;
    bool is_in_source;
    uint64_t held, left_out;
    struct entry written; /* the last */
};

void difference_open(struct difference *difference, const char *folder)
{
    *difference = (struct difference){
        .entries.folder = folder, .gone.folder = folder, .unsent.folder = folder, .left_out.folder = folder};
}

void difference_free(struct difference *difference)
{
    sorter_free(&difference->entries);
    sorter_free(&difference->gone);
    sorter_free(&difference->unsent);
    sorter_free(&difference->left_out);
}

bool difference_add_key_event(struct difference *difference, uint64_t key, uint64_t spelling, bool is_delete,
                              const struct event_place *place, struct error *err)
{
    difference->event_count++;
    return sorter_add(&difference->entries,
                      (struct entry){KEY_ID(key), KEY_ID(spelling + (uint64_t)place->partition),
                                     (uint64_t)place->offset, is_delete ? KEY_DELETED : KEY_WRITTEN,
                                     (uint32_t)place->partition, place->time_us},
                      err);
}

bool difference_add_row_event(struct difference *difference, uint64_t row, bool is_delete,
                              const struct event_place *place, struct error *err)
{
    difference->event_count++;
    return sorter_add(&difference->entries,
                      (struct entry){ROW_ID(row), place->time_us, (uint64_t)place->offset,
                                     is_delete ? ROW_DELETED : ROW_WRITTEN, (uint32_t)place->partition,
                                     place->time_us},
                      err);
}

bool difference_add_left_out(struct difference *difference, uint64_t row, struct error *err)
{
    return sorter_add(&difference->entries, (struct entry){ROW_ID(row), .kind = ROW_LEFT_OUT}, err);
}

bool difference_add_source_key(struct difference *difference, uint64_t key, struct error *err)
{
    difference->source_count++;
    return sorter_add(&difference->entries, (struct entry){KEY_ID(key), .kind = KEY_IN_SOURCE}, err);
}

bool difference_add_source_row(struct difference *difference, uint64_t row, struct error *err)
{
    return sorter_add(
        &difference->entries,
        (struct entry){ROW_ID(row), UINT64_MAX, difference->source_count++, ROW_IN_SOURCE, .amount = row},
        err);
}

/* What is still held has found no match in the source, unless it is a key that the source has. */
static bool release(struct difference *difference, struct group *group, struct error *err)
{
    uint64_t count = group->held;
    group->held = 0;
    difference->held_count += count;
    if (count == 0 || group->is_in_source)
        return true;
    difference->gone_count += count;
    return sorter_add(
        &difference->gone,
        (struct entry){group->written.partition, .place = group->written.place, .amount = count}, err);
}

static bool match_row(struct difference *difference, struct group *group, const struct entry *row,
                      struct error *err)
{
    if (group->held > 0) {
        group->held--;
        difference->held_count++;
        return true;
    }
    if (group->left_out > 0) {
        group->left_out--;
        return sorter_add(&difference->left_out, (struct entry){.amount = row->amount}, err);
    }
    difference->unsent_count++;
    return sorter_add(&difference->unsent, (struct entry){.place = row->place, .amount = row->amount}, err);
}

static bool take(struct difference *difference, struct group *group, const struct entry *entry,
                 struct error *err)
{
    switch (entry->kind) {
    case KEY_IN_SOURCE:
        group->is_in_source = true;
        return true;
    case KEY_DELETED:
    case KEY_WRITTEN:
        if (entry->rank != group->written.rank && !release(difference, group, err))
            return false;
        group->written = *entry;
        group->held = entry->kind == KEY_WRITTEN && entry->amount >= difference->keys_since_us;
        return true;
    case ROW_LEFT_OUT:
        group->left_out++;
        return true;
    case ROW_DELETED:
        if (group->held > 0)
            group->held--;
        else if (group->left_out > 0)
            group->left_out--;
        return true;
    case ROW_WRITTEN:
        group->held += entry->amount >= difference->rows_since_us;
        group->written = *entry;
        return true;
    default:
        return match_row(difference, group, entry, err);
    }
}

bool difference_find(struct difference *difference, struct error *err)
{
    struct group group = {0};
    for (const struct entry *entry; sorter_next(&difference->entries, &entry, err);) {
        if (entry == NULL) {
            sorter_free(&difference->entries);
            return release(difference, &group, err);
        }
        if (entry->id != group.id) {
            if (!release(difference, &group, err))
                return false;
            group = (struct group){.id = entry->id};
        }
        if (!take(difference, &group, entry, err))
            return false;
    }
    return false;
}
