#include "publisher/between_runs.h"

#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/pg/query.h"
#include "publisher/catalog/publications.h"
#include "publisher/publisher.h"
#include "publisher/servers.h"
#include "publisher/shared.h"
#include "publisher/slot.h"

#define LOOK_INTERVAL_MS 5000

/* Notes a look, and says whether neither the slot nor the journal has moved since the one before. A single
 * failure, as at a start with a backlog that is over the limit already, must not cost the slot. */
static bool note_look(struct standstill *last, uint64_t confirmed_lsn, uint64_t journaled_lsn)
{
    bool stands =
        last->is_known && last->confirmed_lsn == confirmed_lsn && last->journaled_lsn == journaled_lsn;
    last->is_known = true;
    last->confirmed_lsn = confirmed_lsn;
    last->journaled_lsn = journaled_lsn;
    return stands;
}

static void show(struct publisher *publisher, const struct slot *slot)
{
    bool holds_wal = slot->exists && !slot->is_invalid;
    publisher->retained_wal_bytes =
        holds_wal ? slot->flushed_lsn - LESSER(slot->restart_lsn, slot->flushed_lsn) : 0;
    publisher->unconfirmed_wal_bytes =
        holds_wal ? slot->flushed_lsn - LESSER(slot->confirmed_lsn, slot->flushed_lsn) : 0;
    publisher->wal_is_measured = true;
}

/* An agent that has the lock is capturing, and looks after the slot itself. */
static bool give_up_slot(struct publisher *publisher, const struct servers *servers, const char *name,
                         struct error *err)
{
    if (!slot_lock(servers->primary, name, &publisher->last_lock_holder, err) ||
        !servers_drop_slot(servers, name, err)) {
        error_context(err, "the source holds more than max_source_wal, and the slot cannot be dropped");
        if (err->kind != ERROR_STOPPED &&
            backoff_should_log(&publisher->standstill.complaints, err->id, clock_steady_ms()))
            log_failure(LOG_LEVEL_WARNING, err);
        return false;
    }
    log_warning("dropped the slot \"%s\", because nothing is captured and the source held more than "
                "max_source_wal; subscribers will reconcile",
                name);
    if (!atomic_exchange(&publisher->lacks_slot, true))
        publisher->slots_lost++;
    show(publisher, &(struct slot){0});
    return true;
}

static void let_updates_work(struct publisher *publisher, struct pg *pg, const struct source_names *names)
{
    struct error err;
    if (!publications_drop_keyless(pg, names, &err) && err.kind != ERROR_STOPPED &&
        backoff_should_log(&publisher->standstill.complaints, err.id, clock_steady_ms()))
        log_failure(LOG_LEVEL_WARNING, &err);
}

static bool look(struct publisher *publisher, const struct servers *servers, const struct binding *binding,
                 struct error *err)
{
    struct pg *pg = servers->primary;
    struct pg_identity source;
    struct source_names names;
    struct slot slot;
    if (!pg_identify(pg, &source, err) || !binding_check(binding, publisher->config, &source, err) ||
        !binding_names(binding, publisher->config, source.database, &names, err))
        return false;
    let_updates_work(publisher, pg, &names);
    if (!servers_find_slot(servers, binding->slot, &pg, &slot, err))
        return false;
    show(publisher, &slot);
    bool stands = note_look(&publisher->standstill, slot.confirmed_lsn,
                            journal_head(publisher->journal).commit.end_lsn);
    return !stands || publisher->unconfirmed_wal_bytes <= publisher->config->max_source_wal ||
           give_up_slot(publisher, servers, binding->slot, err);
}

int64_t publisher_tend_source(struct publisher *publisher, const struct stop *stop)
{
    int64_t interval_ms = (int64_t)test_size("RUNNEL_WAL_LOOK_MS", LOOK_INTERVAL_MS);
    int64_t due_in_ms = publisher->standstill.looked_ms + interval_ms - clock_steady_ms();
    if (publisher->standstill.looked_ms != 0 && due_in_ms > 0)
        return due_in_ms;
    struct error err;
    struct binding binding = {0};
    struct pg_address address = publisher->address;
    address.gives_way = false; /* it keeps no lock, and is not worth a second connection */
    struct servers servers = {0};
    bool ok = binding_load(publisher->folder, &binding, &err) &&
              (!binding.exists ||
               (servers_open(&servers, &address, stop, &err) && look(publisher, &servers, &binding, &err)));
    if (!ok) {
        log_debug("cannot look after the slot: %s", err.message);
        publisher->standstill.is_known = false;
        publisher->wal_is_measured = false;
    }
    servers_close(&servers);
    binding_free(&binding);
    publisher->standstill.looked_ms = clock_steady_ms();
    return interval_ms;
}
