#include "feed/contacts.h"

#include "core/base/clock.h"
#include "core/base/text.h"

#include <stdlib.h>

#define MAX_VERSION_BYTES 32
#define MAX_BACKLOG_DIGITS 15

static bool consists_of(const char *text, const char *characters, size_t limit)
{
    return text != NULL && text[0] != '\0' && strlen(text) <= limit && text[strspn(text, characters)] == '\0';
}

void contacts_note(struct contacts *contacts, const char *peer, const struct claim *claim)
{
    if (contacts->by_peer == NULL)
        contacts->by_peer = json_object();
    json_t *contact = json_object_get(contacts->by_peer, peer);
    if (contact == NULL)
        json_object_set_new(contacts->by_peer, peer, contact = json_pack("{s{}}", "backlogs"));
    json_object_set_new(contact, "heard_us", json_integer(clock_wall_us()));
    json_object_set_new(contact, "expires_us", json_integer(claim->expires_us));
    bool has_version =
        consists_of(claim->version, "0123456789abcdefghijklmnopqrstuvwxyz.+-~", MAX_VERSION_BYTES);
    json_object_set_new(contact, "version", has_version ? json_string(claim->version) : json_null());
    if (claim->is_offer && consists_of(claim->backlog, "0123456789", MAX_BACKLOG_DIGITS))
        json_object_set_new(json_object_get(contact, "backlogs"), claim->publication,
                            json_integer(strtoll(claim->backlog, NULL, 10)));
}

static json_t *sum_backlogs(const json_t *contact, const struct member *member)
{
    json_int_t sum = -1;
    const char *publication;
    json_t *bytes;
    json_object_foreach (json_object_get(contact, "backlogs"), publication, bytes)
        if (member_may(member, publication, true))
            sum = GREATER(sum, 0) + json_integer_value(bytes);
    return sum >= 0 ? json_integer(sum) : json_null();
}

json_t *contacts_list(const struct contacts *contacts, const struct roster *roster)
{
    json_t *list = json_array();
    const struct member *member;
    for (size_t i = 0; (member = roster_member(roster, i)) != NULL; i++) {
        const json_t *contact = json_object_get(contacts->by_peer, member_name(member));
        json_array_append_new(list,
                              json_pack("{ss ss? so so so}", "name", member_name(member), "version",
                                        json_string_value(json_object_get(contact, "version")),
                                        "last_contact", clock_to_json(number_field(contact, "heard_us")),
                                        "backlog_bytes", sum_backlogs(contact, member), "certificate_expires",
                                        clock_to_json(number_field(contact, "expires_us"))));
    }
    return list;
}

void contacts_free(struct contacts *contacts)
{
    json_decref(contacts->by_peer);
    contacts->by_peer = NULL;
}
