#include "feed/line.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/random.h"
#include "core/base/text.h"

#include <poll.h>
#include <stdlib.h>

/* Between two polls, a holder is away for a round trip. */
#define HOLD_MS 3000
#define TELL_PATIENCE_MS 1000
#define MAX_TWINS 8

/* A request. It lives on the stack of the thread that waits for it. */
struct ticket {
    uint64_t number;
    struct bytes request;
    struct buffer *reply; /* NULL if nobody wants it */
    enum {
        TICKET_QUEUED,
        TICKET_TAKEN,
        TICKET_ANSWERED,
        TICKET_LOST,
    } state;
    struct ticket *next;
};

struct waiting_poll {
    int socket;
    bool is_dismissed;
    struct waiting_poll *next;
};

struct line {
    char *peer;
    struct monitor monitor;
    uint64_t last_number;
    struct ticket *tickets;     /* oldest first */
    struct waiting_poll *polls; /* newest first: that one is the likeliest to be alive */
    uint64_t holder;
    uint64_t generation;
    bool is_capturing;
    int64_t held_until_ms;
    char refusal[256];

    uint64_t challenger;    /* a caller with a source that was turned away, */
    uint64_t challenged_at; /* and the last number at that time */
    uint64_t twins[MAX_TWINS];
    size_t twin_count;
};

struct line *line_new(const char *peer)
{
    struct line *line = memory_new(sizeof *line);
    line->peer = memory_string(peer);
    /* So that a reply to an earlier life of this process matches nothing. */
    line->last_number = (uint32_t)random_id();
    monitor_open(&line->monitor);
    return line;
}

void line_free(struct line *line)
{
    monitor_close(&line->monitor);
    free(line->peer);
    free(line);
}

/* The static functions need the lock. */

static void dismiss_hung_up(struct line *line)
{
    for (struct waiting_poll **link = &line->polls; *link != NULL;) {
        if (stop_poll(NULL, (*link)->socket, POLLRDHUP, 0) != WAIT_READY) {
            link = &(*link)->next;
            continue;
        }
        (*link)->is_dismissed = true;
        *link = (*link)->next;
        line->held_until_ms = 0;
        monitor_notify(&line->monitor);
    }
}

static bool is_held(struct line *line)
{
    dismiss_hung_up(line);
    return line->polls != NULL || clock_steady_ms() < line->held_until_ms;
}

/* The subscriber's side */

static void await_outcome(struct line *line, struct ticket *ticket, int64_t timeout_ms,
                          const struct stop *stop)
{
    int64_t deadline_ms = clock_steady_ms() + timeout_ms;
    struct ticket **link = &line->tickets;
    while (*link != NULL)
        link = &(*link)->next;
    *link = ticket;
    ticket->number = ++line->last_number;
    monitor_notify(&line->monitor);
    while ((ticket->state == TICKET_QUEUED || (ticket->state == TICKET_TAKEN && ticket->reply != NULL)) &&
           monitor_wait(&line->monitor, stop, deadline_ms))
        continue;
    for (link = &line->tickets; *link != NULL; link = &(*link)->next) {
        if (*link == ticket) {
            *link = ticket->next;
            break;
        }
    }
}

enum exchange_result line_exchange(struct line *line, struct bytes request, int64_t timeout_ms,
                                   const struct stop *stop, struct buffer *reply, struct error *err)
{
    struct ticket ticket = {.request = request, .reply = reply};
    buffer_reset(reply);
    monitor_enter(&line->monitor);
    await_outcome(line, &ticket, timeout_ms, stop);
    monitor_leave(&line->monitor);
    if (ticket.state == TICKET_ANSWERED)
        return EXCHANGE_DONE;
    if (!stop_check(stop, err))
        return EXCHANGE_REFUSED;
    if (ticket.state == TICKET_QUEUED)
        error_set(err, ERROR_RETRY, "the peer %s is not connected", line->peer);
    else
        error_set(err, ERROR_RETRY, "the link to the peer %s broke", line->peer);
    error_hint(err, "If it should be online, \"runnel status\" on that machine says what keeps it away.");
    return EXCHANGE_BROKEN;
}

void line_tell(struct line *line, struct bytes request)
{
    struct ticket ticket = {.request = request};
    monitor_enter(&line->monitor);
    if (is_held(line))
        await_outcome(line, &ticket, TELL_PATIENCE_MS, NULL);
    monitor_leave(&line->monitor);
}

void line_waiting_for(struct line *line, char *text, size_t size)
{
    text[0] = '\0';
    monitor_enter(&line->monitor);
    bool is_waiting = !is_held(line);
    if (is_waiting && line->refusal[0] != '\0')
        text_format(text, size, "the peer %s, whose calls are refused because %s", line->peer, line->refusal);
    else if (is_waiting)
        text_format(text, size, "the peer %s to dial in", line->peer);
    monitor_leave(&line->monitor);
}

/* The publisher's side */

/* What is under way on the old connections will never arrive, and need not be waited for. */
static void start_afresh(struct line *line, const struct wire_poll *poll)
{
    if (poll->caller != line->holder)
        line->challenger = 0;
    line->holder = poll->caller;
    line->generation = poll->generation;
    for (; line->polls != NULL; line->polls = line->polls->next)
        line->polls->is_dismissed = true;
    for (struct ticket *ticket = line->tickets; ticket != NULL; ticket = ticket->next)
        if (ticket->state == TICKET_TAKEN)
            ticket->state = TICKET_LOST;
    monitor_notify(&line->monitor);
}

static bool is_twin(const struct line *line, uint64_t caller)
{
    for (size_t i = 0; i < MAX_TWINS; i++)
        if (line->twins[i] == caller)
            return true;
    return false;
}

static bool check_holder(struct line *line, const struct wire_poll *poll, struct error *err)
{
    if (is_twin(line, poll->caller)) {
        error_set(err, ERROR_RETRY, "two machines call as the peer %s, and this one came second", line->peer);
        error_hint(
            err,
            "Give each a token or certificate of its own. If this one replaces the other, stop that, and then restart this agent.");
        return false;
    }
    if (poll->caller == line->holder || !is_held(line) || (poll->is_capturing && !line->is_capturing))
        return true;
    if (poll->is_capturing && line->challenger != poll->caller) {
        line->challenger = poll->caller;
        line->challenged_at = line->last_number;
    }
    error_set(err, ERROR_RETRY, "another publisher is connected as the peer %s", line->peer);
    error_hint(
        err,
        "Give each machine a token or certificate of its own. After a restart this passes within seconds.");
    return false;
}

/* A holder that answers what was asked after the challenge is not the challenger's former life. */
static void judge_challenge(struct line *line, const struct wire_poll *poll)
{
    if (line->challenger == 0 || poll->answered <= line->challenged_at || !poll->is_capturing)
        return;
    line->twins[line->twin_count++ % MAX_TWINS] = line->challenger;
    line->challenger = 0;
}

static void take_reply(struct line *line, const struct wire_poll *poll)
{
    for (struct ticket *ticket = line->tickets; ticket != NULL; ticket = ticket->next) {
        if (ticket->number == poll->answered && ticket->state == TICKET_TAKEN && ticket->reply != NULL) {
            buffer_add(ticket->reply, poll->reply);
            ticket->state = TICKET_ANSWERED;
            monitor_notify(&line->monitor);
        }
    }
}

static struct wire_order take_ticket(struct line *line)
{
    struct wire_order order = {0};
    for (struct ticket *ticket = line->tickets; ticket != NULL; ticket = ticket->next) {
        if (ticket->state == TICKET_QUEUED && order.number != 0) {
            order.queued++;
        } else if (ticket->state == TICKET_QUEUED) {
            order = (struct wire_order){.number = ticket->number, .request = ticket->request};
            ticket->state = TICKET_TAKEN;
        }
    }
    return order;
}

/* The order borrows from a ticket, for as long as the lock is held. */
static struct wire_order await_order(struct line *line, int socket, int64_t deadline_ms,
                                     const struct stop *stop)
{
    struct wire_order order = {0};
    struct waiting_poll *own = memory_new(sizeof *own);
    *own = (struct waiting_poll){.socket = socket, .next = line->polls};
    line->polls = own;
    do {
        if (line->polls == own)
            dismiss_hung_up(line);
        if (line->polls == own)
            order = take_ticket(line);
    } while (order.number == 0 && !own->is_dismissed && monitor_wait(&line->monitor, stop, deadline_ms));
    for (struct waiting_poll **link = &line->polls; *link != NULL; link = &(*link)->next) {
        if (*link == own) {
            *link = own->next;
            line->held_until_ms = clock_steady_ms() + HOLD_MS;
            monitor_notify(&line->monitor);
            break;
        }
    }
    free(own);
    return order;
}

void line_note_refusal(struct line *line, const char *why)
{
    monitor_enter(&line->monitor);
    text_copy(line->refusal, sizeof line->refusal, why);
    monitor_leave(&line->monitor);
}

bool line_deliver(struct line *line, const struct wire_poll *poll, struct error *err)
{
    if (poll->caller == 0)
        return true;
    monitor_enter(&line->monitor);
    bool ok = check_holder(line, poll, err);
    if (ok) {
        if (poll->caller != line->holder || poll->generation > line->generation)
            start_afresh(line, poll);
        line->is_capturing = poll->is_capturing;
        line->refusal[0] = '\0';
        line->held_until_ms = clock_steady_ms() + HOLD_MS;
        judge_challenge(line, poll);
        take_reply(line, poll);
    }
    monitor_leave(&line->monitor);
    return ok;
}

void line_await_order(struct line *line, const struct wire_poll *poll, int socket, const struct stop *stop,
                      struct buffer *out)
{
    struct wire_order order = {0};
    monitor_enter(&line->monitor);
    if (poll->caller != 0 && poll->caller == line->holder && poll->generation == line->generation)
        order = await_order(line, socket, clock_steady_ms() + poll->wait_ms, stop);
    wire_encode_order(out, &order);
    monitor_leave(&line->monitor);
}
