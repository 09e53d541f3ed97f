/* Who may connect to an agent, and what each can reach: its publications, and the lines on which its
 * subscriptions wait for publishers that dial out. Any thread may call. */
#ifndef RUNNEL_DIRECTORY_H
#define RUNNEL_DIRECTORY_H

#include "feed/carrier.h"
#include "feed/roster.h"
#include "feed/service.h"

#define DIRECTORY_MAX_VISITS 64 /* of one peer at once */

struct directory;

struct directory *directory_new(void);
/* Withdraw its services, close its carriers and end its visits first. */
void directory_free(struct directory *directory);

/* Takes over the roster, in place of the former one. Whoever has lost a right loses its requests and sessions
 * at once. */
void directory_set_roster(struct directory *directory, struct roster *roster);

/* As contacts_list(). */
json_t *directory_peers(struct directory *directory);

void directory_publish(struct directory *directory, const char *publication, struct service *service);
/* Returns when the service is no longer used. */
void directory_withdraw(struct directory *directory, const struct service *service);
/* The carrier to a publication that the peer offers. */
struct carrier *directory_carrier(struct directory *directory, const char *peer, const char *publication);

enum visit_result {
    VISIT_OK,
    VISIT_MALFORMED,
    VISIT_UNKNOWN_PEER,
    VISIT_FORBIDDEN,
    VISIT_NOT_FOUND,
    VISIT_CONFLICT,
    VISIT_BUSY,
};

/* One request, from its head to its answer. */
struct visit;

/* Sets `visit` only on VISIT_OK. The claim must outlive the visit, which ends early on the stop. */
enum visit_result directory_begin_visit(struct directory *directory, const struct claim *claim,
                                        const struct stop *stop, struct visit **visit, struct error *err);
/* It may free the message. `socket` is as for line_await_order(). Unless it returns VISIT_OK, `out` must not
 * be sent. */
enum visit_result directory_answer(struct directory *directory, struct visit *visit, struct buffer *message,
                                   int socket, struct buffer *out, struct error *err);
/* For a visit that gets no answer. It names the peer in `why`, and shows that to a subscription that waits
 * for the peer. */
void directory_turn_away(struct directory *directory, const struct visit *visit, struct error *why);
/* Accepts NULL. */
void directory_end_visit(struct directory *directory, struct visit *visit);

#endif
