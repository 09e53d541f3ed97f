#include "subscriber/sinks/postgres/target.h"

#include "core/pg/replica_mode.h"

/* What is acknowledged to the publisher must be on the disk. */
static const char durable_commits[] =
    "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

static bool set_up(struct target *target, struct error *err)
{
    struct pg *pg = target->pg;
    bool ok = pg != NULL && pg_run(pg, durable_commits, NO_PARAMS, err) &&
              replica_mode_enter(pg, &target->is_replica, err);
    if (!ok)
        target_close(target);
    return ok;
}

struct pg_address target_address(const struct subscription_config *config)
{
    return (struct pg_address){config->target, "target", config->stall_timeout_ms,
                               .password_command = config->password_command};
}

bool target_open(struct target *target, const struct subscription_config *config, const struct stop *stop,
                 struct error *err)
{
    struct pg_address address = target_address(config);
    *target = (struct target){.pg = pg_open(&address, PG_SQL, stop, err)};
    return set_up(target, err);
}

bool target_open_beside(struct target *target, const struct target *first, const struct stop *stop,
                        struct error *err)
{
    *target = (struct target){.pg = pg_open_beside(first->pg, PG_SQL, err)};
    if (target->pg != NULL)
        target->pg->stop = stop;
    return set_up(target, err);
}

void target_adopt(struct target *target, const struct subscription_config *config, const struct stop *stop)
{
    target->pg->address = target_address(config);
    target->pg->stop = stop;
}

void target_close(struct target *target)
{
    pg_close(target->pg);
    target->pg = NULL;
}

bool target_is_source(const struct pg_identity *target, const struct pg_identity *source)
{
    return pg_database_id(target) == pg_database_id(source) && target->started_us == source->started_us;
}

bool target_refuses_row(const struct error *err)
{
    static const char *const classes[] = {"22", "23", "P0", "54000"};
    for (size_t i = 0; err->kind == ERROR_BLOCKING && i < COUNT_OF(classes); i++)
        if (error_is_sqlstate(err, classes[i]))
            return true;
    return false;
}
