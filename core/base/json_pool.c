#include "core/base/json_pool.h"

#include "core/base/memory.h"
#include "core/base/random.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#define MIN_SLOTS 64
/* A sweep is due when the pool has grown by this fraction, which bounds both the garbage and the work. */
#define GROWTH_DIVISOR 8
/* Objects down to this depth are parsed a value at a time. */
#define PIECEWISE_DEPTH 3

/* The parts of a value in the pool are in it too. So two values are equal if their parts are the same
 * pointers, and nothing here looks deeper than one level. */
static struct pool {
    json_t **values; /* by open addressing; at most three quarters are in use */
    uint32_t *hashes;
    size_t slots; /* a power of two */
    size_t count;
    size_t weight;
    size_t sweep_at_weight;
    uint64_t seed; /* a remote publisher chooses names */
} pool;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;

static size_t holders(const json_t *value)
{
    return __atomic_load_n(&value->refcount, __ATOMIC_ACQUIRE);
}

/* Roughly in proportion to its memory, without that of its parts. */
static size_t weight_of(const json_t *value)
{
    return 1 + json_object_size(value) + json_array_size(value) / 8 + json_string_length(value) / 64;
}

static uint32_t hash_of(json_t *value)
{
    uint64_t hash = pool.seed + json_typeof(value);
    json_int_t number = json_integer_value(value);
    const char *key;
    size_t i;
    json_t *part;
    if (json_is_string(value))
        return (uint32_t)XXH3_64bits_withSeed(json_string_value(value), json_string_length(value), hash);
    json_object_foreach (value, key, part)
        hash = XXH3_64bits_withSeed(key, strlen(key), hash + (uintptr_t)part);
    json_array_foreach (value, i, part)
        hash = XXH3_64bits_withSeed(&i, sizeof i, hash + (uintptr_t)part);
    return (uint32_t)XXH3_64bits_withSeed(&number, sizeof number, hash);
}

static bool is_twin(json_t *a, json_t *b)
{
    if (a == b || !(json_is_object(a) || json_is_array(a)))
        return json_equal(a, b);
    if (json_typeof(a) != json_typeof(b) || json_object_size(a) != json_object_size(b) ||
        json_array_size(a) != json_array_size(b))
        return false;
    for (size_t i = 0; i < json_array_size(a); i++)
        if (json_array_get(a, i) != json_array_get(b, i))
            return false;
    void *other = json_object_iter(b);
    const char *key;
    json_t *part;
    json_object_foreach (a, key, part) {
        if (part != json_object_iter_value(other) || strcmp(key, json_object_iter_key(other)) != 0)
            return false;
        other = json_object_iter_next(b, other);
    }
    return true;
}

/* That of its twin, or the free one where it belongs. */
static size_t find_slot(json_t *value, uint32_t hash)
{
    size_t slot = hash & (pool.slots - 1);
    while (pool.values[slot] != NULL && (pool.hashes[slot] != hash || !is_twin(value, pool.values[slot])))
        slot = (slot + 1) & (pool.slots - 1);
    return slot;
}

/* Returns whether there were any. Nobody can come to hold one of them without the lock. */
static bool free_unheld(void)
{
    size_t count = pool.count;
    for (size_t slot = 0; slot < pool.slots; slot++) {
        json_t *value = pool.values[slot];
        if (value == NULL || holders(value) > 1)
            continue;
        assert(hash_of(value) == pool.hashes[slot]); /* or it was changed while it was shared */
        pool.count--;
        pool.weight -= weight_of(value);
        pool.values[slot] = NULL;
        json_decref(value);
    }
    return pool.count < count;
}

static void sweep(void)
{
    /* Each pass lets go of the parts that the next one frees. */
    while (free_unheld())
        continue;
    struct pool old = pool;
    pool.seed = old.slots == 0 ? random_id() : old.seed;
    pool.sweep_at_weight = pool.weight + pool.weight / GROWTH_DIVISOR + MIN_SLOTS;
    pool.slots = MIN_SLOTS;
    while (pool.count > pool.slots / 8 * 5)
        pool.slots *= 2;
    pool.values = (json_t **)memory_new(pool.slots * sizeof *pool.values);
    pool.hashes = memory_new(pool.slots * sizeof *pool.hashes);
    for (size_t i = 0; i < old.slots; i++) {
        if (old.values[i] == NULL)
            continue;
        size_t slot = find_slot(old.values[i], old.hashes[i]);
        pool.values[slot] = old.values[i];
        pool.hashes[slot] = old.hashes[i];
    }
    free((void *)old.values);
    free(old.hashes);
}

/* Holds the value's twin for the caller. If there is none, returns NULL, or with `or_add` the value. */
static json_t *find_twin(json_t *value, bool or_add)
{
    pthread_mutex_lock(&pool_lock);
    if (pool.weight >= pool.sweep_at_weight || pool.count >= pool.slots / 4 * 3)
        sweep();
    uint32_t hash = hash_of(value);
    size_t slot = find_slot(value, hash);
    if (pool.values[slot] == NULL && or_add) {
        pool.values[slot] = json_incref(value);
        pool.hashes[slot] = hash;
        pool.count++;
        pool.weight += weight_of(value);
    }
    json_t *twin = json_incref(pool.values[slot]);
    pthread_mutex_unlock(&pool_lock);
    return twin;
}

/* Takes over one whose parts are shared. */
static json_t *intern(json_t *value)
{
    json_t *twin = find_twin(value, true);
    json_decref(value);
    return twin;
}

void json_share_values(json_t *object)
{
    for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at))
        json_object_iter_set_new(object, at, json_share(json_incref(json_object_iter_value(at))));
}

json_t *json_share(json_t *value)
{
    if (json_is_string(value) || json_is_integer(value))
        return intern(value);
    if (!json_is_object(value) && !json_is_array(value))
        return value;
    json_t *shared = find_twin(value, false);
    if (shared == NULL) {
        /* A copy, because others may hold the value, and read or change it. */
        json_t *copy = json_copy(value);
        json_share_values(copy);
        for (size_t i = 0; i < json_array_size(copy); i++)
            json_array_set_new(copy, i, json_share(json_incref(json_array_get(copy, i))));
        shared = intern(copy);
    }
    json_decref(value);
    return shared;
}

json_t *json_unshare(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    if (value != NULL && holders(value) > 1)
        json_object_set_new(object, key, json_deep_copy(value));
    return json_object_get(object, key);
}

/* ---- Parsing ---- */

static void skip(struct bytes *text, size_t size)
{
    text->data += size;
    text->size -= size;
}

static void skip_blanks(struct bytes *text)
{
    while (text->size > 0 && text->data[0] != '\0' && strchr(" \t\r\n", text->data[0]) != NULL)
        skip(text, 1);
}

static bool take_mark(struct bytes *text, char mark)
{
    skip_blanks(text);
    bool is_there = text->size > 0 && text->data[0] == mark;
    skip(text, is_there ? 1 : 0);
    return is_there;
}

static json_t *take_whole(struct bytes *text)
{
    json_error_t end;
    json_t *value = json_loadb(text->data, text->size, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    skip(text, value != NULL ? (size_t)end.position : 0);
    return value;
}

static json_t *take_shared(struct bytes *text, int depth)
{
    if (depth == PIECEWISE_DEPTH || !take_mark(text, '{'))
        return json_share(take_whole(text));
    json_t *object = json_object();
    bool ok = true;
    while (ok && !take_mark(text, '}')) {
        json_t *key = json_object_size(object) == 0 || take_mark(text, ',') ? take_whole(text) : NULL;
        ok = json_is_string(key) && take_mark(text, ':') &&
             json_object_set_new(object, json_string_value(key), take_shared(text, depth + 1)) == 0;
        json_decref(key);
    }
    if (ok)
        return intern(object);
    json_decref(object);
    return NULL;
}

json_t *json_load_shared(struct bytes text)
{
    json_t *value = take_shared(&text, 0);
    skip_blanks(&text);
    if (text.size == 0)
        return value;
    json_decref(value);
    return NULL;
}
