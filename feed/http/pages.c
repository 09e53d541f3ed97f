#include "feed/http/pages.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "feed/http/port.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define PAGE_POLICY                                                                                          \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "          \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

static struct page new_page(void)
{
    return (struct page){.status = 200, .type = "text/plain; charset=utf-8", .source = -1};
}

/* False if the request is for a feed. Only a POST to the routes' own path comes with `body`. */
static bool find_page(const struct pages *pages, struct MHD_Connection *connection, const char *path,
                      const char *method, const struct buffer *body, struct page *page)
{
    bool is_taken =
        body != NULL || text_equal(method, MHD_HTTP_METHOD_GET) || text_equal(method, MHD_HTTP_METHOD_HEAD);
    bool is_forwarded =
        mhd_header(connection, "Forwarded") != NULL || mhd_header(connection, "X-Forwarded-For") != NULL;
    struct page_request request = {path, mhd_token(connection),
                                   !is_forwarded && port_is_local_client(mhd_client(connection)),
                                   body != NULL, body != NULL ? buffer_bytes(body) : bytes_of("")};
    if (is_taken && pages->routes.serve(pages->routes.context, &request, page))
        return true;
    if (pages->is_beside_feeds)
        return false;
    page->status = is_taken ? 404 : 405;
    buffer_add_text(&page->body,
                    is_taken ? "this port has no such page\n" : "this port takes only GET and HEAD\n");
    return true;
}

struct relay {
    const struct pages *pages;
    struct MHD_Connection *connection;
    int source;
    bool (*still_admits)(void *context, const struct page_request *request);
};

/* Waits for the next piece. Zero at the end, on the stop, and once `client` has hung up. */
static size_t read_source(int source, int client, const struct stop *stop, char *into, size_t size)
{
    int stops[STOP_MAX_DEPTH];
    size_t stop_count = stop_descriptors(stop, stops);
    struct pollfd waits[2 + STOP_MAX_DEPTH] = {{source, POLLIN, 0}, {client, POLLRDHUP, 0}};
    for (size_t i = 0; i < stop_count; i++)
        waits[2 + i] = (struct pollfd){stops[i], POLLIN, 0};
    while (!stop_requested(stop) && waits[1].revents == 0) {
        ssize_t got = read(source, into, size);
        if (got >= 0)
            return (size_t)got;
        if (errno != EAGAIN || (poll(waits, 2 + stop_count, -1) < 0 && errno != EINTR))
            break;
    }
    return 0;
}

/* Each piece renews the warden's patience, so that a tail may go on for as long as it is read. */
static ssize_t read_relay(void *context, uint64_t position, char *into, size_t size)
{
    (void)position;
    const struct relay *relay = context;
    warden_promote(relay->pages->warden, mhd_guest(relay->connection), GUEST_ASKING);
    size_t got = read_source(relay->source, mhd_socket(relay->connection), relay->pages->stop, into, size);
    struct page_request request = {.token = mhd_token(relay->connection)};
    return got > 0 && relay->still_admits(relay->pages->routes.context, &request)
               ? (ssize_t)got
               : MHD_CONTENT_READER_END_OF_STREAM;
}

static void close_relay(void *context)
{
    struct relay *relay = context;
    close(relay->source);
    free(relay);
}

static struct MHD_Response *new_relay(const struct pages *pages, struct MHD_Connection *connection,
                                      const struct page *page)
{
    struct relay *relay = memory_new(sizeof *relay);
    *relay = (struct relay){pages, connection, page->source, page->still_admits};
    struct MHD_Response *response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, CONNECTION_MEMORY,
                                                                      read_relay, relay, close_relay);
    if (response == NULL)
        abort();
    /* A query may be silent for longer than a peer. */
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_add_response_header(response, "X-Accel-Buffering", "no");
    return response;
}

/* The connection ends with it: the warden would hang up on a stranger in the middle of a later request. */
static enum MHD_Result send_page(const struct pages *pages, struct MHD_Connection *connection,
                                 struct page *page)
{
    struct MHD_Response *response =
        page->source >= 0 ? new_relay(pages, connection, page) : mhd_new_response(&page->body);
    MHD_add_response_header(response, "Content-Security-Policy", PAGE_POLICY);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page->type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    if (page->status == 405)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    return mhd_send(connection, page->status, response);
}

bool pages_take_head(const struct pages *pages, struct MHD_Connection *connection, const char *path,
                     const char *method, enum MHD_Result *result)
{
    struct page page = new_page();
    if (!find_page(pages, connection, path, method, NULL, &page))
        return false;
    *result = send_page(pages, connection, &page);
    return true;
}

enum MHD_Result pages_take_post(const struct pages *pages, struct page_post *post,
                                struct MHD_Connection *connection, struct bytes piece)
{
    struct page page = new_page();
    post->size += piece.size;
    if (piece.size > 0) {
        if (post->size <= PAGE_MAX_BODY)
            buffer_add(&post->body, piece);
        return MHD_YES;
    }
    if (post->size > PAGE_MAX_BODY) {
        page.status = 413;
        buffer_format(&page.body, "a request may have at most %s\n", text_bytes(PAGE_MAX_BODY).text);
    } else if (!find_page(pages, connection, pages->routes.post_path, MHD_HTTP_METHOD_POST, &post->body,
                          &page)) {
        return MHD_NO;
    }
    return send_page(pages, connection, &page);
}
