/* The demo's application: a fleet of sensors that report to a database. */
#ifndef RUNNEL_DEMO_SENSORS_H
#define RUNNEL_DEMO_SENSORS_H

#include "core/pg/connection.h"

#define SENSORS_COUNT 100

/* Ends with NULL. */
extern const char *const sensors_tables[];

/* What has been written since the history, in rows. Zeroed is nothing. */
struct sensors {
    int64_t transactions;
    int64_t fresh;
    int64_t late;
    int64_t updated;
    int64_t deleted;
};

/* The readings that one side has. */
struct sensors_view {
    int64_t rows;
    int64_t newest_us; /* zero if there is none */
    char newest[64];   /* that reading, for a person */
};

/* Creates the tables, with some hours of history. */
MUST_USE bool sensors_create(struct pg *pg, struct error *err);
/* Commits a reading from every device and, in turn, late readings, updates and deletes. */
MUST_USE bool sensors_write(struct sensors *sensors, struct pg *pg, struct error *err);
/* A side that lacks the table has no readings. */
MUST_USE bool sensors_look(struct pg *pg, struct sensors_view *view, struct error *err);

#endif
