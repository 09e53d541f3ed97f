#include "agent/config/network.h"

#include "feed/http/offer.h"
#include "feed/http/port.h"
#include "feed/http/tls.h"
#include "feed/kafka/address.h"

#include <strings.h>

static bool refuse(const char **key, const char *at_fault, const char *message, const char *hint,
                   struct error *err)
{
    *key = at_fault;
    error_set(err, ERROR_USAGE, "%s", message);
    error_hint(err, "%s", hint);
    return false;
}

static bool check_token_at(const struct token *token, const char *text_key, const char *file_key,
                           const char **key, struct error *err)
{
    *key = file_key;
    if (token->text == NULL || token->file.path == NULL)
        return token->file.text == NULL || value_token(token->file.text, err);
    error_set(err, ERROR_USAGE, "it does not go together with \"%s\"", text_key);
    error_hint(err, "Keep one of the two.");
    return false;
}

static bool check_token(const struct token *token, const char **key, struct error *err)
{
    return check_token_at(token, "token", "token_file", key, err);
}

static bool check_pair(const struct named_file *cert, const struct named_file *secret, const char **key,
                       struct error *err)
{
    *key = cert->path != NULL ? "cert" : "key";
    if ((cert->path == NULL) != (secret->path == NULL))
        return refuse(key, *key, "\"cert\" and \"key\" go together", "Name both files.", err);
    return cert->text == NULL || tls_check_pair(cert->text, secret->text, err);
}

bool network_check_listener(const struct config *config, const char **key, struct error *err)
{
    const struct listener_config *listener = &config->listener;
    bool has_tls =
        listener->cert.path != NULL || listener->key.path != NULL || listener->client_ca.path != NULL;
    if (listener->address == NULL)
        return !has_tls || refuse(key, "tls", "it needs \"listen\"", "Add \"listen: 0.0.0.0:7433\".", err);
    if (!has_tls)
        return listener->is_insecure || port_is_loopback(listener->address) ||
               refuse(
                   key, "listen",
                   "other machines could reach it, and tokens and rows would travel in the clear",
                   "Add \"tls: {cert: FILE, key: FILE}\", or \"insecure: true\" if something else encrypts the link.",
                   err);
    if (listener->cert.path == NULL && listener->key.path == NULL)
        return refuse(key, "tls", "it lacks \"cert\" and \"key\"",
                      "Name this agent's certificate and its key.", err);
    bool ok = check_pair(&listener->cert, &listener->key, key, err);
    if (ok && listener->client_ca.text != NULL &&
        !(ok = tls_check_authorities(listener->client_ca.text, err)))
        error_context(err, "client_ca");
    *key = "tls";
    return ok;
}

bool network_check_monitoring(const struct config *config, bool has_alerts, const char **key,
                              struct error *err)
{
    const struct monitoring_config *monitoring = &config->monitoring;
    if (monitoring->metrics_address != NULL &&
        text_same(monitoring->metrics_address, config->listener.address))
        return refuse(key, "metrics_listen", "it is the address of \"listen\"",
                      "Choose another port, or leave it out: \"listen\" has the metrics too.", err);
    if (has_alerts && monitoring->webhook == NULL)
        return refuse(key, "alerts", "it lacks the key \"webhook\"", "Add the URL to post them to.", err);
    return check_token_at(&monitoring->metrics_token, "metrics_token", "metrics_token_file", key, err);
}

static bool check_own_token(const struct config *config, const struct peer_config *peer, const char *token,
                            struct error *err)
{
    for (const struct peer_config *other = config->peers; other < peer; other++) {
        if (name_list_has(&other->tokens, token)) {
            error_set(err, ERROR_USAGE, "the peer %s has the same token", other->name);
            error_hint(err, "A token says who a peer is, so give each its own: openssl rand -hex 32");
            return false;
        }
    }
    return value_token(token, err);
}

static bool check_identity(const struct config *config, const struct peer_config *peer, const char **key,
                           struct error *err)
{
    if (peer->tokens.count == 0)
        return config->listener.client_ca.path != NULL ||
               refuse(key, "token", "the peer has none",
                      "Give it one, or add \"tls.client_ca\" to know it by its certificate.", err);
    if (peer->token != NULL && peer->token_files.count > 0)
        return refuse(key, "token_file", "it does not go together with \"token\"", "Keep one of the two.",
                      err);
    *key = peer->token != NULL ? "token" : "token_file";
    for (size_t i = 0; i < peer->tokens.count; i++)
        if (!check_own_token(config, peer, peer->tokens.items[i], err))
            return false;
    return true;
}

bool network_check_peer(const struct config *config, const struct peer_config *peer, const char **key,
                        struct error *err)
{
    if (config->listener.address == NULL)
        return refuse(key, "listen", "peers need it at the top of the file", "Add \"listen: 0.0.0.0:7433\".",
                      err);
    if (text_equal(peer->name, OFFER_PEER))
        return refuse(key, OFFER_PEER, "this name is taken by the agent that a publication dials",
                      "Choose another.", err);
    if (peer->publications.count == 0 && peer->offers.count == 0)
        return refuse(
            key, "publications", "the peer may do nothing",
            "List under \"publications\" what it may read, or under \"offers\" what it may dial in with.",
            err);
    *key = "publications";
    for (size_t i = 0; i < peer->publications.count; i++)
        if (!config_check_publication(config, peer->publications.items[i], err))
            return false;
    return check_identity(config, peer, key, err);
}

/* The first that is set, or NULL. */
static const char *tls_key(const struct dial_config *dial)
{
    return dial->ca.path != NULL     ? "ca"
           : dial->cert.path != NULL ? "cert"
           : dial->key.path != NULL  ? "key"
                                     : NULL;
}

static const char *any_key(const struct dial_config *dial)
{
    return dial->token.text != NULL        ? "token"
           : dial->token.file.path != NULL ? "token_file"
           : dial->proxy != NULL           ? "proxy"
                                           : tls_key(dial);
}

static bool check_dial(const struct dial_config *dial, const char *url, const char **key, struct error *err)
{
    if (!check_token(&dial->token, key, err) || !check_pair(&dial->cert, &dial->key, key, err))
        return false;
    if (token_text(&dial->token) == NULL && dial->cert.path == NULL)
        return refuse(key, "token", "it is missing, and the other agent lets nobody in without an identity",
                      "Add \"token\" or \"token_file\", or \"cert\" and \"key\".", err);
    if (tls_key(dial) != NULL && strncasecmp(url, "https", strlen("https")) != 0)
        return refuse(key, tls_key(dial), "it has no use without TLS", "Start the URL with https://.", err);
    *key = "ca";
    return dial->ca.text == NULL || tls_check_authorities(dial->ca.text, err);
}

static bool check_offer(const struct task_section *section, const char **key, struct error *err)
{
    if (section->offer_url == NULL)
        return any_key(&section->dial) == NULL || refuse(key, "offer_to", "it lacks the key \"url\"",
                                                         "Add the address of the agent to dial.", err);
    if (check_dial(&section->dial, section->offer_url, key, err))
        return true;
    error_context(err, "%s", *key);
    *key = "offer_to";
    return false;
}

static bool check_fleet(const struct subscription_config *subscription, bool states_deletes, const char **key,
                        struct error *err)
{
    if (subscription->origin_column == NULL)
        return refuse(key, "origin_column", "it is missing, and the peers' rows would overwrite each other",
                      "Name a column for the peer's name, as in \"origin_column: edge\".", err);
    return states_deletes || kafka_is_url(subscription->target) ||
           refuse(
               key, "deletes", "it must be stated where peers share tables",
               "Write \"deletes: apply\" to mirror each peer, or \"deletes: ignore\" to keep what a peer removes.",
               err);
}

bool network_check_task(const struct config *config, const struct task_config *task, bool states_deletes,
                        const char **key, struct error *err)
{
    const struct task_section *section = &task->section;
    if (task->kind == TASK_PUBLICATION)
        return check_offer(section, key, err);
    for (size_t i = 0; task->feed.kind == FEED_PULL && i < section->from.count; i++)
        if (!check_dial(&section->dial, section->from.items[i], key, err))
            return false;
    if (task->feed.kind == FEED_PULL)
        return true;
    if (any_key(&section->dial) != NULL)
        return refuse(key, any_key(&section->dial),
                      "it is for a subscription whose \"from\" is an HTTP address",
                      "Leave it out. The token of a peer that dials in goes under \"peers\".", err);
    *key = "from";
    if (task->feed.kind == FEED_KAFKA)
        return true;
    if (task->feed.kind == FEED_LOCAL)
        return config_check_publication(config, task->feed.publication, err);
    if (config->listener.address == NULL)
        return refuse(key, "from", "peers cannot dial in without \"listen\"",
                      "Add it at the top of the file, with \"peers\".", err);
    return !section->subscription.is_of_fleet ||
           check_fleet(&section->subscription, states_deletes, key, err);
}
