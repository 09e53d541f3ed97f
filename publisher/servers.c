#include "publisher/servers.h"

#include "core/base/log.h"
#include "core/pg/inspect.h"
#include "core/pg/standby.h"
#include "core/pg/url.h"
#include "publisher/shared.h"

#define REPLAY_POLL_MS 10
#define SILENT_POLLS 200

/* clang-format off */
static const char settings_query[] =
    "SELECT false, 'the standby has hot_standby_feedback off',"
    "  'A vacuum on the primary will invalidate the slot and cancel copies, and every table is then reconciled. Turn it on there, and reload.', NULL"
    "  WHERE NOT current_setting('hot_standby_feedback')::bool"
    " UNION ALL SELECT false, 'the standby follows its primary without a slot',"
    "  'Its feedback lapses whenever it is disconnected, which may invalidate the slot. Give it a primary_slot_name.', NULL"
    "  WHERE current_setting('hot_standby_feedback')::bool AND current_setting('primary_slot_name') = ''";
/* clang-format on */

bool servers_open(struct servers *servers, const struct pg_address *address, const struct stop *stop,
                  struct error *err)
{
    *servers = (struct servers){.primary = pg_open(address, PG_SQL, stop, err)};
    if (servers->primary != NULL && standby_is_meant(servers->primary))
        servers->standby = standby_open(servers->primary, &servers->absence);
    return servers->primary != NULL && stop_check(stop, err);
}

void servers_close(struct servers *servers)
{
    pg_close(servers->standby);
    pg_close(servers->primary);
    servers->standby = servers->primary = NULL;
}

bool servers_find_slot(const struct servers *servers, const char *name, struct pg **reader, struct slot *slot,
                       struct error *err)
{
    *reader = servers->primary;
    if (!slot_read(servers->primary, name, slot, err))
        return false;
    if (slot->exists || !standby_is_meant(servers->primary))
        return true;
    if (servers->standby != NULL)
        return slot_read(*reader = servers->standby, name, slot, err);
    *err = servers->absence;
    return url_standby_wish(servers->primary->address.url) == STANDBY_PREFERRED;
}

/* A copy of a failover slot goes with its original. */
bool servers_drop_slot(const struct servers *servers, const char *name, struct error *err)
{
    struct slot slot = {0};
    return slot_drop(servers->primary, name, err) &&
           (servers->standby == NULL || (slot_read(servers->standby, name, &slot, err) &&
                                         (slot.is_synced || slot_drop(servers->standby, name, err))));
}

bool servers_await_replay(const struct servers *servers, uint64_t lsn, struct error *err)
{
    struct slot there;
    if (!slot_read(servers->primary, "", &there, err))
        return false;
    lsn = LESSER(lsn, there.flushed_lsn);
    for (int polls = 0; slot_read(servers->standby, "", &there, err); polls++) {
        if (there.flushed_lsn >= lsn)
            return true;
        if (polls == SILENT_POLLS)
            log_info("waiting for the standby to replay %s more of its primary's WAL",
                     text_bytes(lsn - there.flushed_lsn).text);
        stop_sleep(servers->standby->stop, polls < SILENT_POLLS ? REPLAY_POLL_MS : PG_WAIT_STEP_MS);
    }
    return false;
}

/* Sets the publisher's `leaves_primary_at_lsn` unless the standby's slot has all that the primary's does. */
static bool hand_over(const struct servers *servers, struct publisher *publisher, const char *name,
                      const struct slot *own, struct error *err)
{
    struct slot next;
    if (!slot_read(servers->standby, name, &next, err))
        return false;
    if (own->is_invalid || next.is_synced)
        return slot_drop(servers->primary, name, err);
    if (!next.exists || next.is_invalid) {
        log_info("moving the slot to the standby");
        publisher->waits_on_standby = true;
        bool ok = servers_await_replay(servers, UINT64_MAX, err) && slot_drop(servers->standby, name, err) &&
                  slot_create(servers->standby, name, err) && slot_read(servers->standby, name, &next, err);
        publisher->waits_on_standby = false;
        if (!ok)
            return false;
    }
    if (next.confirmed_lsn <= own->confirmed_lsn)
        return slot_drop(servers->primary, name, err);
    publisher->leaves_primary_at_lsn = next.confirmed_lsn;
    return true;
}

bool servers_choose_reader(const struct servers *servers, struct publisher *publisher, const char *name,
                           struct pg **reader, struct error *err)
{
    struct slot slot;
    publisher->leaves_primary_at_lsn = 0;
    if (!servers_find_slot(servers, name, reader, &slot, err))
        return false;
    if (servers->standby == NULL) {
        if (standby_is_meant(servers->primary))
            log_warning(
                "reading the primary until the standby is back, where a former slot keeps WAL meanwhile: %s",
                servers->absence.message);
        return true;
    }
    if (*reader == servers->primary && !(hand_over(servers, publisher, name, &slot, err) &&
                                         servers_find_slot(servers, name, reader, &slot, err)))
        return false;
    if (slot.is_synced) {
        error_set(err, ERROR_RETRY, "the standby still has a copy of the primary's slot \"%s\"", name);
        error_hint(
            err, "It goes by itself under sync_replication_slots, or else with pg_sync_replication_slots().");
        return false;
    }
    return *reader == servers->primary ||
           servers_await_replay(servers, journal_head(publisher->journal).commit.end_lsn, err);
}

bool servers_check_standby(struct pg *standby, struct findings *findings, struct error *err)
{
    return inspect_by_query(standby, settings_query, NO_PARAMS, findings, err);
}
