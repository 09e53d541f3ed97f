/* Removing a publication. */
#include "checkpoint/readers.h"
#include "checkpoint/state.h"
#include "core/base/file.h"
#include "core/pg/standby.h"
#include "publisher/catalog/identities.h"
#include "publisher/catalog/publications.h"
#include "publisher/publisher.h"
#include "publisher/servers.h"
#include "publisher/slot.h"

#define GIVEN_UP_FILE "promoted.json"

static bool list_publications(struct pg *pg, const struct source_names *names, json_t *removed,
                              struct error *err)
{
    PGresult *result = pg_query(pg, "SELECT pubname FROM pg_publication WHERE pubname IN ($1, $2) ORDER BY 1",
                                PARAMS(names->inserts, names->updates), err);
    if (result == NULL)
        return false;
    for (int row = 0; row < PQntuples(result); row++)
        json_array_append_new(
            removed, json_sprintf("the publication \"%s\" on the source", PQgetvalue(result, row, 0)));
    PQclear(result);
    return true;
}

static bool drop_from_source(const struct servers *servers, const struct publication_config *config,
                             const struct binding *binding, bool may_lack_standby, bool dry_run,
                             json_t *removed, struct error *err)
{
    struct pg *pg = servers->primary;
    struct pg *reader;
    struct pg_identity source;
    struct source_names names;
    struct slot slot;
    int no_holder = 0;
    if (!pg_identify(pg, &source, err))
        return false;
    if (!binding_check(binding, config, &source, err)) {
        error_hint(
            err, "Give that database's URL with --source. If it is gone for good, remove the state folder.");
        return false;
    }
    if (!binding_names(binding, config, source.database, &names, err) ||
        !(may_lack_standby && servers->standby == NULL
              ? slot_read(pg, names.slot, &slot, err)
              : servers_find_slot(servers, names.slot, &reader, &slot, err)))
        return false;
    if (servers->standby == NULL && standby_is_meant(pg))
        json_array_append_new(
            removed,
            json_pack(
                "{so}", "note",
                json_sprintf(
                    "No standby answers. If one has the slot, it keeps all WAL until you run there: SELECT pg_drop_replication_slot('%s');",
                    names.slot)));
    if (!dry_run && !slot_lock(pg, names.slot, &no_holder, err)) {
        error_hint(err, "Stop that agent first.");
        return false;
    }
    if (slot.exists)
        json_array_append_new(removed, json_sprintf("the slot \"%s\" on the source", names.slot));
    return list_publications(pg, &names, removed, err) &&
           (dry_run || servers_drop_slot(servers, names.slot, err)) &&
           identities_restore(pg, &names, dry_run, removed, err) &&
           (dry_run || publications_drop(pg, &names, err));
}

/* Nothing else tells a person that other agents read it. A damaged file must not keep a slot alive. */
static void list_remote_readers(const char *folder, json_t *removed)
{
    struct error ignored;
    struct readers *readers = readers_open(folder, &ignored);
    json_t *names = readers != NULL ? readers_list(readers, "") : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strchr(name, '/') != NULL)
            json_array_append_new(removed, json_sprintf("any changes that the reader %s still lacks", name));
    }
    json_decref(names);
    readers_close(readers);
}

bool publisher_give_up_source(const char *folder, struct error *err)
{
    json_t *mark = json_object();
    bool ok = !file_exists(folder) || state_save(folder, GIVEN_UP_FILE, mark, err);
    json_decref(mark);
    return ok;
}

static void note_left_slot(const struct binding *binding, json_t *removed)
{
    json_array_append_new(
        removed,
        json_pack(
            "{so}", "note",
            json_sprintf(
                "The source is out of reach. If it comes back, its slot keeps all WAL until you run there: "
                "SELECT pg_drop_replication_slot('%s'); DROP PUBLICATION %s_inserts, %s_updates;",
                binding->slot, binding->slot, binding->slot)));
}

bool publisher_drop(const struct publication_config *config, const char *folder, bool dry_run,
                    const struct stop *stop, json_t *removed, struct error *err)
{
    struct binding binding;
    if (!binding_load(folder, &binding, err))
        return false;
    struct pg_address address = publisher_address(config);
    struct servers servers = {0};
    json_t *mark = NULL;
    bool ok = state_load(folder, GIVEN_UP_FILE, &mark, err);
    if (ok && servers_open(&servers, &address, stop, err))
        ok = drop_from_source(&servers, config, &binding, mark != NULL, dry_run, removed, err);
    else if ((ok = mark != NULL && err->kind != ERROR_STOPPED))
        note_left_slot(&binding, removed);
    json_decref(mark);
    servers_close(&servers);
    binding_free(&binding);
    if (!ok || !file_exists(folder))
        return ok;
    json_array_append_new(removed, json_string("the publication's journal and state"));
    list_remote_readers(folder, removed);
    return dry_run || file_remove(folder, err);
}

bool publisher_stored_source(const char *folder, char **url, struct error *err)
{
    struct binding binding;
    bool ok = binding_load(folder, &binding, err);
    *url = binding.url;
    return ok;
}
