#include "feed/http/reception.h"

#include "core/base/backoff.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "feed/http/terms.h"
#include "feed/http/tls.h"
#include "feed/wire.h"

#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>

struct reception {
    struct directory *directory;
    bool trusts_certificates;
    struct warden *warden;
    const struct stop *stop;

    pthread_mutex_t lock;
    struct backoff complaints;
};

struct feed_request {
    struct claim claim;
    struct name_list names;
    char *publication;
    struct visit *visit;
    unsigned status;
    struct error err; /* unless the status is 200 */
    size_t size;
    struct buffer body; /* empty for one that is refused */
};

static const unsigned statuses[] = {
    [VISIT_OK] = 200,        [VISIT_MALFORMED] = 400, [VISIT_UNKNOWN_PEER] = 401, [VISIT_FORBIDDEN] = 403,
    [VISIT_NOT_FOUND] = 404, [VISIT_CONFLICT] = 409,  [VISIT_BUSY] = 429,
};

struct reception *reception_new(struct directory *directory, bool trusts_certificates, struct warden *warden,
                                const struct stop *stop)
{
    struct reception *reception = memory_new(sizeof *reception);
    *reception = (struct reception){
        .directory = directory, .trusts_certificates = trusts_certificates, .warden = warden, .stop = stop};
    pthread_mutex_init(&reception->lock, NULL);
    return reception;
}

void reception_free(struct reception *reception)
{
    if (reception != NULL)
        pthread_mutex_destroy(&reception->lock);
    free(reception);
}

/* The head */

static void read_claim(struct feed_request *request, struct MHD_Connection *connection, const char *path)
{
    size_t length = strlen(path += path[0] == '/');
    size_t suffix = strlen(HTTP_OFFER_SUFFIX);
    bool is_offer = length > suffix && text_equal(path + length - suffix, HTTP_OFFER_SUFFIX);
    request->publication = memory_format("%.*s", (int)(length - is_offer * suffix), path);
    request->claim =
        (struct claim){.names = &request->names, .publication = request->publication, .is_offer = is_offer};
    request->claim.token = mhd_token(connection);
    request->claim.version = mhd_header(connection, HTTP_RELEASE_HEADER);
    request->claim.backlog = mhd_header(connection, HTTP_BACKLOG_HEADER);
}

static unsigned check_terms(const struct reception *reception, struct feed_request *request,
                            struct MHD_Connection *connection, const char *method)
{
    const char *version = mhd_header(connection, HTTP_VERSION_HEADER);
    if (!text_equal(method, MHD_HTTP_METHOD_POST)) {
        error_set(&request->err, ERROR_RETRY, "a feed takes only POST");
        return 405;
    }
    if (http_check_version(version != NULL ? version : "",
                           request->claim.is_offer ? END_SUBSCRIBER : END_PUBLISHER, &request->err))
        return 200;
    directory_turn_away(reception->directory, request->visit, &request->err);
    return 400;
}

static unsigned admit(const struct reception *reception, struct feed_request *request,
                      struct MHD_Connection *connection, const char *method)
{
    if (request->claim.token == NULL && reception->trusts_certificates &&
        !tls_read_client(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
                         &request->names, &request->claim.expires_us, &request->err))
        return statuses[VISIT_UNKNOWN_PEER];
    enum visit_result result = directory_begin_visit(reception->directory, &request->claim, reception->stop,
                                                     &request->visit, &request->err);
    if (result != VISIT_OK)
        return statuses[result];
    warden_promote(reception->warden, mhd_guest(connection), GUEST_ASKING);
    return check_terms(reception, request, connection, method);
}

/* The answer */

static void complain(struct reception *reception, struct MHD_Connection *connection, const struct error *err)
{
    const struct sockaddr *client = mhd_client(connection);
    char host[NI_MAXHOST] = "";
    pthread_mutex_lock(&reception->lock);
    bool is_news = backoff_should_log(&reception->complaints, err->id, clock_steady_ms());
    pthread_mutex_unlock(&reception->lock);
    getnameinfo(client,
                client->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6), host,
                sizeof host, NULL, 0, NI_NUMERICHOST);
    log_write(is_news ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG, "refused a request from %s: %s", host,
              err->message);
}

/* Takes over the body. */
static enum MHD_Result respond(struct reception *reception, struct MHD_Connection *connection,
                               const struct feed_request *request, struct buffer *body)
{
    bool ok = request->status == 200;
    if (!ok) {
        json_t *refusal = json_pack("{so}", "error", error_to_json(&request->err));
        buffer_reset(body);
        buffer_add_json(body, refusal);
        json_decref(refusal);
        complain(reception, connection, &request->err);
    }
    struct MHD_Response *response = mhd_new_response(body);
    MHD_add_response_header(response, HTTP_VERSION_HEADER, HTTP_VERSION);
    if (!ok) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    return mhd_send(connection, request->status, response);
}

enum MHD_Result reception_take_head(struct reception *reception, struct MHD_Connection *connection,
                                    const char *path, const char *method, struct feed_request **request)
{
    const char *length = mhd_header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    struct feed_request *begun = *request = memory_new(sizeof *begun);
    read_claim(begun, connection, path);
    begun->status = admit(reception, begun, connection, method);
    /* Any other refusal waits for the body, or the client might see a reset in its place. */
    if (length == NULL || strtoull(length, NULL, 10) <= WIRE_MAX_MESSAGE)
        return MHD_YES;
    if (begun->status == 200) {
        begun->status = 413;
        error_set(&begun->err, ERROR_RETRY, "a message may have at most %s",
                  text_bytes(WIRE_MAX_MESSAGE).text);
    }
    return respond(reception, connection, begun, &(struct buffer){0});
}

enum MHD_Result reception_take_body(struct reception *reception, struct feed_request *request,
                                    struct MHD_Connection *connection, struct bytes piece)
{
    if (piece.size > 0) {
        if ((request->size += piece.size) > WIRE_MAX_MESSAGE)
            return MHD_NO;
        if (request->status == 200)
            buffer_add(&request->body, piece);
        return MHD_YES;
    }
    struct buffer answer = {0};
    if (request->status == 200)
        request->status = statuses[directory_answer(reception->directory, request->visit, &request->body,
                                                    mhd_socket(connection), &answer, &request->err)];
    return respond(reception, connection, request, &answer);
}

void reception_end_request(struct reception *reception, struct feed_request *request,
                           struct MHD_Connection *connection, bool is_sent)
{
    if (request->status == 200 && is_sent)
        warden_promote(reception->warden, mhd_guest(connection), GUEST_IDLE);
    directory_end_visit(reception->directory, request->visit);
    name_list_free(&request->names);
    buffer_free(&request->body);
    free(request->publication);
    free(request);
}
