/* How soon one repair of a table may follow another, and when tables that are unproven are compared. All
 * times are of the steady clock. */
#ifndef RUNNEL_PACING_H
#define RUNNEL_PACING_H

#include <stdbool.h>
#include <stdint.h>

/* After one that has just ended. */
int64_t pacing_next_repair_ms(int64_t started_ms, int64_t now_ms);
/* The pause after so many earlier failures in a row. */
int64_t pacing_retry_ms(int failures);

enum proof_scope {
    PROVE_NOTHING,
    PROVE_WRITTEN, /* the unproven tables that had a NOTICE_WRITTEN */
    PROVE_ALL,
};

/* It starts zeroed. */
struct proof_pace {
    int64_t all_ms; /* the earliest time for each scope, while nobody waits */
    int64_t written_ms;
    int64_t retry_ms;  /* and for any */
    int64_t worked_ms; /* by the last proof of all */
    int failures;      /* in a row */
};

/* Ask only while a table is unproven. `is_awaited`: somebody waits for a heartbeat that has arrived. */
enum proof_scope pacing_proof_due(struct proof_pace *pace, bool is_awaited, int64_t now_ms);
/* `worked_ms` leaves out the wait for its snapshot, which costs the source nothing. */
void pacing_note_proof(struct proof_pace *pace, enum proof_scope scope, bool is_finished, int64_t worked_ms,
                       int64_t now_ms);
/* How far this pace lets `complete_through` trail. `working_ms` is of a proof that is under way, or zero. */
int64_t pacing_proof_allowance_ms(const struct proof_pace *pace, int64_t working_ms);

#endif
