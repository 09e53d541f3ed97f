#include "feed/directory.h"

#include "core/base/memory.h"
#include "core/base/monitor.h"
#include "core/base/text.h"
#include "feed/contacts.h"
#include "feed/line.h"

#include <stdlib.h>

/* A publication's service, or one peer's line. The subscriptions that read the same offer share a line. */
struct endpoint {
    struct carrier carrier;
    struct directory *directory;
    char *publication;
    struct service *service;
    char *peer;
    struct line *line;
    size_t carriers;
    size_t users;
    struct endpoint *next;
};

struct visit {
    const struct claim *claim;
    char *peer;
    struct stop *stop;
    const struct endpoint *endpoint; /* while it is being answered */
    struct visit *next;
};

struct directory {
    struct monitor monitor;
    struct roster roster;
    struct contacts contacts;
    struct endpoint *endpoints;
    struct visit *visits;
};

struct directory *directory_new(void)
{
    struct directory *directory = memory_new(sizeof *directory);
    monitor_open(&directory->monitor);
    return directory;
}

void directory_free(struct directory *directory)
{
    contacts_free(&directory->contacts);
    roster_free(&directory->roster);
    monitor_close(&directory->monitor);
    free(directory);
}

/* Endpoints. The first three need the lock. */

static struct endpoint *find(const struct directory *directory, const char *publication, const char *peer)
{
    for (struct endpoint *endpoint = directory->endpoints; endpoint != NULL; endpoint = endpoint->next)
        if (text_equal(endpoint->publication, publication) && text_same(endpoint->peer, peer))
            return endpoint;
    return NULL;
}

static struct endpoint *add(struct directory *directory, const char *publication)
{
    struct endpoint *endpoint = memory_new(sizeof *endpoint);
    *endpoint = (struct endpoint){
        .directory = directory, .publication = memory_string(publication), .next = directory->endpoints};
    return directory->endpoints = endpoint;
}

static void withdraw(struct directory *directory, struct endpoint *endpoint)
{
    struct endpoint **link = &directory->endpoints;
    while (*link != endpoint)
        link = &(*link)->next;
    *link = endpoint->next;
    for (struct visit *visit = directory->visits; visit != NULL; visit = visit->next)
        if (visit->endpoint == endpoint)
            stop_request(visit->stop);
    while (endpoint->users > 0)
        monitor_wait(&directory->monitor, NULL, NO_DEADLINE);
    if (endpoint->line != NULL)
        line_free(endpoint->line);
    free(endpoint->publication);
    free(endpoint->peer);
    free(endpoint);
}

void directory_publish(struct directory *directory, const char *publication, struct service *service)
{
    monitor_enter(&directory->monitor);
    add(directory, publication)->service = service;
    monitor_leave(&directory->monitor);
}

void directory_withdraw(struct directory *directory, const struct service *service)
{
    monitor_enter(&directory->monitor);
    struct endpoint *endpoint = directory->endpoints;
    while (endpoint->service != service)
        endpoint = endpoint->next;
    withdraw(directory, endpoint);
    monitor_leave(&directory->monitor);
}

static struct line *line_of(struct carrier *carrier)
{
    return ((struct endpoint *)carrier)->line;
}

static enum exchange_result exchange(struct carrier *carrier, struct bytes request, int64_t timeout_ms,
                                     const struct stop *stop, struct buffer *reply, struct error *err)
{
    return line_exchange(line_of(carrier), request, timeout_ms, stop, reply, err);
}

static void tell(struct carrier *carrier, struct bytes request)
{
    line_tell(line_of(carrier), request);
}

static void waiting_for(struct carrier *carrier, char *text, size_t size)
{
    line_waiting_for(line_of(carrier), text, size);
}

static void close_carrier(struct carrier *carrier)
{
    struct endpoint *endpoint = (struct endpoint *)carrier;
    struct directory *directory = endpoint->directory;
    monitor_enter(&directory->monitor);
    if (--endpoint->carriers == 0)
        withdraw(directory, endpoint);
    monitor_leave(&directory->monitor);
}

struct carrier *directory_carrier(struct directory *directory, const char *peer, const char *publication)
{
    static const struct carrier_operations operations = {exchange, tell, waiting_for, close_carrier};
    monitor_enter(&directory->monitor);
    struct endpoint *endpoint = find(directory, publication, peer);
    if (endpoint == NULL) {
        endpoint = add(directory, publication);
        endpoint->carrier.ask = &operations;
        endpoint->peer = memory_string(peer);
        endpoint->line = line_new(peer);
    }
    endpoint->carriers++;
    monitor_leave(&directory->monitor);
    return &endpoint->carrier;
}

/* Visits */

/* With the lock. A stranger learns nothing of what there is. */
static enum visit_result judge(const struct directory *directory, const struct claim *claim,
                               const char **peer, struct error *err)
{
    const struct member *member = roster_identify(&directory->roster, claim);
    if (member == NULL) {
        error_set(err, ERROR_RETRY, "%s",
                  claim->token != NULL      ? "the token is not that of any peer"
                  : claim->names->count > 0 ? "the client certificate names no peer that goes without a token"
                                            : "there is neither a token nor a valid client certificate");
        error_hint(err,
                   "Give the same token or name as under \"peers\" in the file of the agent that listens.");
        return VISIT_UNKNOWN_PEER;
    }
    *peer = member_name(member);
    if (member_may(member, claim->publication, claim->is_offer))
        return VISIT_OK;
    error_set(err, ERROR_RETRY, "the peer %s may not %s \"%.64s\"", *peer, claim->is_offer ? "offer" : "read",
              claim->publication);
    error_hint(err,
               "Check the URL, or add the name to that peer's \"%s\" and send the agent that listens SIGHUP.",
               claim->is_offer ? "offers" : "publications");
    return VISIT_FORBIDDEN;
}

static enum visit_result judge_again(const struct directory *directory, const struct visit *visit,
                                     struct error *err)
{
    const char *peer = NULL;
    enum visit_result result = judge(directory, visit->claim, &peer, err);
    if (result != VISIT_OK || text_equal(peer, visit->peer))
        return result;
    error_set(err, ERROR_RETRY, "the token now belongs to another peer");
    return VISIT_UNKNOWN_PEER;
}

void directory_set_roster(struct directory *directory, struct roster *roster)
{
    struct error ignored;
    monitor_enter(&directory->monitor);
    struct roster former = directory->roster;
    directory->roster = *roster;
    *roster = (struct roster){0};
    for (struct visit *visit = directory->visits; visit != NULL; visit = visit->next)
        if (judge_again(directory, visit, &ignored) != VISIT_OK)
            stop_request(visit->stop);
    for (const struct endpoint *endpoint = directory->endpoints; endpoint != NULL;
         endpoint = endpoint->next) {
        const struct member *member;
        for (size_t i = 0; endpoint->service != NULL && (member = roster_member(&former, i)) != NULL; i++)
            if (!member_stays(member, &directory->roster, endpoint->publication))
                service_dismiss(endpoint->service, member_name(member));
    }
    monitor_leave(&directory->monitor);
    roster_free(&former);
}

json_t *directory_peers(struct directory *directory)
{
    monitor_enter(&directory->monitor);
    json_t *peers = contacts_list(&directory->contacts, &directory->roster);
    monitor_leave(&directory->monitor);
    return peers;
}

static enum visit_result check_room(const struct directory *directory, const char *peer, struct error *err)
{
    size_t count = 0;
    for (const struct visit *visit = directory->visits; visit != NULL; visit = visit->next)
        count += text_equal(visit->peer, peer);
    if (count < DIRECTORY_MAX_VISITS)
        return VISIT_OK;
    error_set(err, ERROR_RETRY, "the peer %s has %d requests under way", peer, DIRECTORY_MAX_VISITS);
    error_hint(err, "If this lasts, give each subscription a peer of its own.");
    return VISIT_BUSY;
}

enum visit_result directory_begin_visit(struct directory *directory, const struct claim *claim,
                                        const struct stop *stop, struct visit **visit, struct error *err)
{
    const char *peer = NULL;
    monitor_enter(&directory->monitor);
    enum visit_result result = judge(directory, claim, &peer, err);
    if (result == VISIT_OK && (result = check_room(directory, peer, err)) == VISIT_OK) {
        contacts_note(&directory->contacts, peer, claim);
        *visit = memory_new(sizeof **visit);
        **visit = (struct visit){claim, memory_string(peer), stop_new(stop), NULL, directory->visits};
        directory->visits = *visit;
    }
    monitor_leave(&directory->monitor);
    return result;
}

static enum visit_result pass_on(const struct visit *visit, struct buffer *message, int socket,
                                 struct buffer *out, struct error *err)
{
    const struct endpoint *endpoint = visit->endpoint;
    struct wire_poll poll;
    if (endpoint->service != NULL &&
        service_answer(endpoint->service, visit->peer, buffer_bytes(message), visit->stop, out))
        return VISIT_OK;
    if (endpoint->line != NULL && wire_decode_poll(buffer_bytes(message), &poll)) {
        if (!line_deliver(endpoint->line, &poll, err))
            return VISIT_CONFLICT;
        buffer_free(message);
        line_await_order(endpoint->line, &poll, socket, visit->stop, out);
        return VISIT_OK;
    }
    wire_malformed("a request", err);
    return VISIT_MALFORMED;
}

static enum visit_result not_found(const struct claim *claim, struct error *err)
{
    if (claim->is_offer) {
        error_set(err, ERROR_RETRY, "no subscription reads this peer's \"%s\"", claim->publication);
        error_hint(err, "Give the agent that listens one with \"from: peer://*/%s\".", claim->publication);
    } else {
        error_set(err, ERROR_RETRY, "the publication \"%s\" is not running", claim->publication);
    }
    return VISIT_NOT_FOUND;
}

/* Rights may be taken away while a request is on its way, or waits for its answer. */
enum visit_result directory_answer(struct directory *directory, struct visit *visit, struct buffer *message,
                                   int socket, struct buffer *out, struct error *err)
{
    const struct claim *claim = visit->claim;
    monitor_enter(&directory->monitor);
    struct endpoint *endpoint = find(directory, claim->publication, claim->is_offer ? visit->peer : NULL);
    enum visit_result result = judge_again(directory, visit, err);
    if (result == VISIT_OK && endpoint == NULL) {
        result = not_found(claim, err);
    } else if (result == VISIT_OK) {
        visit->endpoint = endpoint;
        endpoint->users++;
        monitor_leave(&directory->monitor);
        result = pass_on(visit, message, socket, out, err);
        monitor_enter(&directory->monitor);
        visit->endpoint = NULL;
        endpoint->users--;
        monitor_notify(&directory->monitor);
        if (result == VISIT_OK && stop_requested(visit->stop))
            result = judge_again(directory, visit, err);
    }
    monitor_leave(&directory->monitor);
    return result;
}

void directory_turn_away(struct directory *directory, const struct visit *visit, struct error *why)
{
    monitor_enter(&directory->monitor);
    struct endpoint *endpoint = find(directory, visit->claim->publication, visit->peer);
    if (endpoint != NULL && visit->claim->is_offer)
        line_note_refusal(endpoint->line, why->message);
    monitor_leave(&directory->monitor);
    error_context(why, "the peer %s", visit->peer);
}

void directory_end_visit(struct directory *directory, struct visit *visit)
{
    if (visit == NULL)
        return;
    monitor_enter(&directory->monitor);
    struct visit **link = &directory->visits;
    while (*link != visit)
        link = &(*link)->next;
    *link = visit->next;
    monitor_leave(&directory->monitor);
    stop_free(visit->stop);
    free(visit->peer);
    free(visit);
}
