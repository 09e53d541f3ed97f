#include "subscriber/gate.h"

#include "core/base/clock.h"

#define POLL_MS 5

bool gate_enter(struct gate *gate, const struct stop *stop, struct error *err)
{
    while (atomic_exchange(&gate->is_occupied, true))
        if (!stop_sleep(stop, POLL_MS))
            return stop_check(stop, err);
    return true;
}

void gate_leave(struct gate *gate)
{
    gate_release(gate);
    gate->is_occupied = false;
}

static bool wait_while(struct gate *gate, enum gate_state state, const struct stop *stop, struct error *err)
{
    bell_ring(gate->wake);
    while (gate->state == state && stop_sleep(stop, POLL_MS))
        continue;
    return stop_check(stop, err);
}

bool gate_halt(struct gate *gate, int64_t halt_ms, const struct stop *stop, struct error *err)
{
    gate->lapses_ms = GATE_NO_LAPSE;
    gate->state = GATE_WANTED;
    if (!wait_while(gate, GATE_WANTED, stop, err))
        return false;
    if (halt_ms != GATE_NO_LAPSE)
        gate->lapses_ms = clock_steady_ms() + halt_ms;
    return true;
}

bool gate_advance(struct gate *gate, uint64_t lsn, uint64_t epoch, const struct stop *stop, struct error *err)
{
    gate->snapshot_lsn = lsn;
    gate->snapshot_epoch = epoch;
    if (!gate_move(gate, GATE_HALTED, GATE_ADVANCING))
        gate_move(gate, GATE_LAPSED, GATE_ADVANCING);
    if (!wait_while(gate, GATE_ADVANCING, stop, err))
        return false;
    if (gate->state == GATE_AT_SNAPSHOT)
        return true;
    error_set(err, ERROR_OUTDATED, "the subscription was interrupted before it reached the cut");
    return false;
}

void gate_release(struct gate *gate)
{
    gate->state = GATE_OPEN;
    bell_ring(gate->wake);
}

bool gate_move(struct gate *gate, enum gate_state from, enum gate_state to)
{
    return atomic_compare_exchange_strong(&gate->state, &from, to);
}

bool gate_holds(struct gate *gate)
{
    if (gate->state == GATE_HALTED && clock_steady_ms() >= gate->lapses_ms)
        gate_move(gate, GATE_HALTED, GATE_LAPSED);
    enum gate_state state = gate->state;
    return state == GATE_HALTED || state == GATE_AT_SNAPSHOT;
}

void gate_abandon(struct gate *gate)
{
    gate_move(gate, GATE_HALTED, GATE_MISSED);
    gate_move(gate, GATE_LAPSED, GATE_MISSED);
    gate_move(gate, GATE_ADVANCING, GATE_MISSED);
    gate_move(gate, GATE_AT_SNAPSHOT, GATE_MISSED);
}
