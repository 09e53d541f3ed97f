#include "core/pg/standby.h"

#include "core/pg/identity.h"
#include "core/pg/query.h"
#include "core/pg/url.h"

/* A standby may follow another. */
#define MAX_HOPS 4
#define FIRST_VERSION_TO_DECODE 160000
#define NAME_BOTH "List both in the URL: postgresql://standby,primary/database?target_session_attrs=standby"

static bool is_local(const char *host)
{
    return host[0] == '/' || host[0] == '@' || text_starts_with(host, "127.") || text_equal(host, "::1") ||
           text_equal(host, "localhost");
}

/* What is local to the standby's machine is another server here, unless that is this one. */
static bool find_upstream(struct pg *standby, struct pg_place *place, struct error *err)
{
    PGresult *sender = pg_query(standby,
                                "SELECT sender_host, sender_port FROM pg_stat_wal_receiver"
                                " WHERE sender_host IS NOT NULL",
                                NO_PARAMS, err);
    if (sender == NULL)
        return false;
    bool ok =
        PQntuples(sender) > 0 && (!is_local(PQgetvalue(sender, 0, 0)) || is_local(PQhost(standby->conn)));
    if (ok) {
        *place = (struct pg_place){.is_standby = true};
        text_copy(place->host, sizeof place->host, PQgetvalue(sender, 0, 0));
        text_copy(place->port, sizeof place->port, PQgetvalue(sender, 0, 1));
    } else {
        error_set(err, ERROR_RETRY, "the %s is a standby, and does not say where its primary is",
                  standby->address.side);
        error_detail(err,
                     "Runnel writes its publications and heartbeats there. A standby names it only while it "
                     "streams, and only to a member of pg_read_all_stats.");
        error_hint(err, NAME_BOTH);
    }
    PQclear(sender);
    return ok;
}

/* Takes over the connection, which gives way to nobody. */
static struct pg *follow(struct pg *pg, const struct pg_address *address, enum pg_protocol protocol,
                         struct error *err)
{
    const struct stop *stop = pg->stop;
    struct pg_address plain = pg->address;
    struct pg_place place;
    for (int hops = 0; pg != NULL && pg->is_standby && hops < MAX_HOPS; hops++) {
        bool is_known = find_upstream(pg, &place, err);
        pg_close(pg);
        if ((pg = is_known ? pg_open_at(&plain, &place, PG_SQL, stop, err) : NULL) == NULL && is_known) {
            error_context(err, "cannot reach the standby's primary");
            error_hint(err, NAME_BOTH);
        }
    }
    if (pg == NULL)
        return NULL;
    place = pg_place_of(pg);
    place.is_standby = false;
    pg_close(pg);
    if ((pg = pg_open_at(address, &place, protocol, stop, err)) != NULL)
        pg->was_referred = true;
    return pg;
}

struct pg *standby_find_primary(const struct pg_address *address, enum pg_protocol protocol,
                                const struct stop *stop, struct error *err)
{
    bool is_asked = url_standby_wish(address->url) != STANDBY_UNASKED;
    struct pg *pg = pg_open_one_of(address, is_asked || !address->takes_lone_standby ? "primary" : "any",
                                   protocol, stop, err);
    if (pg != NULL && pg->is_standby) {
        is_asked = !url_has_several_hosts(pg->conn);
        pg_close(pg);
        pg = is_asked ? NULL : pg_open_one_of(address, "primary", protocol, stop, err);
    }
    if (pg != NULL || !is_asked)
        return pg;
    struct pg_address plain = *address;
    plain.gives_way = false;
    pg = pg_open_one_of(&plain, "standby", PG_SQL, stop, err);
    return pg != NULL ? follow(pg, address, protocol, err) : NULL;
}

bool standby_is_meant(const struct pg *primary)
{
    return primary->was_referred || url_standby_wish(primary->address.url) != STANDBY_UNASKED;
}

static bool check_pair(struct pg *primary, struct pg *standby, struct error *err)
{
    struct pg_identity identities[2];
    if (!pg_identify(primary, &identities[0], err) || !pg_identify(standby, &identities[1], err))
        return false;
    if (pg_database_id(&identities[0]) != pg_database_id(&identities[1])) {
        error_set(err, ERROR_RETRY, "the source's standby and its primary are not of one cluster");
        error_hint(err, NAME_BOTH);
        return false;
    }
    if (standby->version >= FIRST_VERSION_TO_DECODE)
        return true;
    error_set(err, ERROR_RETRY,
              "the source is a standby of PostgreSQL %d, and only 16 and later can decode there",
              standby->version / 10000);
    error_hint(err, "Name the primary in the URL, or list every host: postgresql://db1,db2/database.");
    return false;
}

struct pg *standby_open(struct pg *primary, struct error *err)
{
    struct pg *standby = pg_open_one_of(&primary->address, "standby", PG_SQL, primary->stop, err);
    if (standby == NULL || check_pair(primary, standby, err))
        return standby;
    pg_close(standby);
    return NULL;
}
