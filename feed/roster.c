#include "feed/roster.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/schema.h"

#include <gnutls/crypto.h>
#include <stdlib.h>

#define DIGEST_SIZE 32

struct member {
    const char *name;
    unsigned char (*digests)[DIGEST_SIZE];
    size_t token_count;
    struct names publications;
    struct names offers;
};

/* Digests have one length, so comparing them does not give a token's away. */
static void digest_token(const char *token, unsigned char digest[DIGEST_SIZE])
{
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, token, strlen(token), digest) != 0)
        abort();
}

static struct names copy_names(struct arena *arena, const struct name_list *list)
{
    struct names names = {arena_take(arena, list->count * sizeof(char *)), list->count};
    for (size_t i = 0; i < list->count; i++)
        names.items[i] = arena_string(arena, list->items[i]);
    return names;
}

void roster_add(struct roster *roster, const struct peer *peer)
{
    struct member *member = ARRAY_PUSH(roster->members, roster->count);
    member->name = arena_string(&roster->arena, peer->name);
    member->token_count = peer->tokens->count;
    member->digests = arena_take(&roster->arena, member->token_count * DIGEST_SIZE);
    for (size_t i = 0; i < member->token_count; i++)
        digest_token(peer->tokens->items[i], member->digests[i]);
    member->publications = copy_names(&roster->arena, peer->publications);
    member->offers = copy_names(&roster->arena, peer->offers);
}

void roster_free(struct roster *roster)
{
    arena_free(&roster->arena);
    free(roster->members);
    *roster = (struct roster){0};
}

static const struct member *find(const struct roster *roster, const char *name)
{
    for (size_t i = 0; i < roster->count; i++)
        if (text_equal(roster->members[i].name, name))
            return &roster->members[i];
    return NULL;
}

static bool has_digest(const struct member *member, const unsigned char *digest)
{
    bool has = false;
    for (size_t i = 0; i < member->token_count; i++)
        has |= gnutls_memcmp(member->digests[i], digest, DIGEST_SIZE) == 0;
    return has;
}

const struct member *roster_identify(const struct roster *roster, const struct claim *claim)
{
    const struct member *found = NULL;
    if (claim->token != NULL) {
        unsigned char digest[DIGEST_SIZE];
        digest_token(claim->token, digest);
        for (const struct member *member = roster->members; member < roster->members + roster->count;
             member++)
            if (has_digest(member, digest))
                found = member;
        return found;
    }
    for (size_t i = 0; i < claim->names->count; i++)
        if ((found = find(roster, claim->names->items[i])) != NULL && found->token_count == 0)
            return found;
    return NULL;
}

const char *member_name(const struct member *member)
{
    return member->name;
}

bool member_may(const struct member *member, const char *publication, bool is_offer)
{
    return names_contain(is_offer ? &member->offers : &member->publications, publication);
}

bool member_stays(const struct member *member, const struct roster *other, const char *publication)
{
    const struct member *later = find(other, member->name);
    bool stays = later != NULL && (member->token_count > 0 || later->token_count == 0) &&
                 member_may(later, publication, false);
    for (size_t i = 0; stays && i < member->token_count; i++)
        stays = has_digest(later, member->digests[i]);
    return stays;
}

const struct member *roster_member(const struct roster *roster, size_t index)
{
    return index < roster->count ? &roster->members[index] : NULL;
}
