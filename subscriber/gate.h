/* The gate lets a verification stop the applying thread exactly at a snapshot:
 *
 *   verifying thread                       applying thread
 *   gate_halt()             WANTED    ->   comes to rest between two transactions
 *                           HALTED    <-
 *   opens a snapshot             LAPSED    <-   goes on if that takes too long, and may pass the snapshot
 *   gate_advance()          ADVANCING ->   applies all before the snapshot, and rests
 *                           AT_SNAPSHOT    <-   or MISSED, if the source's history broke off
 *   takes its snapshot, or repairs
 *   gate_release()          OPEN      ->   goes on
 */
#ifndef RUNNEL_GATE_H
#define RUNNEL_GATE_H

#include "core/base/stop.h"

#include <pthread.h>
#include <stdatomic.h>

#define GATE_NO_LAPSE INT64_MAX

enum gate_state {
    GATE_OPEN,
    GATE_WANTED,
    GATE_HALTED,
    GATE_LAPSED,
    GATE_ADVANCING,
    GATE_AT_SNAPSHOT,
    GATE_MISSED,
};

struct gate {
    const struct bell *wake; /* of the applying thread */
    atomic_bool is_occupied; /* by a verification, from its start to its end */
    _Atomic enum gate_state state;
    _Atomic int64_t lapses_ms; /* by the steady clock */
    _Atomic uint64_t snapshot_lsn;
    _Atomic uint64_t snapshot_epoch;
    _Atomic uint64_t owner; /* the target state's token at the snapshot */
};

/* For the verifying thread. One at a time gets in. */
MUST_USE bool gate_enter(struct gate *gate, const struct stop *stop, struct error *err);
void gate_leave(struct gate *gate);
/* For `halt_ms` at most, because a snapshot waits for the source's open transactions. */
MUST_USE bool gate_halt(struct gate *gate, int64_t halt_ms, const struct stop *stop, struct error *err);
/* Fails with ERROR_OUTDATED if the snapshot was missed. */
MUST_USE bool gate_advance(struct gate *gate, uint64_t lsn, uint64_t epoch, const struct stop *stop,
                           struct error *err);
void gate_release(struct gate *gate);

/* For the applying thread. False if the state was not `from`. */
bool gate_move(struct gate *gate, enum gate_state from, enum gate_state to);
/* Whether it must rest. */
bool gate_holds(struct gate *gate);
/* It can no longer keep its place. */
void gate_abandon(struct gate *gate);

#endif
