#include "publisher/binding.h"

#include "checkpoint/state.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/pg/url.h"
#include "feed/feed.h"

#include <stdlib.h>
#include <xxhash.h>

#define FILE_NAME "source.json"

bool binding_load(const char *folder, struct binding *binding, struct error *err)
{
    json_t *saved;
    *binding = (struct binding){0};
    if (!state_load(folder, FILE_NAME, &saved, err))
        return false;
    if (saved == NULL)
        return true;
    binding->exists = true;
    binding->source_id = (uint64_t)number_field(saved, "source_id");
    binding->url = memory_string(text_field(saved, "url"));
    text_copy(binding->slot, sizeof binding->slot, text_field(saved, "slot"));
    json_decref(saved);
    return true;
}

void binding_free(struct binding *binding)
{
    free(binding->url);
    *binding = (struct binding){0};
}

bool binding_save(const char *folder, const struct publication_config *config,
                  const struct pg_identity *source, const struct source_names *names, struct error *err)
{
    char *url = url_without_password(config->source);
    json_t *saved = json_pack("{sI so ss}", "source_id", (json_int_t)pg_database_id(source), "url",
                              text_to_json(url), "slot", names->slot);
    bool ok = state_save(folder, FILE_NAME, saved, err);
    json_decref(saved);
    free(url);
    return ok;
}

/* Where the wanted name is not a legal one, a hash keeps different names apart. */
static void make_legal(const char *wanted, char *slot)
{
    size_t length = 0;
    for (const char *at = wanted; *at != '\0' && length + 1 < SLOT_NAME_SIZE; at++) {
        bool legal = (*at >= 'a' && *at <= 'z') || (*at >= '0' && *at <= '9');
        slot[length++] = (char)(legal ? *at : *at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : '_');
    }
    slot[length] = '\0';
    if (!text_equal(slot, wanted))
        text_format(slot + LESSER(length, SLOT_NAME_SIZE - 10), 10, "_%08x",
                    (unsigned)XXH3_64bits(wanted, strlen(wanted)));
}

bool binding_names(const struct binding *binding, const struct publication_config *config,
                   const char *database, struct source_names *names, struct error *err)
{
    if (binding->exists && config->slot != NULL && !text_equal(binding->slot, config->slot)) {
        error_set(err, ERROR_BLOCKING, "the publication uses the slot \"%s\", not \"%s\"", binding->slot,
                  config->slot);
        error_hint(err,
                   "Put the old name back, or run \"runnel drop %s\" first so that the old slot is removed.",
                   config->name);
        return false;
    }
    char *derived = memory_format("runnel_%s_%s", database, config->name);
    make_legal(binding->exists ? binding->slot : config->slot != NULL ? config->slot : derived, names->slot);
    free(derived);
    text_format(names->inserts, sizeof names->inserts, "%s_inserts", names->slot);
    text_format(names->updates, sizeof names->updates, "%s_updates", names->slot);
    return true;
}

bool binding_check(const struct binding *binding, const struct publication_config *config,
                   const struct pg_identity *source, struct error *err)
{
    if (!binding->exists || binding->source_id == pg_database_id(source))
        return true;
    char *was = url_label(binding->url);
    char *is = url_label(config->source);
    feed_ask_about_new_source(err, config->name, pg_database_id(source));
    error_detail(
        err, "This state folder is bound to the database that was at %s. %s is another cluster or database.",
        was, is);
    free(is);
    free(was);
    return false;
}
