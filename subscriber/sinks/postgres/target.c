#include "subscriber/sinks/postgres/target.h"

#include "core/pg/replica_mode.h"
#include "subscriber/sinks/postgres/hypertables.h"

/* What is acknowledged to the publisher must be on the disk. */
static const char durable_commits[] =
    "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

/* Whether replica mode would leave continuous aggregates or chunks wrong, and whether the server has
 * TimescaleDB. On 14, only a superuser can leave that mode for a statement. A late row may decompress any
 * number of others. */
static const char timescale_query[] =
    "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb' AND (current_setting('server_version_num')::int < 150000"
    " AND NOT current_setting('is_superuser')::bool OR EXISTS (SELECT FROM pg_trigger WHERE tgname = '" HYPERTABLE_AGGREGATE_TRIGGER
    "'))),"
    " current_setting('timescaledb.disable_load', true) IS NOT NULL, set_config('timescaledb.max_tuples_decompressed_per_dml_transaction', '0', false)";

static bool set_up(struct target *target, struct error *err)
{
    struct pg *pg = target->pg;
    PGresult *timescale = pg != NULL && pg_run(pg, durable_commits, NO_PARAMS, err)
                              ? pg_query(pg, timescale_query, NO_PARAMS, err)
                              : NULL;
    bool ok =
        timescale != NULL && (pg_bool(timescale, 0, 0) || replica_mode_enter(pg, &target->is_replica, err));
    if (ok)
        pg->silences_timescale = target->is_replica && pg_bool(timescale, 0, 1);
    else
        target_close(target);
    PQclear(timescale);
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
