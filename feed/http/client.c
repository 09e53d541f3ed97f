#include "feed/http/client.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/base/version.h"
#include "feed/http/transfer.h"
#include "feed/wire.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

#define IDLE_CONNECTION_MS 30000
#define MAX_REFUSAL_BYTES (64 * KIB)

/* One connection, and the transfer on it. */
struct handle {
    CURL *easy;
    CURLM *multi;
    int64_t used_ms;
    struct handle *next;

    struct buffer *reply;
    bool is_too_large;
    char version[16];
    char reason[CURL_ERROR_SIZE];
};

struct http_client {
    struct credentials credentials;
    enum feed_end self;
    pthread_mutex_t lock;
    struct handle *idle; /* the one used last comes first */
};

static void add_header(struct curl_slist **headers, const char *line)
{
    if ((*headers = curl_slist_append(*headers, line)) == NULL)
        abort();
}

static struct curl_slist *list_headers(const struct http_client *client, const char *own)
{
    struct curl_slist *headers = NULL;
    add_header(&headers, HTTP_VERSION_HEADER ": " HTTP_VERSION);
    add_header(&headers, HTTP_RELEASE_HEADER ": " RUNNEL_VERSION);
    add_header(&headers, "Content-Type: " HTTP_MESSAGE_TYPE);
    /* A name alone takes a header away. This one would cost a round trip. */
    add_header(&headers, "Expect:");
    add_header(&headers, "Accept:");
    if (own != NULL)
        add_header(&headers, own);
    if (client->credentials.token != NULL) {
        char *line = memory_format("Authorization: " HTTP_BEARER "%s", client->credentials.token);
        add_header(&headers, line);
        free(line);
    }
    return headers;
}

struct http_client *http_client_new(const struct credentials *credentials, enum feed_end self)
{
    transfer_prepare();
    struct http_client *client = memory_new(sizeof *client);
    client->credentials = *credentials;
    client->self = self;
    pthread_mutex_init(&client->lock, NULL);
    return client;
}

static void free_handles(struct handle *handle)
{
    for (struct handle *next; handle != NULL; handle = next) {
        next = handle->next;
        curl_easy_cleanup(handle->easy);
        curl_multi_cleanup(handle->multi);
        free(handle);
    }
}

void http_client_free(struct http_client *client)
{
    free_handles(client->idle);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

/* Connections */

static size_t take_body(const char *data, size_t one, size_t size, void *context)
{
    struct handle *handle = context;
    handle->is_too_large = handle->reply->size + one * size > WIRE_MAX_MESSAGE;
    if (handle->is_too_large)
        return 0;
    buffer_add(handle->reply, (struct bytes){data, size});
    return size;
}

static size_t take_header(const char *line, size_t one, size_t size, void *context)
{
    static const char name[] = HTTP_VERSION_HEADER ": ";
    struct handle *handle = context;
    if (size > sizeof name && strncasecmp(line, name, strlen(name)) == 0) {
        text_format(handle->version, sizeof handle->version, "%.*s", (int)(size - strlen(name)),
                    line + strlen(name));
        handle->version[strcspn(handle->version, "\r\n")] = '\0';
    }
    return one * size;
}

static struct handle *new_handle(const struct http_client *client)
{
    const struct credentials *credentials = &client->credentials;
    struct handle *handle = memory_new(sizeof *handle);
    CURL *easy = handle->easy = curl_easy_init();
    if (easy == NULL || (handle->multi = curl_multi_init()) == NULL)
        abort();
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, handle);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, handle);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, handle->reason);
    curl_easy_setopt(easy, CURLOPT_PROXY, credentials->proxy);
    curl_easy_setopt(easy, CURLOPT_SSLCERT, credentials->cert);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, credentials->key);
    if (credentials->ca != NULL) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, credentials->ca);
        /* Or the system's authorities would be trusted too. */
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

static void close_idle(struct http_client *client, int64_t used_before_ms)
{
    pthread_mutex_lock(&client->lock);
    struct handle **link = &client->idle;
    while (*link != NULL && (*link)->used_ms >= used_before_ms)
        link = &(*link)->next;
    struct handle *stale = *link;
    *link = NULL;
    pthread_mutex_unlock(&client->lock);
    free_handles(stale);
}

static struct handle *take_handle(struct http_client *client)
{
    close_idle(client, clock_steady_ms() - IDLE_CONNECTION_MS);
    pthread_mutex_lock(&client->lock);
    struct handle *handle = client->idle;
    if (handle != NULL)
        client->idle = handle->next;
    pthread_mutex_unlock(&client->lock);
    return handle != NULL ? handle : new_handle(client);
}

static void put_back(struct http_client *client, struct handle *handle)
{
    pthread_mutex_lock(&client->lock);
    handle->used_ms = clock_steady_ms();
    handle->next = client->idle;
    client->idle = handle;
    pthread_mutex_unlock(&client->lock);
}

/* Transfers */

static enum exchange_result explain_failure(const struct handle *handle, CURLcode code, const char *url,
                                            struct error *err)
{
    bool is_untrusted = code == CURLE_PEER_FAILED_VERIFICATION;
    bool is_own_file = code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE;
    if (handle->is_too_large)
        error_set(err, ERROR_RETRY, "%s sends a message of more than %s", url,
                  text_bytes(WIRE_MAX_MESSAGE).text);
    else if (is_untrusted)
        error_set(err, ERROR_RETRY, "the certificate of %s is not trusted", url);
    else
        error_set(err, ERROR_RETRY, "cannot reach %s: %s", url, curl_easy_strerror(code));
    /* It may quote a proxy's URL, password and all. */
    if (strchr(handle->reason, '@') == NULL)
        error_detail(err, "%s", handle->reason);
    if (code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_PROXY ||
        strcasestr(handle->reason, "proxy") != NULL || strstr(handle->reason, "CONNECT") != NULL) {
        error_hint(
            err,
            "Check the proxy in \"proxy\", https_proxy or http_proxy. Percent-encode / and @ in its password.");
        return EXCHANGE_BROKEN;
    }
    error_hint(
        err, "%s",
        is_untrusted
            ? "Set \"ca\" to the authority that signed it. It must be current, and name the URL's host."
        : is_own_file
            ? "Check that \"ca\", \"cert\" and \"key\" are PEM files, and that the key is the certificate's."
            : "Check that the other agent runs, that the URL has its \"listen\" port, and that it "
              "starts with https exactly if that agent has \"tls\".");
    return is_untrusted || is_own_file || handle->is_too_large ? EXCHANGE_REFUSED : EXCHANGE_BROKEN;
}

static enum exchange_result judge_response(const struct handle *handle, enum feed_end self, const char *url,
                                           struct error *err)
{
    long status = 0;
    curl_easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &status);
    if (status == 200 && text_equal(handle->version, HTTP_VERSION))
        return EXCHANGE_DONE;
    struct bytes body = buffer_bytes(handle->reply);
    json_t *object = body.size <= MAX_REFUSAL_BYTES ? json_loadb(body.data, body.size, 0, NULL) : NULL;
    const json_t *refusal = json_object_get(object, "error");
    if (handle->version[0] != '\0' && !http_check_version(handle->version, self, err)) {
        error_context(err, "cannot work with %s", url);
    } else if (handle->version[0] != '\0' && text_field(refusal, "message")[0] != '\0') {
        error_from_json(refusal, ERROR_RETRY, err);
        error_context(err, "%s refuses", url);
    } else {
        error_set(err, ERROR_RETRY, "%s answers with HTTP status %ld, and not as Runnel does", url, status);
        error_hint(err, "Check the URL, and any proxy on the way.");
    }
    json_decref(object);
    return status == 429 || status >= 500 ? EXCHANGE_BROKEN : EXCHANGE_REFUSED;
}

enum exchange_result http_post(struct http_client *client, const char *url, const char *header,
                               struct bytes message, int64_t timeout_ms, const struct stop *stop,
                               struct buffer *reply, struct error *err)
{
    struct handle *handle = take_handle(client);
    buffer_reset(reply);
    handle->reply = reply;
    handle->is_too_large = false;
    handle->version[0] = handle->reason[0] = '\0';
    curl_easy_setopt(handle->easy, CURLOPT_URL, url);
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDSIZE, (long)message.size);
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDS, message.data);
    curl_easy_setopt(handle->easy, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    struct curl_slist *headers = list_headers(client, header);
    curl_easy_setopt(handle->easy, CURLOPT_HTTPHEADER, headers);
    CURLcode code = transfer_run(handle->multi, handle->easy, stop);
    curl_slist_free_all(headers);
    enum exchange_result result = code == CURLE_OK        ? judge_response(handle, client->self, url, err)
                                  : stop_check(stop, err) ? explain_failure(handle, code, url, err)
                                                          : EXCHANGE_REFUSED;
    put_back(client, handle);
    /* What broke one connection has likely broken all, and each would take a timeout to say so. */
    if (code != CURLE_OK && !stop_requested(stop))
        close_idle(client, INT64_MAX);
    return result;
}

/* Addresses */

static bool has_part(CURLU *url, CURLUPart part)
{
    char *text = NULL;
    bool has = curl_url_get(url, part, &text, 0) == CURLUE_OK;
    curl_free(text);
    return has;
}

bool http_check_url(const char *url, struct error *err)
{
    CURLU *parsed = curl_url();
    bool is_http = strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0;
    bool is_url = is_http && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    bool is_plain = is_url && !has_part(parsed, CURLUPART_USER) && !has_part(parsed, CURLUPART_PASSWORD) &&
                    strpbrk(url, "?#") == NULL;
    curl_url_cleanup(parsed);
    if (is_plain)
        return true;
    error_set(err, ERROR_USAGE, "%s",
              is_url ? "the URL has a user, a password or a query" : "it is not an HTTP URL");
    error_hint(err, "Start it as in https://host:7433. A secret goes under \"token\".");
    return false;
}

bool http_check_proxy(const char *url, struct error *err)
{
    static const char *const schemes[] = {"http://",    "https://",  "socks4://",
                                          "socks4a://", "socks5://", "socks5h://"};
    bool ok = strstr(url, "://") == NULL;
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        ok |= strncasecmp(url, schemes[i], strlen(schemes[i])) == 0;
    CURLU *parsed = curl_url();
    ok &=
        curl_url_set(parsed, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME | CURLU_GUESS_SCHEME) == CURLUE_OK;
    curl_url_cleanup(parsed);
    if (!ok) {
        error_set(err, ERROR_USAGE, "it is not a proxy's URL");
        error_hint(err, "Write it as in http://user:password@proxy:3128 or socks5h://proxy:1080.");
    }
    return ok;
}
