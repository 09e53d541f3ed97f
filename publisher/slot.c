#include "publisher/slot.h"

#include "core/pg/query.h"

#define LOCK_ATTEMPTS 15
#define ATTEMPT_INTERVAL_MS 100

/* By way of jsonb, for the columns that only some versions have. */
static const char slot_query[] =
    "SELECT s.slot_name IS NOT NULL, s.plugin = 'pgoutput' AND s.database = current_database(),"
    " s.wal_status = 'lost' OR s.restart_lsn IS NULL OR to_jsonb(s) ->> 'conflicting' = 'true'"
    "  OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,"
    " s.active_pid, s.restart_lsn - '0/0', s.confirmed_flush_lsn - '0/0', end_lsn - '0/0',"
    " least(end_lsn, (SELECT min(coalesce(r.restart_lsn, '0/0')) FROM unnest(string_to_array("
    "   lower(translate(current_setting('synchronized_standby_slots', true), ' \"', '')), ',')) n"
    "   LEFT JOIN pg_replication_slots r ON r.slot_name = n WHERE NOT pg_is_in_recovery())) - '0/0',"
    " to_jsonb(s) ->> 'synced' = 'true' AND pg_is_in_recovery() FROM "
    " (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END end_lsn) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1";

bool slot_read(struct pg *pg, const char *name, struct slot *slot, struct error *err)
{
    PGresult *result = pg_query(pg, slot_query, PARAMS(name), err);
    if (result == NULL)
        return false;
    *slot = (struct slot){
        .exists = pg_bool(result, 0, 0),
        .is_invalid = pg_bool(result, 0, 2),
        .is_synced = pg_bool(result, 0, 8),
        .active_pid = (int)pg_integer(result, 0, 3),
        .restart_lsn = (uint64_t)pg_integer(result, 0, 4),
        .confirmed_lsn = (uint64_t)pg_integer(result, 0, 5),
        .flushed_lsn = (uint64_t)pg_integer(result, 0, 6),
        .readable_lsn = (uint64_t)pg_integer(result, 0, 7),
    };
    bool is_foreign = slot->exists && !pg_bool(result, 0, 1);
    PQclear(result);
    if (is_foreign) {
        error_set(err, ERROR_BLOCKING, "the source has a slot \"%s\" of another database or program", name);
        error_hint(err, "Choose another name with the option `slot`.");
    }
    return !is_foreign;
}

bool slot_create(struct pg *pg, const char *name, struct error *err)
{
    if (pg_exec(pg, err, "SELECT pg_create_logical_replication_slot('%s', 'pgoutput'%s)", name,
                pg->version >= 170000 && !pg->is_standby ? ", failover => true" : ""))
        return true;
    error_context(err, "cannot create the slot \"%s\"", name);
    return false;
}

bool slot_release(struct pg *pg, const char *name, struct error *err)
{
    struct slot slot;
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (!slot_read(pg, name, &slot, err))
            return false;
        if (slot.active_pid == 0)
            return true;
        /* One that we have just closed needs a moment to notice. */
        if (attempt > 0 &&
            !pg_run(pg,
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1::int"
                    " AND usename = current_user AND application_name = '" PG_APPLICATION_NAME "'",
                    PARAMS(pg_number(slot.active_pid).text), err))
            return false;
        stop_sleep(pg->stop, attempt == 0 ? 20 : ATTEMPT_INTERVAL_MS);
    }
    error_set(err, ERROR_RETRY, "the slot \"%s\" is in use by process %d on the source", name,
              slot.active_pid);
    error_hint(err, "Stop the program that reads it.");
    return false;
}

bool slot_drop(struct pg *pg, const char *name, struct error *err)
{
    return slot_release(pg, name, err) &&
           pg_run(pg,
                  "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1",
                  PARAMS(name), err);
}

bool slot_lock(struct pg *pg, const char *name, int *last_holder, struct error *err)
{
    bool taken = false;
    /* The backend of an agent that was just killed needs a moment to notice. */
    for (int attempt = 0; !taken && attempt < LOCK_ATTEMPTS; attempt++) {
        stop_sleep(pg->stop, attempt == 0 ? 0 : ATTEMPT_INTERVAL_MS);
        if (!pg_try_lock(pg, name, last_holder, &taken, err))
            return false;
    }
    if (!taken) {
        error_set(err, ERROR_RETRY, "another agent is using the slot \"%s\"", name);
        error_hint(
            err,
            "This one takes over when that one stops. If both are meant to run, give this one another name.");
    }
    return taken;
}
