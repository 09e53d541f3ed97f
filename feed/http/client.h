/* Posts messages to another agent, over connections that it keeps open. Any thread may call, several at once.
 */
#ifndef RUNNEL_HTTP_CLIENT_H
#define RUNNEL_HTTP_CLIENT_H

#include "feed/carrier.h"
#include "feed/http/terms.h"

/* Any may be NULL. The texts must outlive the client. */
struct credentials {
    const char *token;
    const char *ca; /* paths of PEM files */
    const char *cert;
    const char *key;
    const char *proxy;
};

struct http_client;

struct http_client *http_client_new(const struct credentials *credentials, enum feed_end self);
void http_client_free(struct http_client *client);

/* As the exchange of a carrier. `header` is a further line, or NULL. */
enum exchange_result http_post(struct http_client *client, const char *url, const char *header,
                               struct bytes message, int64_t timeout_ms, const struct stop *stop,
                               struct buffer *reply, struct error *err);

/* An agent's address holds no secret, so it may be shown. These fail with ERROR_USAGE, and repeat no text. */
MUST_USE bool http_check_url(const char *url, struct error *err);
MUST_USE bool http_check_proxy(const char *url, struct error *err);

#endif
