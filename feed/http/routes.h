/* What a port serves besides feeds: pages, which a higher layer supplies. */
#ifndef RUNNEL_ROUTES_H
#define RUNNEL_ROUTES_H

#include "core/base/buffer.h"
#include "core/base/error.h"

#define PAGE_MAX_BODY (64 * KIB)

struct page_request {
    const char *path;
    const char *token; /* of a Bearer header, or NULL */
    bool is_local;     /* from a loopback address, and with no header of a proxy */
    bool is_post;      /* else GET or HEAD */
    struct bytes body;
};

struct page {
    unsigned status;  /* starts as 200 */
    const char *type; /* a literal; starts as plain text */
    struct buffer body;
    /* Starts as -1. Else the body is what comes from this socket, as fast as the client takes it. The
     * listener closes the socket at its end, when the client leaves, and when the port closes. */
    int source;
    /* With a source. It gets the routes' context before each piece is sent, and ends the body by refusing. */
    bool (*still_admits)(void *context, const struct page_request *request);
};

struct routes {
    /* False, with the page untouched, for a path that it does not have. It runs on the connection's thread,
     * and listener_close() waits for it, so it must not wait for whoever may close the port. */
    bool (*serve)(void *context, const struct page_request *request, struct page *page);
    void *context;
    const char *post_path; /* the one that also takes POST, or NULL */
};

/* Takes the same time wherever the two differ. */
bool page_request_has_token(const struct page_request *request, const char *token);

#endif
