#include "checkpoint/readers.h"

#include "checkpoint/state.h"
#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"

#include <pthread.h>
#include <stdlib.h>

#define FILE_NAME "readers.json"

struct reader_place {
    char *name;
    uint64_t segment;
    struct marker applied;
    /* Of what it was handed: the last that it has applied, the first after that, and the last. Zeroed is
     * none. */
    struct block_end reached, awaited, latest;
};

struct readers {
    char *folder;
    pthread_mutex_t lock;
    struct reader_place *places;
    size_t count;
    bool changed;
    struct name_list awaited; /* as PEER/ */
};

static struct reader_place *find(const struct readers *readers, const char *name)
{
    for (size_t i = 0; i < readers->count; i++)
        if (text_equal(readers->places[i].name, name))
            return &readers->places[i];
    return NULL;
}

struct readers *readers_open(const char *folder, struct error *err)
{
    json_t *saved;
    if (!state_load(folder, FILE_NAME, &saved, err))
        return NULL;
    struct readers *readers = memory_new(sizeof *readers);
    readers->folder = memory_string(folder);
    pthread_mutex_init(&readers->lock, NULL);
    const char *name;
    json_t *segment;
    json_object_foreach (json_object_get(saved, "held_segments"), name, segment)
        *ARRAY_PUSH(readers->places, readers->count) = (struct reader_place){
            .name = memory_string(name), .segment = (uint64_t)json_integer_value(segment)};
    json_decref(saved);
    return readers;
}

void readers_close(struct readers *readers)
{
    if (readers == NULL)
        return;
    for (size_t i = 0; i < readers->count; i++)
        free(readers->places[i].name);
    pthread_mutex_destroy(&readers->lock);
    name_list_free(&readers->awaited);
    free(readers->places);
    free(readers->folder);
    free(readers);
}

void readers_add(struct readers *readers, const char *name)
{
    pthread_mutex_lock(&readers->lock);
    if (find(readers, name) == NULL) {
        ARRAY_PUSH(readers->places, readers->count)->name = memory_string(name);
        readers->changed = true;
    }
    pthread_mutex_unlock(&readers->lock);
}

void readers_remove(struct readers *readers, const char *name)
{
    pthread_mutex_lock(&readers->lock);
    struct reader_place *place = find(readers, name);
    if (place != NULL) {
        free(place->name);
        *place = readers->places[--readers->count];
        readers->changed = true;
    }
    pthread_mutex_unlock(&readers->lock);
}

json_t *readers_list(struct readers *readers, const char *prefix)
{
    json_t *names = json_array();
    pthread_mutex_lock(&readers->lock);
    for (size_t i = 0; i < readers->count; i++)
        if (text_starts_with(readers->places[i].name, prefix))
            json_array_append_new(names, text_to_json(readers->places[i].name));
    pthread_mutex_unlock(&readers->lock);
    return names;
}

void readers_advance(struct readers *readers, const char *name, const struct marker *marker, uint64_t segment)
{
    pthread_mutex_lock(&readers->lock);
    struct reader_place *place = find(readers, name);
    if (place != NULL) {
        readers->changed |= place->segment != segment;
        place->segment = segment;
        place->applied = *marker;
        if (place->awaited.segment != 0 && marker->commit.end_lsn >= place->awaited.lsn) {
            bool has_all = marker->commit.end_lsn >= place->latest.lsn;
            place->reached = has_all ? place->latest : place->awaited;
            place->awaited = has_all ? (struct block_end){0} : place->latest;
        }
    }
    pthread_mutex_unlock(&readers->lock);
}

void readers_note_fetch(struct readers *readers, const char *name, struct block_end end)
{
    pthread_mutex_lock(&readers->lock);
    struct reader_place *place = find(readers, name);
    if (place != NULL) {
        place->latest = end;
        place->awaited = place->awaited.segment == 0 ? end : place->awaited;
    }
    pthread_mutex_unlock(&readers->lock);
}

static uint64_t backlog_of(const struct reader_place *place, struct journal *journal)
{
    uint64_t bytes = journal_bytes_from(journal, place->segment);
    return bytes - LESSER(bytes, place->reached.segment == place->segment ? place->reached.offset : 0);
}

uint64_t readers_backlog(struct readers *readers, struct journal *journal, const char *peer)
{
    uint64_t greatest = 0;
    bool has_reader = false;
    pthread_mutex_lock(&readers->lock);
    for (const struct reader_place *place = readers->places; place < readers->places + readers->count;
         place++) {
        if (!text_starts_with(place->name, peer) || place->name[strlen(peer)] != '/')
            continue;
        uint64_t bytes = backlog_of(place, journal);
        greatest = GREATER(greatest, bytes);
        has_reader = true;
    }
    pthread_mutex_unlock(&readers->lock);
    return has_reader ? greatest : journal_bytes(journal);
}

void readers_await_peers(struct readers *readers, const struct name_list *peers)
{
    pthread_mutex_lock(&readers->lock);
    name_list_free(&readers->awaited);
    for (size_t i = 0; i < peers->count; i++)
        *ARRAY_PUSH(readers->awaited.items, readers->awaited.count) = memory_format("%s/", peers->items[i]);
    pthread_mutex_unlock(&readers->lock);
}

json_t *readers_status(struct readers *readers, struct journal *journal)
{
    json_t *status = json_array();
    pthread_mutex_lock(&readers->lock);
    for (const struct reader_place *place = readers->places; place < readers->places + readers->count;
         place++)
        json_array_append_new(
            status,
            json_pack("{so sI so ss?}", "name", text_to_json(place->name), "backlog_bytes",
                      (json_int_t)backlog_of(place, journal), "applied_through",
                      clock_to_json(place->applied.commit.time_us), "applied_lsn",
                      place->applied.epoch != 0 ? lsn_format(place->applied.commit.end_lsn).text : NULL));
    pthread_mutex_unlock(&readers->lock);
    return status;
}

void readers_laggard(struct readers *readers, char *name, size_t size)
{
    const struct reader_place *last = NULL;
    pthread_mutex_lock(&readers->lock);
    for (size_t i = 0; i < readers->count; i++)
        if (last == NULL || readers->places[i].segment < last->segment)
            last = &readers->places[i];
    text_copy(name, size, last != NULL ? last->name : "");
    pthread_mutex_unlock(&readers->lock);
}

static bool has_all_peers(const struct readers *readers)
{
    for (size_t peer = 0; peer < readers->awaited.count; peer++) {
        size_t i = 0;
        while (i < readers->count && !text_starts_with(readers->places[i].name, readers->awaited.items[peer]))
            i++;
        if (i == readers->count)
            return false;
    }
    return true;
}

uint64_t readers_held_segment(struct readers *readers)
{
    uint64_t held = UINT64_MAX;
    pthread_mutex_lock(&readers->lock);
    for (size_t i = 0; i < readers->count; i++)
        held = LESSER(held, readers->places[i].segment);
    pthread_mutex_unlock(&readers->lock);
    return held;
}

uint64_t readers_applied_lsn(struct readers *readers, uint64_t epoch)
{
    pthread_mutex_lock(&readers->lock);
    uint64_t lsn = readers->count > 0 && has_all_peers(readers) ? UINT64_MAX : 0;
    for (size_t i = 0; i < readers->count; i++) {
        const struct marker *applied = &readers->places[i].applied;
        lsn = LESSER(lsn, applied->epoch == epoch ? applied->commit.end_lsn : 0);
    }
    pthread_mutex_unlock(&readers->lock);
    return lsn;
}

bool readers_save(struct readers *readers, struct error *err)
{
    pthread_mutex_lock(&readers->lock);
    bool ok = true;
    if (readers->changed) {
        json_t *held = json_object();
        for (size_t i = 0; i < readers->count; i++)
            json_object_set_new(held, readers->places[i].name,
                                json_integer((json_int_t)readers->places[i].segment));
        json_t *saved = json_pack("{so}", "held_segments", held);
        ok = state_save(readers->folder, FILE_NAME, saved, err);
        readers->changed = !ok;
        json_decref(saved);
    }
    pthread_mutex_unlock(&readers->lock);
    return ok;
}
