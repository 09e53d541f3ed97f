#include "subscriber/sinks/postgres/lease.h"

#include "subscriber/sinks/postgres/pool.h"
#include "subscriber/sinks/postgres/target_state.h"

void lease_open(struct lease *lease, const struct subscription_config *config, const struct stop *stop)
{
    *lease = (struct lease){
        .config = config, .stop = stop, .pool = policy_is_of_fleet(config) ? pool_join(config) : NULL};
}

void lease_close(struct lease *lease)
{
    lease_give_back(lease);
    target_close(&lease->target);
    pool_leave(lease->pool);
    lease->pool = NULL;
}

/* Sets find their rows by index, however stale the statistics are. And a session that streams is never silent
 * for long, so the server may end one that is, and let another agent take over. */
static bool set_streaming(struct lease *lease, bool on, struct error *err)
{
    struct target *target = &lease->target;
    if (target->is_streaming == on)
        return true;
    target->is_streaming = on;
    enum silence silence = !on                   ? SILENCE_ALLOWED
                           : lease->pool != NULL ? SILENCE_ENDS_TRANSACTION
                                                 : SILENCE_ENDS_SESSION;
    return pg_exec(target->pg, err, "SET enable_seqscan = %s", on ? "off" : "on") &&
           pg_expire_when_silent(target->pg, silence, err);
}

/* A long holder joins, so that whoever takes its subscription over can end it. */
static bool borrow(struct lease *lease, bool is_long, struct error *err)
{
    struct target *target = &lease->target;
    atomic_int *queued = is_long ? lease->queued : NULL;
    if (queued != NULL)
        ++*queued;
    bool has_place = pool_take(lease->pool, lease, is_long, lease->stop, target, err);
    if (queued != NULL)
        --*queued;
    if (!has_place)
        return false;
    lease->is_long = is_long;
    if (target->pg != NULL && !pg_is_idle(target->pg))
        target_close(target);
    if (target->pg != NULL)
        target_adopt(target, lease->config, lease->stop);
    if ((target->pg != NULL || target_open(target, lease->config, lease->stop, err)) &&
        (!is_long || target_state_join(target->pg, lease->config->name, err)))
        return true;
    target_close(target);
    pool_give(lease->pool, lease, is_long, target);
    return false;
}

bool lease_take(struct lease *lease, enum lease_term term, struct error *err)
{
    if (term != LEASE_BRIEF && !lease->is_long)
        lease_give_back(lease);
    if (lease->target.pg == NULL &&
        !(lease->pool != NULL ? borrow(lease, term != LEASE_BRIEF, err)
                              : target_open(&lease->target, lease->config, lease->stop, err)))
        return false;
    return set_streaming(lease, term != LEASE_SNAPSHOT, err);
}

void lease_give_back(struct lease *lease)
{
    struct pg *pg = lease->target.pg;
    struct error ignored; /* the connection is closed instead */
    if (lease->pool == NULL || pg == NULL)
        return;
    if (!pg_is_idle(pg) || (lease->is_long && !pg_exec(pg, &ignored, "SELECT pg_advisory_unlock_all()")))
        target_close(&lease->target);
    pool_give(lease->pool, lease, lease->is_long, &lease->target);
}

bool lease_suspend(struct lease *lease, struct error *err)
{
    lease_give_back(lease);
    return lease->target.pg == NULL || set_streaming(lease, false, err);
}

bool lease_yield(struct lease *lease, struct error *err)
{
    if (lease->pool == NULL || !pool_has_waiters(lease->pool))
        return true;
    lease_give_back(lease);
    return lease_take(lease, LEASE_SNAPSHOT, err);
}
