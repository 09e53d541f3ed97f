#include "core/pg/identity.h"

#include "core/pg/query.h"

bool pg_identify(struct pg *pg, struct pg_identity *identity, struct error *err)
{
    PGresult *result =
        pg_query(pg,
                 "SELECT system_identifier, (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8,"
                 " d.oid, datname FROM pg_control_system(), pg_database d"
                 " WHERE datname = current_database()",
                 NO_PARAMS, err);
    if (result == NULL)
        return false;
    identity->system_id = (uint64_t)pg_integer(result, 0, 0);
    identity->started_us = pg_integer(result, 0, 1);
    identity->database_oid = (uint32_t)pg_integer(result, 0, 2);
    text_copy(identity->database, sizeof identity->database, PQgetvalue(result, 0, 3));
    PQclear(result);
    return true;
}

uint64_t pg_database_id(const struct pg_identity *identity)
{
    return (identity->system_id ^ identity->database_oid * 0x9E3779B97F4A7C15ULL) >> 1;
}
