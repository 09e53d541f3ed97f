#include "feed/http/terms.h"

#include "core/base/text.h"

#include <stdlib.h>
#include <string.h>

bool http_check_version(const char *theirs, enum feed_end self, struct error *err)
{
    if (text_equal(theirs, HTTP_VERSION))
        return true;
    size_t digits = strspn(theirs, "0123456789");
    if (digits == 0 || digits > 9 || theirs[digits] != '\0' || theirs[0] == '0') {
        error_set(err, ERROR_RETRY, "the other end of the feed does not name a version of the protocol");
        error_hint(err, "Let the header " HTTP_VERSION_HEADER " pass any proxy.");
        return false;
    }
    const char *publishers = self == END_PUBLISHER ? HTTP_VERSION : theirs;
    const char *subscribers = self == END_PUBLISHER ? theirs : HTTP_VERSION;
    const char *older =
        strtol(publishers, NULL, 10) < strtol(subscribers, NULL, 10) ? "publisher" : "subscriber";
    error_set(
        err, ERROR_RETRY,
        "the %s needs an upgrade: the publisher has version %s of the feed protocol, and the subscriber "
        "has version %s",
        older, publishers, subscribers);
    error_hint(err,
               "Upgrade Runnel on the %s's machine. Until then, changes wait in the publisher's journal.",
               older);
    return false;
}
