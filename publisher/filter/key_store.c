#include "publisher/filter/key_store.h"

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <sqlite3.h>
#include <stdlib.h>

#define FILE_NAME "passed_keys.db"
#define FORMAT_VERSION 1
#define SWEEP_KEYS 10000

/* A set that was discarded has no subject. */
static const char setup_script[] =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
    "PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY; BEGIN;"
    "CREATE TABLE IF NOT EXISTS about (version, epoch);"
    "CREATE TABLE IF NOT EXISTS sets (id INTEGER PRIMARY KEY, subject, root, basis, is_loaded, is_outdated,"
    " filenode, next_page, end_page, exact_from_lsn, loaded_lsn);"
    "CREATE TABLE IF NOT EXISTS keys (set_id, key, PRIMARY KEY (set_id, key)) WITHOUT ROWID";

enum statement {
    STAMP,
    IS_STAMPED,
    LIST_SETS,
    ADD_SET,
    SAVE_SET,
    DISCARD_SET,
    FIND_DISCARDED,
    SWEEP_SET,
    REMOVE_SET,
    HAS_KEY,
    ADD_KEY,
    REMOVE_KEY,
    STATEMENT_COUNT,
};

static const char *const texts[STATEMENT_COUNT] = {
    [STAMP] = "INSERT INTO about VALUES (?1, ?2)",
    [IS_STAMPED] = "SELECT 1 FROM about WHERE version = ?1 AND epoch = ?2",
    [LIST_SETS] = "SELECT * FROM sets WHERE subject IS NOT NULL",
    [ADD_SET] = "INSERT INTO sets (subject, root, basis) VALUES (?1, ?2, ?3) RETURNING id",
    [SAVE_SET] =
        ("UPDATE sets SET is_loaded = ?2, is_outdated = ?3, filenode = ?4, next_page = ?5, end_page = ?6,"
         " exact_from_lsn = ?7, loaded_lsn = ?8 WHERE id = ?1"),
    [DISCARD_SET] = "UPDATE sets SET subject = NULL WHERE id = ?1",
    [FIND_DISCARDED] = "SELECT id FROM sets WHERE subject IS NULL",
    [SWEEP_SET] =
        "DELETE FROM keys WHERE set_id = ?1 AND key IN (SELECT key FROM keys WHERE set_id = ?1 LIMIT ?2)",
    [REMOVE_SET] = "DELETE FROM sets WHERE id = ?1",
    [HAS_KEY] = "SELECT 1 FROM keys WHERE set_id = ?1 AND key = ?2",
    [ADD_KEY] = "INSERT OR IGNORE INTO keys VALUES (?1, ?2)",
    [REMOVE_KEY] = "DELETE FROM keys WHERE set_id = ?1 AND key = ?2",
};

struct key_store {
    char *path;
    uint64_t epoch;
    sqlite3 *db; /* NULL while there is no file; else always in a transaction */
    sqlite3_stmt *statements[STATEMENT_COUNT];
    struct key_set *sets;
    int committed_changes;
    bool needs_sweep;
    bool is_damaged;
};

struct numbers {
    const int64_t *items;
    size_t count;
};
#define NUMBERS(...)                                                                                         \
    ((struct numbers){(const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__}))})
#define NO_NUMBERS ((struct numbers){NULL, 0})
#define NO_BYTES ((struct bytes){NULL, 0})

static bool fail(struct key_store *store, struct error *err)
{
    int code = sqlite3_errcode(store->db);
    store->is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
    error_set(err, ERROR_RETRY, "cannot use %s: %s", store->path, sqlite3_errmsg(store->db));
    err->is_disk_failure = code == SQLITE_FULL || code == SQLITE_IOERR;
    return false;
}

/* The parameters are the numbers, and then the bytes if there are any. `first` gets the first value of the
 * first row, or zero. */
static bool run(struct key_store *store, enum statement which, struct numbers numbers, struct bytes bytes,
                int64_t *first, struct error *err)
{
    sqlite3_stmt *statement = store->statements[which];
    for (size_t i = 0; i < numbers.count; i++)
        sqlite3_bind_int64(statement, (int)i + 1, numbers.items[i]);
    if (bytes.data != NULL)
        sqlite3_bind_blob64(statement, (int)numbers.count + 1, bytes.data, bytes.size, SQLITE_STATIC);
    bool has_row = sqlite3_step(statement) == SQLITE_ROW;
    if (first != NULL)
        *first = has_row ? sqlite3_column_int64(statement, 0) : 0;
    return sqlite3_reset(statement) == SQLITE_OK || fail(store, err);
}

static struct key_set *add_set(struct key_store *store, const struct key_set *fields, const char *basis)
{
    struct key_set *set = memory_new(sizeof *set);
    *set = *fields;
    set->basis = memory_string(basis != NULL ? basis : "");
    HASH_ADD(hh, store->sets, subject, sizeof set->subject, set);
    return set;
}

static bool read_sets(struct key_store *store, struct error *err)
{
    sqlite3_stmt *row = store->statements[LIST_SETS];
    while (sqlite3_step(row) == SQLITE_ROW)
        add_set(store,
                &(struct key_set){.id = sqlite3_column_int64(row, 0),
                                  .subject = sqlite3_column_int64(row, 1),
                                  .root = (uint32_t)sqlite3_column_int64(row, 2),
                                  .is_loaded = sqlite3_column_int(row, 4),
                                  .is_outdated = sqlite3_column_int(row, 5),
                                  .filenode = (uint32_t)sqlite3_column_int64(row, 6),
                                  .next_page = (uint32_t)sqlite3_column_int64(row, 7),
                                  .end_page = (uint32_t)sqlite3_column_int64(row, 8),
                                  .exact_from_lsn = (uint64_t)sqlite3_column_int64(row, 9),
                                  .loaded_lsn = (uint64_t)sqlite3_column_int64(row, 10)},
                (const char *)sqlite3_column_text(row, 3));
    return sqlite3_reset(row) == SQLITE_OK || fail(store, err);
}

static bool connect(struct key_store *store, struct error *err)
{
    if (sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) !=
            SQLITE_OK ||
        sqlite3_exec(store->db, setup_script, NULL, NULL, NULL) != SQLITE_OK)
        return fail(store, err);
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        if (sqlite3_prepare_v2(store->db, texts[i], -1, &store->statements[i], NULL) != SQLITE_OK)
            return fail(store, err);
    return true;
}

static bool disconnect(struct key_store *store, bool removes, struct error *err)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        sqlite3_finalize(store->statements[i]);
        store->statements[i] = NULL;
    }
    sqlite3_close(store->db);
    store->db = NULL;
    store->is_damaged = false;
    char *log = memory_format("%s-wal", store->path);
    bool ok = !removes || (file_remove(log, err) && file_remove(store->path, err));
    free(log);
    return ok;
}

static bool open_existing(struct key_store *store, struct error *err)
{
    int64_t is_stamped = 0;
    if (!connect(store, err) ||
        !run(store, IS_STAMPED, NUMBERS(FORMAT_VERSION, (int64_t)store->epoch), NO_BYTES, &is_stamped, err)) {
        if (!store->is_damaged)
            return false;
        log_warning("%s. Its keys are read from the source again", err->message);
    }
    store->needs_sweep = is_stamped;
    return is_stamped ? read_sets(store, err) : disconnect(store, true, err);
}

struct key_store *key_store_open(const char *folder, uint64_t epoch, struct error *err)
{
    struct key_store *store = memory_new(sizeof *store);
    *store = (struct key_store){.path = memory_format("%s/" FILE_NAME, folder), .epoch = epoch};
    if (!file_exists(store->path) || open_existing(store, err))
        return store;
    key_store_close(store);
    return NULL;
}

static void free_set(struct key_set *set)
{
    free(set->basis);
    free(set);
}

void key_store_close(struct key_store *store)
{
    if (store == NULL)
        return;
    struct error ignored; /* the next open meets the same fault */
    (void)disconnect(store, store->is_damaged, &ignored);
    struct key_set *set = store->sets;
    HASH_CLEAR(hh, store->sets);
    while (set != NULL) {
        struct key_set *next = set->hh.next;
        free_set(set);
        set = next;
    }
    free(store->path);
    free(store);
}

bool key_store_is_dirty(const struct key_store *store)
{
    return store->db != NULL && sqlite3_total_changes(store->db) != store->committed_changes;
}

bool key_store_commit(struct key_store *store, struct error *err)
{
    if (!key_store_is_dirty(store))
        return true;
    if (sqlite3_exec(store->db, "COMMIT; BEGIN", NULL, NULL, NULL) != SQLITE_OK)
        return fail(store, err);
    store->committed_changes = sqlite3_total_changes(store->db);
    return true;
}

struct key_set *key_store_find(struct key_store *store, int64_t subject)
{
    struct key_set *set;
    HASH_FIND(hh, store->sets, &subject, sizeof subject, set);
    return set;
}

struct key_set *key_store_first(struct key_store *store)
{
    return store->sets;
}

/* SQLite would let others read a file that it creates. */
static bool create(struct key_store *store, struct error *err)
{
    return file_replace(store->path, bytes_of(""), err) && connect(store, err) &&
           run(store, STAMP, NUMBERS(FORMAT_VERSION, (int64_t)store->epoch), NO_BYTES, NULL, err);
}

struct key_set *key_store_replace(struct key_store *store, int64_t subject, uint32_t root, const char *basis,
                                  struct error *err)
{
    struct key_set fields = {.subject = subject, .root = root};
    struct key_set *old = key_store_find(store, subject);
    char *copy = memory_string(basis); /* it may be the old set's */
    bool ok = (store->db != NULL || create(store, err)) &&
              (old == NULL || key_store_discard(store, old, err)) &&
              run(store, ADD_SET, NUMBERS(subject, root), bytes_of(copy), &fields.id, err);
    struct key_set *set = ok ? add_set(store, &fields, copy) : NULL;
    free(copy);
    return set;
}

bool key_store_save(struct key_store *store, const struct key_set *set, struct error *err)
{
    return run(store, SAVE_SET,
               NUMBERS(set->id, set->is_loaded, set->is_outdated, set->filenode, set->next_page,
                       set->end_page, (int64_t)set->exact_from_lsn, (int64_t)set->loaded_lsn),
               NO_BYTES, NULL, err);
}

bool key_store_discard(struct key_store *store, struct key_set *set, struct error *err)
{
    bool ok = run(store, DISCARD_SET, NUMBERS(set->id), NO_BYTES, NULL, err);
    store->needs_sweep = true;
    HASH_DEL(store->sets, set);
    free_set(set);
    return ok;
}

bool key_store_needs_sweep(const struct key_store *store)
{
    return store->needs_sweep;
}

bool key_store_sweep(struct key_store *store, struct error *err)
{
    int64_t id;
    if (!run(store, FIND_DISCARDED, NO_NUMBERS, NO_BYTES, &id, err))
        return false;
    store->needs_sweep = id != 0;
    return id == 0 || (run(store, SWEEP_SET, NUMBERS(id, SWEEP_KEYS), NO_BYTES, NULL, err) &&
                       (sqlite3_changes(store->db) == SWEEP_KEYS ||
                        run(store, REMOVE_SET, NUMBERS(id), NO_BYTES, NULL, err)));
}

bool key_store_has(struct key_store *store, const struct key_set *set, struct bytes key, bool *has,
                   struct error *err)
{
    int64_t found;
    bool ok = run(store, HAS_KEY, NUMBERS(set->id), key, &found, err);
    *has = found != 0;
    return ok;
}

bool key_store_put(struct key_store *store, const struct key_set *set, struct bytes key, bool is_member,
                   struct error *err)
{
    return run(store, is_member ? ADD_KEY : REMOVE_KEY, NUMBERS(set->id), key, NULL, err);
}
