/* A connection to PostgreSQL with every setting pinned that affects a value's text. It belongs to one
 * thread. Every wait ends on the stop request, or when the server or the link is found dead. */
#ifndef RUNNEL_CONNECTION_H
#define RUNNEL_CONNECTION_H

#include "core/base/error.h"
#include "core/base/stop.h"
#include "core/change/name.h"
#include "core/pg/place.h"

#include <libpq-fe.h>

#define PG_OLDEST_VERSION 140000
#define PG_WAIT_STEP_MS 500
#define PG_APPLICATION_NAME "runnel"
/* With a database's OID, the role that superusers take behind its fence. */
#define PG_READER_PREFIX "runnel_reader_"

/* clang-format off */
/* A query with one row if the database is behind a fence. */
#define SQL_IS_FENCED \
    "SELECT true FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database()" \
    " AND setrole = 0 AND setconfig @> '{default_transaction_read_only=on}'" \
    " AND EXISTS (SELECT FROM unnest(setconfig) c WHERE c = 'role=pg_read_all_data' OR starts_with(c, 'role=" PG_READER_PREFIX "'))"
/* clang-format on */

/* The texts must outlive every connection made from this. */
struct pg_address {
    const char *url;
    const char *side;         /* "source" or "target" */
    int64_t stall_timeout_ms; /* after this much silence, a second connection asks if the server is at work */
    bool gives_way;           /* see give_way.h */
    struct name_list password_command; /* borrowed; see password.h */
    bool may_lead_to_standby;          /* if the URL asks for one; see standby.h */
    bool takes_lone_standby;           /* also if that is its only host */
    bool is_quiet;                     /* its DDL fires no event trigger, if the role may see to that */
};

/* For all work on a source, except a cutover's. */
struct pg_address pg_source_address(const char *url, struct name_list password_command,
                                    int64_t stall_timeout_ms);

enum pg_protocol {
    PG_SQL,
    PG_REPLICATION,
};

struct pg {
    PGconn *conn;
    struct pg_address address;
    const struct stop *stop; /* the owner may change it between calls */
    int version;             /* as server_version_num */
    int pid;
    int64_t heard_ms; /* when the server last showed life */
    bool is_probe;
    bool is_standby;
    bool silences_timescale;         /* it is in replica mode, on a server that has loaded TimescaleDB */
    bool was_referred;               /* to this primary, by the standby that the URL names */
    struct guarded_session *guarded; /* give_way.c's */
    uint64_t statements_id;          /* for whoever prepares statements on it, to know them again */
    uint64_t definitions;            /* how often pg_define() and its kin have succeeded */
};

/* Of several hosts it takes the primary. It refuses a pooler, behind which the settings would not hold. */
struct pg *pg_open(const struct pg_address *address, enum pg_protocol protocol, const struct stop *stop,
                   struct error *err);
/* Of several hosts, the first with these target_session_attrs, whatever the URL says. */
struct pg *pg_open_one_of(const struct pg_address *address, const char *attributes, enum pg_protocol protocol,
                          const struct stop *stop, struct error *err);
/* It fails if a primary has become a standby, but not the other way. */
struct pg *pg_open_at(const struct pg_address *address, const struct pg_place *place,
                      enum pg_protocol protocol, const struct stop *stop, struct error *err);
struct pg_place pg_place_of(const struct pg *pg);
/* Another connection to the very server that `first` reached. */
struct pg *pg_open_beside(const struct pg *first, enum pg_protocol protocol, struct error *err);
/* The server abandons a statement that is still running, and rolls back. */
void pg_close(struct pg *pg);

/* Sends what is pending, and waits up to `timeout_ms` for input. Silence within the limit is no failure. */
MUST_USE bool pg_wait(struct pg *pg, int64_t timeout_ms, struct error *err);
/* Waits until all output is sent. */
MUST_USE bool pg_flush(struct pg *pg, struct error *err);
/* Whether an idle connection still stands, as far as can be told without asking. */
MUST_USE bool pg_is_alive(struct pg *pg, struct error *err);

/* Whether it is outside any statement and transaction, and the server has said nothing since. */
bool pg_is_idle(const struct pg *pg);

/* Describes a failed result or, given NULL, the connection's own failure. The SQLSTATE picks the kind. */
void pg_error(const struct pg *pg, const PGresult *result, struct error *err);

#endif
