/* Sets of keys on disk, one for each leaf, in an SQLite file of the publication's folder. The file is made
 * when the first set is. All in it can be read from the source again, so one that is damaged, or of another
 * epoch or version, is replaced. Capture thread only.
 *
 * Nothing lasts before key_store_commit(). After a failure, only close it. */
#ifndef RUNNEL_KEY_STORE_H
#define RUNNEL_KEY_STORE_H

#include "core/base/bytes.h"
#include "core/base/error.h"

#include <uthash.h>

struct key_set {
    int64_t id;
    int64_t subject; /* what it is found by */
    uint32_t root;
    char *basis; /* what its keys rest on, for its owner to compare */

    /* key_store_save() keeps these. */
    bool is_loaded;
    bool is_outdated;
    uint32_t filenode; /* of the load under way, or zero before it */
    uint32_t next_page;
    uint32_t end_page;
    uint64_t loaded_lsn;     /* the end of the WAL when its last page was read */
    uint64_t exact_from_lsn; /* the same when any of its rows was last read */

    UT_hash_handle hh;
};

struct key_store;

struct key_store *key_store_open(const char *folder, uint64_t epoch, struct error *err);
/* Takes back what was not committed. */
void key_store_close(struct key_store *store);
bool key_store_is_dirty(const struct key_store *store);
MUST_USE bool key_store_commit(struct key_store *store, struct error *err);

/* NULL if there is none. The others follow the first by `hh.next`. */
struct key_set *key_store_find(struct key_store *store, int64_t subject);
struct key_set *key_store_first(struct key_store *store);
/* An empty set that is not loaded, in place of any that the subject had. */
struct key_set *key_store_replace(struct key_store *store, int64_t subject, uint32_t root, const char *basis,
                                  struct error *err);
MUST_USE bool key_store_save(struct key_store *store, const struct key_set *set, struct error *err);
/* Frees the set at once, whatever its size. key_store_sweep() removes its keys. */
MUST_USE bool key_store_discard(struct key_store *store, struct key_set *set, struct error *err);

bool key_store_needs_sweep(const struct key_store *store);
/* Does a small part of that work. */
MUST_USE bool key_store_sweep(struct key_store *store, struct error *err);

MUST_USE bool key_store_has(struct key_store *store, const struct key_set *set, struct bytes key, bool *has,
                            struct error *err);
MUST_USE bool key_store_put(struct key_store *store, const struct key_set *set, struct bytes key,
                            bool is_member, struct error *err);

#endif
