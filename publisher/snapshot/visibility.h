/* Which transactions a snapshot sees, as pg_current_snapshot() says. No I/O. */
#ifndef RUNNEL_VISIBILITY_H
#define RUNNEL_VISIBILITY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Its ids have 64 bits, and never wrap around. Zeroed, it sees nothing. */
struct visibility {
    uint64_t xmax;     /* no transaction from this one on had ended */
    uint64_t *running; /* nor had these, in ascending order */
    size_t running_count;
    uint64_t *ended; /* but these had, whatever `xmax` says */
    size_t ended_count;
};

struct visibility visibility_parse(const char *text);
/* A standby's text names none that run, so only its xmin counts. `ended` has further ids, with commas
 * between. */
struct visibility visibility_parse_standby(const char *text, const char *ended);
void visibility_free(struct visibility *visibility);

/* Whether that transaction, which is no subtransaction, had ended. */
bool visibility_has_ended(const struct visibility *visibility, uint64_t xid);
/* The full id of a transaction of about the time of `near`. The server keeps all that it may still decode or
 * wait for within 2^31 of each other. */
uint64_t xid_widen(uint32_t xid, uint64_t near);

#endif
