#include "agent/supervisor/gateway.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "feed/http/listener.h"
#include "feed/http/port.h"

#include <limits.h>
#include <unistd.h>

void gateway_open(struct gateway *gateway, const struct routes routes[PORT_COUNT])
{
    *gateway = (struct gateway){.directory = directory_new()};
    for (size_t i = 0; i < PORT_COUNT; i++)
        gateway->ports[i].routes = routes[i];
}

void gateway_close(struct gateway *gateway)
{
    for (size_t i = 0; i < PORT_COUNT; i++) {
        listener_close(gateway->ports[i].listener);
        config_free(&gateway->ports[i].applied);
    }
    listener_close(gateway->page);
    directory_free(gateway->directory);
    *gateway = (struct gateway){0};
}

void gateway_admit(struct gateway *gateway, const struct config *config)
{
    const struct port *port = &gateway->ports[PORT_MAIN];
    bool trusts_others = port->listener != NULL &&
                         !text_same(port->applied.listener.client_ca.text, config->listener.client_ca.text);
    struct roster roster = {0};
    for (size_t i = 0; i < config->peer_count; i++) {
        const struct peer_config *peer = &config->peers[i];
        if (trusts_others && peer->tokens.count == 0)
            continue;
        roster_add(&roster, &(struct peer){peer->name, &peer->tokens, &peer->publications, &peer->offers});
    }
    directory_set_roster(gateway->directory, &roster);
}

static struct listener_options options_of(enum gateway_port which, const struct config *config)
{
    const struct listener_config *own = &config->listener;
    if (which == PORT_METRICS)
        return (struct listener_options){.address = config->monitoring.metrics_address};
    return (struct listener_options){own->address, own->cert.text, own->key.text, own->client_ca.text};
}

static bool open_port(struct gateway *gateway, enum gateway_port which, const struct config *config,
                      struct error *err)
{
    struct port *port = &gateway->ports[which];
    struct listener_options wanted = options_of(which, config);
    bool is_main = which == PORT_MAIN;
    if (wanted.address == NULL)
        return true;
    port->listener = listener_open(&wanted, is_main ? gateway->directory : NULL, port->routes, err);
    if (port->listener == NULL) {
        error_context(err, "%s", is_main ? "listen" : "metrics_listen");
        return false;
    }
    log_info("%s on %s://%s", is_main ? "listening" : "serving metrics",
             wanted.cert != NULL ? "https" : "http", wanted.address);
    return true;
}

static bool is_same(struct listener_options a, struct listener_options b)
{
    return text_same(a.address, b.address) && text_same(a.cert, b.cert) && text_same(a.key, b.key) &&
           text_same(a.client_ca, b.client_ca);
}

static bool move_port(struct gateway *gateway, enum gateway_port which, const struct config *config,
                      struct error *err)
{
    struct port *port = &gateway->ports[which];
    if (open_port(gateway, which, config, err)) {
        config_free(&port->applied);
        options_copy(SCOPE_FILE, &port->applied, config);
        return true;
    }
    struct error again;
    if (!open_port(gateway, which, &port->applied, &again))
        log_failure(LOG_LEVEL_ERROR, &again);
    return false;
}

bool gateway_listen(struct gateway *gateway, const struct config *config, struct error *err)
{
    /* All are closed first, for one may take the address that the other had. */
    for (enum gateway_port which = PORT_MAIN; which < PORT_COUNT; which++) {
        struct port *port = &gateway->ports[which];
        if (is_same(options_of(which, &port->applied), options_of(which, config)))
            continue;
        listener_close(port->listener);
        port->listener = NULL;
    }
    bool ok = true;
    for (enum gateway_port which = PORT_MAIN; which < PORT_COUNT; which++)
        if (gateway->ports[which].listener == NULL)
            ok &= move_port(gateway, which, config, err);
    return ok;
}

/* A certificate names the machine. Without one, the token had better not cross a network. */
static char *locate_on_listen(const struct port *port)
{
    struct listener_options own = options_of(PORT_MAIN, &port->applied);
    const char *scheme = own.cert != NULL ? "https" : "http";
    char host[HOST_NAME_MAX + 1] = "localhost";
    if (!port_is_wildcard(own.address))
        return memory_format("%s://%s/", scheme, own.address);
    if (own.cert != NULL)
        (void)gethostname(host, sizeof host - 1);
    return memory_format("%s://%s:%u/", scheme, host, listener_port(port->listener));
}

char *gateway_locate_page(struct gateway *gateway, struct routes routes, struct error *err)
{
    if (gateway->ports[PORT_MAIN].listener != NULL)
        return locate_on_listen(&gateway->ports[PORT_MAIN]);
    if (gateway->page == NULL) {
        gateway->page =
            listener_open(&(struct listener_options){.address = PORT_ANY_LOCAL}, NULL, routes, err);
        if (gateway->page == NULL)
            return NULL;
        log_info("serving the status page on port %u, to this machine only", listener_port(gateway->page));
    }
    return memory_format("http://127.0.0.1:%u/", listener_port(gateway->page));
}
