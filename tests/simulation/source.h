/* The model of the source: its transactions, numbered from zero, and what each table holds after each. That
 * is the truth for every check. It writes them to the journal as a publisher would. */
#ifndef RUNNEL_SIMULATION_SOURCE_H
#define RUNNEL_SIMULATION_SOURCE_H

#include "checkpoint/marker.h"
#include "tests/simulation/world.h"

#define KEYS 3

enum column {
    COLUMN_KEY,
    COLUMN_VERSION,
    COLUMN_LARGE,
    COLUMNS
};

struct row {
    uint32_t version; /* of the change that wrote it; zero if there is no such row */
    uint32_t large;   /* an update may leave it unsent */
};

/* Both counts go on when a table is dropped and created again. */
struct content {
    uint32_t version; /* counts the changes that have an event. Each carries its number. */
    uint32_t silent;  /* counts those that have none, and reach the target only through a snapshot */
    struct row rows[KEYS];
};

struct source_table {
    bool exists;
    uint32_t drops;
    uint32_t noticed; /* so many of its silent changes have had their notice */
    struct content content;
};

void source_open(void);
void source_close(void);

/* The number of the last transaction. */
size_t source_last(void);
const struct source_table *source_table(size_t transaction, size_t table);

struct commit source_commit(size_t transaction);
size_t source_number_of(const struct marker *marker);
/* The last transaction that has committed by then. */
size_t source_number_at(int64_t time_us);

/* Does what it likes: a transaction, a heartbeat, or nothing. */
void source_act(void);
/* Returns the number of its transaction. */
size_t source_send_heartbeat(void);
/* The journal goes on in a new epoch, and may have missed some transactions. Now and then the source has
 * another id from here on, as after pg_upgrade. */
void source_lose_slot(void);

#endif
