/* Answers the control socket. Each connection has a thread, so that no client holds up another. */
#ifndef RUNNEL_SERVER_H
#define RUNNEL_SERVER_H

#include "agent/control/channel.h"

struct responder {
    /* Returns the result, or NULL with `err`. It may send progress, and must return soon after the stop. */
    json_t *(*respond)(void *context, const json_t *request, struct channel *client, struct error *err);
    void *context;
};

struct server;

/* Only with the folder's lock. Clients can connect from here on, and wait until server_start(). */
struct server *server_open(const char *state, const struct stop *stop, struct error *err);
void server_start(struct server *server, struct responder responder);
/* Removes the socket and waits for the connections to end. Request the stop first. */
void server_close(struct server *server);

#endif
