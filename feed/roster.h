/* The peers that an agent knows, with their rights. It keeps only digests of their tokens. Zeroed is empty.
 */
#ifndef RUNNEL_ROSTER_H
#define RUNNEL_ROSTER_H

#include "core/base/arena.h"
#include "core/change/name.h"

struct peer {
    const char *name;
    const struct name_list *tokens; /* none: it shows a certificate with its name */
    const struct name_list *publications;
    const struct name_list *offers;
};

/* What a client says of itself and wants. The texts are input. */
struct claim {
    const char *token;             /* NULL if it gave none */
    const struct name_list *names; /* of its verified certificate */
    const char *publication;
    bool is_offer;
    const char *version; /* these two are NULL if it has not said */
    const char *backlog; /* in bytes, of an offer */
    int64_t expires_us;  /* of that certificate, or zero */
};

struct roster {
    struct arena arena;
    struct member *members;
    size_t count;
};

void roster_add(struct roster *roster, const struct peer *peer);
void roster_free(struct roster *roster);

/* NULL for a stranger. A token decides alone, and the time that this takes says nothing about it. */
const struct member *roster_identify(const struct roster *roster, const struct claim *claim);
const char *member_name(const struct member *member);
bool member_may(const struct member *member, const char *publication, bool is_offer);
/* Whether the other roster lets it read that publication under each identity that it has. */
bool member_stays(const struct member *member, const struct roster *other, const char *publication);
/* NULL past the last. */
const struct member *roster_member(const struct roster *roster, size_t index);

#endif
