#include "agent/control/server.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

#define MAX_CLIENTS 256
#define REQUEST_PATIENCE_MS 5000
#define REAP_INTERVAL_MS 5000

struct client {
    struct server *server; /* NULL while the place is free */
    struct channel channel;
    pthread_t thread;
    atomic_bool finished;
};

struct server {
    const char *state;
    const struct stop *stop;
    struct responder responder;
    int listener;
    pthread_t thread;
    struct client clients[MAX_CLIENTS];
};

static void reply(struct channel *channel, json_t *result, const struct error *err, const struct stop *stop)
{
    json_t *message = result != NULL ? json_pack("{so}", "result", result)
                                     : json_pack("{so}", "error", channel_pack_error(err));
    if (!channel_send(channel, message, stop))
        log_debug("a client left before its answer");
    channel_close(channel);
}

static void serve(void *argument)
{
    struct client *client = argument;
    const struct server *server = client->server;
    struct error err;
    json_t *result = NULL;
    json_t *request =
        channel_receive(&client->channel, CHANNEL_MAX_REQUEST, REQUEST_PATIENCE_MS, server->stop, &err);
    if (request != NULL)
        result = server->responder.respond(server->responder.context, request, &client->channel, &err);
    /* To a client, a request that the agent's end cut short is a closed connection, however far it got. */
    if (result == NULL && err.kind == ERROR_STOPPED && stop_requested(server->stop))
        channel_close(&client->channel);
    else
        reply(&client->channel, result, &err, server->stop);
    json_decref(request);
    client->finished = true;
}

/* Joins the threads that have finished, or all. Returns a free place, or NULL. */
static struct client *reap(struct server *server, bool all)
{
    struct client *vacant = NULL;
    for (struct client *client = server->clients; client < server->clients + MAX_CLIENTS; client++) {
        if (client->server != NULL && (all || client->finished)) {
            thread_join(client->thread);
            client->server = NULL;
        }
        if (client->server == NULL)
            vacant = client;
    }
    return vacant;
}

static void admit(struct server *server, struct client *place)
{
    struct channel channel = {.fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)};
    if (channel.fd < 0) {
        stop_sleep(server->stop, 50);
    } else if (place == NULL) {
        struct error err;
        error_set(&err, ERROR_BLOCKING, "the agent is already serving %d commands", MAX_CLIENTS);
        error_hint(&err, "Try again when some have ended.");
        reply(&channel, NULL, &err, server->stop);
    } else {
        place->server = server;
        place->channel = channel;
        place->finished = false;
        place->thread = thread_start("command", serve, place);
    }
}

static void listen_for_clients(void *argument)
{
    struct server *server = argument;
    enum wait_result event;
    while ((event = stop_poll(server->stop, server->listener, POLLIN, REAP_INTERVAL_MS)) != WAIT_STOPPED) {
        struct client *place = reap(server, false);
        if (event == WAIT_READY)
            admit(server, place);
    }
    reap(server, true);
}

struct server *server_open(const char *state, const struct stop *stop, struct error *err)
{
    int listener = channel_listen(state, err);
    if (listener < 0)
        return NULL;
    struct server *server = memory_new(sizeof *server);
    server->state = state;
    server->stop = stop;
    server->listener = listener;
    return server;
}

void server_start(struct server *server, struct responder responder)
{
    server->responder = responder;
    server->thread = thread_start("control", listen_for_clients, server);
}

void server_close(struct server *server)
{
    if (server == NULL)
        return;
    if (server->responder.respond != NULL)
        thread_join(server->thread);
    channel_stop_listening(server->state, server->listener);
    free(server);
}
