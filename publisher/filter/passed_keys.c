#include "publisher/filter/passed_keys.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "publisher/filter/key_load.h"
#include "publisher/rules.h"

#include <stdlib.h>

#define WORK_MS 100
#define COMMIT_INTERVAL_MS 1000
#define REST_AFTER_FAILURE_MS 1000

/* A leaf's set has the leaf's oid as its subject. A table whose leaves were all given one has an empty set
 * too, under its negated oid, whose basis is the digest of its rule. A leaf of it that has no set is new. */
struct passed_keys {
    struct pg *pg;
    struct key_store *store;
    struct buffer old_key;
    struct buffer new_key;
    bool needs_review;
    bool is_loading;
    int64_t retry_ms; /* when to go on with a load that failed, or zero */
    int64_t committed_ms;
    uint64_t synced_lsn;
};

struct leaf_key passed_keys_find_key(const struct plan *plan, const struct shape *sent, uint32_t leaf,
                                     struct arena *arena)
{
    struct leaf_key key = {leaf, (uint32_t)number_field(plan->table, "oid"),
                           .positions = arena_take(arena, sent->column_count * sizeof *key.positions)};
    struct names names = {(const char **)arena_take(arena, sent->column_count * sizeof *names.items), 0};
    uint32_t *type_oids = arena_take(arena, sent->column_count * sizeof *type_oids);
    for (size_t i = 0; sent->identity == IDENTITY_KEY && i < sent->column_count; i++) {
        if (sent->columns[i].is_key) {
            key.positions[names.count] = i;
            type_oids[names.count] = sent->columns[i].type_oid;
            names.items[names.count++] = sent->columns[i].name;
        }
    }
    key.basis = key_load_basis(plan, names, type_oids, arena);
    key.count = key.basis[0] != '\0' ? names.count : 0;
    return key;
}

struct passed_keys *passed_keys_open(struct pg *pg, const char *folder, uint64_t epoch, struct error *err)
{
    struct key_store *store = key_store_open(folder, epoch, err);
    if (store == NULL)
        return NULL;
    struct passed_keys *keys = memory_new(sizeof *keys);
    *keys = (struct passed_keys){.pg = pg, .store = store, .needs_review = true};
    return keys;
}

void passed_keys_close(struct passed_keys *keys)
{
    if (keys == NULL)
        return;
    key_store_close(keys->store);
    buffer_free(&keys->old_key);
    buffer_free(&keys->new_key);
    free(keys);
}

bool passed_keys_exist(struct passed_keys *keys)
{
    return key_store_first(keys->store) != NULL;
}

/* ---- Changes ---- */

static bool load_again(struct passed_keys *keys, uint32_t leaf, uint32_t root, const char *basis,
                       struct error *err)
{
    keys->is_loading = true;
    return key_store_replace(keys->store, leaf, root, basis, err) != NULL;
}

static bool start_empty(struct passed_keys *keys, int64_t subject, uint32_t root, const char *basis,
                        struct error *err)
{
    struct key_set *set = key_store_replace(keys->store, subject, root, basis, err);
    if (set != NULL)
        set->is_loaded = true;
    return set != NULL && key_store_save(keys->store, set, err);
}

static bool is_listed(struct passed_keys *keys, uint32_t root)
{
    return key_store_find(keys->store, -(int64_t)root) != NULL;
}

/* Sets `*set` to NULL if the table has none yet. A leaf that was attached with rows looks new too, until the
 * watch says otherwise. */
static bool find_set(struct passed_keys *keys, const struct leaf_key *key, struct key_set **set,
                     struct error *err)
{
    *set = key_store_find(keys->store, key->leaf);
    if (*set != NULL && (*set)->root == key->root && text_equal((*set)->basis, key->basis))
        return true;
    bool ok = *set != NULL
                  ? load_again(keys, key->leaf, key->root, key->basis, err)
                  : !is_listed(keys, key->root) || start_empty(keys, key->leaf, key->root, key->basis, err);
    *set = key_store_find(keys->store, key->leaf);
    return ok;
}

/* A long key that an update left alone comes only in the old row. */
static struct bytes read_key(struct buffer *out, const struct leaf_key *key, const struct row_image *row,
                             const struct row_image *old_row)
{
    buffer_reset(out);
    for (size_t i = 0; i < key->count; i++) {
        const struct value *value = &row->values[key->positions[i]];
        tuple_add(out, value->state == VALUE_UNCHANGED && old_row->is_present
                           ? &old_row->values[key->positions[i]]
                           : value);
    }
    return buffer_bytes(out);
}

static bool judge_old_row(struct passed_keys *keys, const struct keyed_change *change,
                          const struct key_set *set, struct judgement *judgement, bool *was_in,
                          struct error *err)
{
    const struct message *message = change->message;
    const struct row_image *row = message->old_row.is_present ? &message->old_row : &message->new_row;
    if (!key_store_has(keys->store, set, read_key(&keys->old_key, change->key, row, &message->old_row),
                       was_in, err))
        return false;
    bool is_exact = set->is_loaded && !set->is_outdated && !change->is_repeat &&
                    change->transaction->lsn >= set->exact_from_lsn;
    if (judgement->before == VERDICT_UNKNOWN && (*was_in || is_exact)) {
        judgement->before = *was_in ? VERDICT_IN : VERDICT_OUT;
        judgement->may_be_absent = true;
    }
    if (judgement->stays_put && is_exact)
        judgement->after = judgement->before;
    return true;
}

/* Whether the set has the right answer for the row of an update, whatever the filter would say of it. Asking
 * the source makes the set inexact up to the present, so under steady writes each question would bring the
 * next. */
static bool stays_as_it_is(const struct keyed_change *change, const struct key_set *set,
                           const struct judgement *judgement)
{
    /* Until the last page was read, the row could move from a page that was to come to one that was done. */
    return judgement->stays_put && set->is_loaded && change->transaction->lsn >= set->loaded_lsn;
}

bool passed_keys_judge(struct passed_keys *keys, const struct keyed_change *change,
                       struct judgement *judgement, bool *must_ask, struct error *err)
{
    const struct message *message = change->message;
    struct key_set *set;
    *must_ask = false;
    if (!find_set(keys, change->key, &set, err))
        return false;
    if (set == NULL || change->key->count == 0)
        return true;
    bool was_in = false;
    if (message->kind != MESSAGE_INSERT && !judge_old_row(keys, change, set, judgement, &was_in, err))
        return false;
    enum verdict after = message->kind != MESSAGE_DELETE ? judgement->after : VERDICT_OUT;
    struct bytes old_key = buffer_bytes(&keys->old_key);
    struct bytes new_key = message->kind != MESSAGE_DELETE
                               ? read_key(&keys->new_key, change->key, &message->new_row, &message->old_row)
                               : old_key;
    bool is_stale =
        after == VERDICT_UNKNOWN || (after == VERDICT_OUT && judgement->before == VERDICT_UNKNOWN);
    if (is_stale && set->is_outdated && set->is_loaded)
        return load_again(keys, change->key->leaf, set->root, set->basis, err);
    /* An update that is not published leaves its row with the subscribers, who will need its delete. */
    bool is_left_behind =
        was_in && message->kind == MESSAGE_UPDATE && (change->plan->rule.operations & OPERATION_UPDATE) == 0;
    if (message->kind == MESSAGE_UPDATE && bytes_equal(old_key, new_key) &&
        (is_left_behind || (was_in && after == VERDICT_IN) || stays_as_it_is(change, set, judgement)))
        return true;
    *must_ask = after == VERDICT_UNKNOWN;
    return (!was_in || is_left_behind || key_store_put(keys->store, set, old_key, false, err)) &&
           (after != VERDICT_IN || key_store_put(keys->store, set, new_key, true, err));
}

/* The source refused, as for a lock or a column that has just been renamed. */
static bool may_pass(const struct passed_keys *keys, const struct error *err)
{
    return err->sqlstate[0] != '\0' && PQtransactionStatus(keys->pg->conn) == PQTRANS_IDLE;
}

bool passed_keys_ask_source(struct passed_keys *keys, const struct keyed_change *change, struct error *err)
{
    const struct leaf_key *key = change->key;
    struct key_set *set = key_store_find(keys->store, key->leaf);
    if (!key_load_row(keys->pg, keys->store, change->plan, set, buffer_bytes(&keys->new_key), err))
        return may_pass(keys, err) && load_again(keys, key->leaf, key->root, key->basis, err);
    keys->is_loading |= !key_store_find(keys->store, key->leaf)->is_loaded;
    return true;
}

bool passed_keys_truncate(struct passed_keys *keys, const struct leaf_key *key, struct error *err)
{
    return !is_listed(keys, key->root) || start_empty(keys, key->leaf, key->root, key->basis, err);
}

static bool discard_table(struct passed_keys *keys, uint32_t root, struct error *err)
{
    for (struct key_set *set = key_store_first(keys->store), *next; set != NULL; set = next) {
        next = set->hh.next;
        if (set->root == root && !key_store_discard(keys->store, set, err))
            return false;
    }
    return true;
}

static bool outdate_table(struct passed_keys *keys, uint32_t root, struct error *err)
{
    for (struct key_set *set = key_store_first(keys->store); set != NULL; set = set->hh.next) {
        if (set->root != root || set->is_outdated || (!set->is_loaded && set->filenode == 0))
            continue;
        set->is_outdated = true;
        if (!key_store_save(keys->store, set, err))
            return false;
    }
    return true;
}

bool passed_keys_upset(struct passed_keys *keys, enum key_upset upset, uint32_t root, uint32_t leaf,
                       struct error *err)
{
    if (!is_listed(keys, root))
        return true;
    keys->needs_review |= upset == UPSET_TABLE;
    if (upset == UPSET_LEAF)
        return load_again(keys, leaf, root, "", err);
    return upset == UPSET_TABLE ? discard_table(keys, root, err) : outdate_table(keys, root, err);
}

/* ---- Loading ---- */

void passed_keys_review(struct passed_keys *keys)
{
    keys->needs_review = true;
}

bool passed_keys_are_loading(const struct passed_keys *keys)
{
    return keys->needs_review || keys->is_loading;
}

bool passed_keys_have_work(const struct passed_keys *keys)
{
    return passed_keys_are_loading(keys) || key_store_needs_sweep(keys->store) ||
           (keys->retry_ms != 0 && clock_steady_ms() >= keys->retry_ms);
}

/* NULL if that table needs no sets. One without a key has them too, since a plan outlasts the adding of one.
 */
static const struct plan *plan_of(struct table_filter_list filtered, uint32_t root)
{
    for (size_t i = 0; i < filtered.count; i++) {
        const struct plan *plan = filtered.items[i]->plan;
        if (number_field(plan->table, "oid") == root)
            return (plan->rule.operations & (OPERATION_UPDATE | OPERATION_DELETE)) != 0 ? plan : NULL;
    }
    return NULL;
}

static bool review(struct passed_keys *keys, struct table_filter_list filtered, struct error *err)
{
    for (struct key_set *set = key_store_first(keys->store); set != NULL;) {
        const struct plan *plan = set->subject < 0 ? plan_of(filtered, set->root) : NULL;
        if (set->subject > 0 || (plan != NULL && text_equal(rules_digest(&plan->rule).text, set->basis))) {
            set = set->hh.next;
            continue;
        }
        if (!discard_table(keys, set->root, err))
            return false;
        set = key_store_first(keys->store);
    }
    for (size_t i = 0; i < filtered.count; i++) {
        uint32_t root = (uint32_t)number_field(filtered.items[i]->plan->table, "oid");
        const struct plan *plan = is_listed(keys, root) ? NULL : plan_of(filtered, root);
        if (plan != NULL && !(key_load_list(keys->pg, keys->store, plan, err) &&
                              start_empty(keys, -(int64_t)root, root, rules_digest(&plan->rule).text, err)))
            return false;
    }
    keys->needs_review = false;
    return true;
}

/* Until the leaf's set is loaded or gone, or the time is up. */
static bool load_leaf(struct passed_keys *keys, struct table_filter_list filtered, int64_t leaf,
                      int64_t deadline_ms, struct error *err)
{
    for (struct key_set *set; (set = key_store_find(keys->store, leaf)) != NULL && !set->is_loaded;) {
        const struct plan *plan = plan_of(filtered, set->root);
        if (plan == NULL)
            return key_store_discard(keys->store, set, err);
        keys->is_loading = clock_steady_ms() >= deadline_ms;
        if (keys->is_loading)
            return true;
        if (key_load_pages(keys->pg, keys->store, plan, set, err))
            continue;
        if (!may_pass(keys, err))
            return false;
        log_debug("cannot read the keys of %s yet: %s", plan->label.text, err->message);
        keys->retry_ms = clock_steady_ms() + REST_AFTER_FAILURE_MS;
        break;
    }
    return true;
}

bool passed_keys_work(struct passed_keys *keys, struct table_filter_list filtered, struct error *err)
{
    if (keys->needs_review && !review(keys, filtered, err))
        return false;
    int64_t deadline_ms = clock_steady_ms() + WORK_MS;
    keys->is_loading = false;
    keys->retry_ms = 0;
    int64_t *leaves = NULL;
    size_t count = 0;
    for (const struct key_set *set = key_store_first(keys->store); set != NULL; set = set->hh.next)
        if (!set->is_loaded)
            *ARRAY_PUSH(leaves, count) = set->subject;
    bool ok = true;
    for (size_t i = 0; ok && i < count && !keys->is_loading; i++)
        ok = load_leaf(keys, filtered, leaves[i], deadline_ms, err);
    free(leaves);
    while (ok && key_store_needs_sweep(keys->store) && clock_steady_ms() < deadline_ms)
        ok = key_store_sweep(keys->store, err);
    return ok;
}

bool passed_keys_sync(struct passed_keys *keys, uint64_t lsn, struct error *err)
{
    if (key_store_is_dirty(keys->store)) {
        if (clock_steady_ms() - keys->committed_ms < COMMIT_INTERVAL_MS)
            return true;
        if (!key_store_commit(keys->store, err))
            return false;
        keys->committed_ms = clock_steady_ms();
    }
    keys->synced_lsn = lsn;
    return true;
}

uint64_t passed_keys_synced_lsn(const struct passed_keys *keys)
{
    return keys->synced_lsn;
}
