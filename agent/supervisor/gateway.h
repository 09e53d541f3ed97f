/* How others reach this agent: its ports, and who may use them. One thread at a time. Zeroed is closed. */
#ifndef RUNNEL_GATEWAY_H
#define RUNNEL_GATEWAY_H

#include "agent/config/config.h"
#include "feed/http/routes.h"

enum gateway_port {
    PORT_MAIN,    /* `listen` */
    PORT_METRICS, /* `metrics_listen` */
    PORT_COUNT,
};

struct gateway {
    struct directory *directory; /* does not change */
    struct port {
        struct routes routes;
        struct listener *listener;
        struct config applied; /* only its top level */
    } ports[PORT_COUNT];
    struct listener *page; /* on loopback, once the page was asked for and there was no `listen` */
};

void gateway_open(struct gateway *gateway, const struct routes routes[PORT_COUNT]);
/* Close the tasks first. */
void gateway_close(struct gateway *gateway);

/* Lets in the configuration's peers, and no others. While the port trusts another `client_ca` than the
 * configuration's, that is only those with a token. */
void gateway_admit(struct gateway *gateway, const struct config *config);
/* Opens, moves or closes the ports. One that fails stays where it was. */
MUST_USE bool gateway_listen(struct gateway *gateway, const struct config *config, struct error *err);
/* Where a browser finds the status page, as in "http://127.0.0.1:7433/". Without `listen` it opens a port for
 * `routes`, which stays until the end. The caller frees it. */
MUST_USE char *gateway_locate_page(struct gateway *gateway, struct routes routes, struct error *err);

#endif
