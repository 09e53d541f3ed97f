/* runnel peer add. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/config/enrol.h"
#include "agent/control/client.h"
#include "core/base/log.h"
#include "feed/http/port.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static const char *own_url(const struct listener_config *listener, struct arena *arena)
{
    const char *scheme = listener->cert.path != NULL ? "https" : "http";
    char host[HOST_NAME_MAX + 1] = "localhost";
    if (!port_is_wildcard(listener->address))
        return arena_format(arena, "%s://%s", scheme, listener->address);
    (void)gethostname(host, sizeof host - 1);
    return arena_format(arena, "%s://%s%s", scheme, host, strrchr(listener->address, ':'));
}

static void print_credentials(const struct config *config, const struct peer_config *peer, int indent)
{
    output_line("%*stoken: \"%s\"", indent, "", peer->tokens.items[0]);
    if (config->listener.cert.path != NULL)
        output_line("%*s# ca: ca.crt    # unless the system trusts the certificate", indent, "");
}

static void print_box(const struct config *config, const struct peer_config *peer)
{
    struct arena arena = {0};
    const char *url = own_url(&config->listener, &arena);
    output_line(
        "# For %s. It holds the token, so keep it private. Correct the address if the box needs another.",
        peer->name);
    for (size_t i = 0; i < peer->offers.count; i++) {
        if (i == 0)
            output_line("publications:");
        output_line("  \"%s\":", peer->offers.items[i]);
        output_line("    source: ${DATABASE_URL}");
        output_line("    offer_to:");
        output_line("      url: %s", url);
        print_credentials(config, peer, 6);
    }
    for (size_t i = 0; i < peer->publications.count; i++) {
        const char *name = peer->publications.items[i];
        if (i == 0)
            output_line("subscriptions:");
        output_line("  \"%s\":", name);
        output_line("    from: %s/%s", url, name);
        output_line("    target: ${DATABASE_URL}");
        print_credentials(config, peer, 4);
    }
    arena_free(&arena);
}

static void tell_agent(const struct arguments *arguments)
{
    struct error err;
    char *state = arguments_state(arguments, NULL, &err);
    json_t *request = json_pack("{ss}", "command", "reload");
    json_t *result = state != NULL ? client_ask(state, request, CLIENT_PATIENCE_MS, &err) : NULL;
    log_info("added %s to %s; %s", arguments->operands[1], arguments->flags[FLAG_CONFIG],
             result != NULL ? "the agent is reloading it"
                            : "no agent answers, so start it or send it SIGHUP");
    json_decref(result);
    json_decref(request);
    free(state);
}

enum exit_status command_peer(const struct arguments *arguments)
{
    struct config config = {0};
    const struct peer_config *peer;
    struct error err;
    if (!text_equal(arguments->operands[0], "add") || arguments->flags[FLAG_CONFIG] == NULL) {
        error_set(&err, ERROR_USAGE, "it takes \"add\", a name and the file of the agent that listens");
        error_hint(&err, "Write it as in: runnel peer add box3 -c cloud.yaml");
        return command_fail(&err);
    }
    bool ok = enrol_peer(arguments->flags[FLAG_CONFIG], arguments->operands[1], &config, &peer, &err);
    if (ok) {
        print_box(&config, peer);
        tell_agent(arguments);
    }
    config_free(&config);
    return ok ? EXIT_DONE : command_fail(&err);
}
