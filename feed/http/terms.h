/* What both ends of HTTP agree on. docs/protocol.md has the rest. */
#ifndef RUNNEL_HTTP_TERMS_H
#define RUNNEL_HTTP_TERMS_H

#include "core/base/error.h"

#define HTTP_VERSION_HEADER "Runnel-Protocol"
#define HTTP_VERSION "2"
#define HTTP_RELEASE_HEADER "Runnel-Version"
#define HTTP_BACKLOG_HEADER "Runnel-Backlog"
#define HTTP_BEARER "Bearer "
#define HTTP_OFFER_SUFFIX "/offer"
#define HTTP_MESSAGE_TYPE "application/octet-stream"

enum feed_end {
    END_PUBLISHER,
    END_SUBSCRIBER,
};

/* `theirs` is the other end's header. It fails with ERROR_RETRY, and says which end is the older. */
MUST_USE bool http_check_version(const char *theirs, enum feed_end self, struct error *err);

#endif
