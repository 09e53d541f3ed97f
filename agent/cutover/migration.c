#include "agent/cutover/migration.h"

#include "agent/control/folder.h"
#include "checkpoint/state.h"
#include "core/base/file.h"
#include "core/base/memory.h"

#include <dirent.h>
#include <stdlib.h>

#define EXTENSION ".json"
#define FIX_FOR_DAMAGE "Restore it from a backup. It says which database the applications use."

static const char *const way_words[] = {"forward", "back", "none"};
static const char *const step_words[] = {"settled", "preparing", "fencing", "switched"};

enum way way_opposite(enum way way)
{
    return way == WAY_FORWARD ? WAY_BACK : WAY_FORWARD;
}

const char *way_command(enum way way)
{
    return way == WAY_FORWARD ? "cutover" : "rollback";
}

static size_t find_word(const char *const *words, size_t count, const char *word)
{
    size_t index = 0;
    while (index < count && !text_equal(words[index], word))
        index++;
    return index;
}

static json_t *pack_marker(const struct marker *marker)
{
    return json_pack("{sI sI sI sI sI sI sI}", "source_id", (json_int_t)marker->source_id, "epoch",
                     (json_int_t)marker->epoch, "timeline", (json_int_t)marker->timeline, "lsn",
                     (json_int_t)marker->commit.lsn, "end_lsn", (json_int_t)marker->commit.end_lsn, "xid",
                     (json_int_t)marker->commit.xid, "time_us", (json_int_t)marker->commit.time_us);
}

static struct marker unpack_marker(const json_t *packed)
{
    return (struct marker){.source_id = (uint64_t)number_field(packed, "source_id"),
                           .epoch = (uint64_t)number_field(packed, "epoch"),
                           .timeline = (uint32_t)number_field(packed, "timeline"),
                           .commit = {.lsn = (uint64_t)number_field(packed, "lsn"),
                                      .end_lsn = (uint64_t)number_field(packed, "end_lsn"),
                                      .xid = (uint32_t)number_field(packed, "xid"),
                                      .time_us = number_field(packed, "time_us")}};
}

static bool unpack(struct migration *migration, json_t *record)
{
    size_t active = find_word(way_words, COUNT_OF(way_words), text_field(record, "active"));
    size_t step = find_word(step_words, COUNT_OF(step_words), text_field(record, "step"));
    if (active == COUNT_OF(way_words) || step == COUNT_OF(step_words))
        return false;
    migration->active = (enum way)active;
    migration->step = (enum move_step)step;
    migration->keeps = flag_field(record, "keeps");
    migration->fenced_us = number_field(record, "fenced_us");
    migration->deadline_us = number_field(record, "deadline_us");
    migration->marker = unpack_marker(json_object_get(record, "marker"));
    migration->objects = json_incref(json_object_get(record, "objects"));
    migration->after_lift = json_incref(json_object_get(record, "after_lift"));
    migration->unlogged = json_incref(json_object_get(record, "unlogged"));
    migration->roles = json_is_array(json_object_get(record, "roles"))
                           ? json_incref(json_object_get(record, "roles"))
                           : json_pack("[{}{}]");
    return json_unpack(record, "{sO sO sO sO sO}", "urls", &migration->urls, "fences", &migration->fences,
                       "stamps", &migration->stamps, "foreign", &migration->foreign, "report",
                       &migration->report) == 0;
}

bool migration_load(struct migration *migration, const char *state, const char *name, struct error *err)
{
    *migration = (struct migration){0};
    text_copy(migration->name, sizeof migration->name, name);
    char *folder = memory_format("%s/" FOLDER_CUTOVERS, state);
    char *file = memory_format("%s" EXTENSION, name);
    json_t *record = NULL;
    bool ok = state_load_vital(folder, file, FIX_FOR_DAMAGE, &record, err);
    migration->exists = record != NULL;
    if (record == NULL)
        record = json_pack("{ss ss s[ss] s[nn] s[nn] s[] sn}", "active", way_words[WAY_FORWARD], "step",
                           step_words[STEP_SETTLED], "urls", "", "", "fences", "stamps", "foreign", "report");
    if (!unpack(migration, record)) {
        error_set(err, ERROR_BLOCKING, "the record of a cutover, \"%s/%s\", is damaged", folder, file);
        error_hint(err, FIX_FOR_DAMAGE);
        ok = false;
    }
    json_decref(record);
    free(file);
    free(folder);
    return ok;
}

void migration_free(struct migration *migration)
{
    json_decref(migration->urls);
    json_decref(migration->fences);
    json_decref(migration->stamps);
    json_decref(migration->foreign);
    json_decref(migration->objects);
    json_decref(migration->after_lift);
    json_decref(migration->unlogged);
    json_decref(migration->roles);
    json_decref(migration->report);
    *migration = (struct migration){0};
}

bool migration_forget(const struct migration *migration, const char *state, struct error *err)
{
    char *path = memory_format("%s/" FOLDER_CUTOVERS "/%s" EXTENSION, state, migration->name);
    bool ok = file_remove(path, err);
    free(path);
    return ok;
}

bool migration_save(const struct migration *migration, const char *state, struct error *err)
{
    if (migration->step == STEP_SETTLED && json_is_null(migration->report))
        return migration_forget(migration, state, err);
    char *folder = memory_format("%s/" FOLDER_CUTOVERS, state);
    char *file = memory_format("%s" EXTENSION, migration->name);
    json_t *record = json_pack("{ss ss sb sI sI so sO sO sO sO sO}", "active", way_words[migration->active],
                               "step", step_words[migration->step], "keeps", migration->keeps, "fenced_us",
                               (json_int_t)migration->fenced_us, "deadline_us",
                               (json_int_t)migration->deadline_us, "marker", pack_marker(&migration->marker),
                               "urls", migration->urls, "fences", migration->fences, "stamps",
                               migration->stamps, "foreign", migration->foreign, "report", migration->report);
    json_object_set(record, "roles", migration->roles);
    if (migration->step != STEP_SETTLED)
        json_object_update_new(record, json_pack("{sO* sO* sO*}", "objects", migration->objects, "after_lift",
                                                 migration->after_lift, "unlogged", migration->unlogged));
    bool ok = state_save(folder, file, record, err);
    json_decref(record);
    free(file);
    free(folder);
    return ok;
}

json_t *migration_fence(const struct migration *migration, enum way way)
{
    json_t *fence = json_array_get(migration->fences, way);
    return json_is_object(fence) ? fence : NULL;
}

const char *migration_url(const struct migration *migration, enum way way)
{
    const char *url = json_string_value(json_array_get(migration->urls, way));
    return url != NULL ? url : "";
}

/* The length of `text` without that ending, or zero if it has another. */
static int stem_length(const char *text, const char *ending)
{
    size_t length = strlen(text);
    size_t snapshot = strlen(ending);
    return length > snapshot && text_equal(text + length - snapshot, ending) ? (int)(length - snapshot) : 0;
}

json_t *migration_list(const char *state)
{
    json_t *names = json_array();
    char *path = memory_format("%s/" FOLDER_CUTOVERS, state);
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        int length = stem_length(entry->d_name, EXTENSION);
        if (length > 0)
            json_array_append_new(names, json_stringn(entry->d_name, (size_t)length));
    }
    if (folder != NULL)
        closedir(folder);
    free(path);
    return names;
}

struct back_name migration_back_name(const char *name)
{
    struct back_name back;
    text_format(back.text, sizeof back.text, "%s" BACK_SUFFIX, name);
    return back;
}

bool migration_is_reversed(const char *state, const char *name)
{
    struct migration migration;
    struct error ignored;
    bool is_reversed = migration_load(&migration, state, name, &ignored) && migration.active == WAY_BACK;
    migration_free(&migration);
    return is_reversed;
}

struct back_name migration_of(const char *state, const char *name)
{
    struct back_name own;
    text_format(own.text, sizeof own.text, "%.*s", stem_length(name, BACK_SUFFIX), name);
    if (own.text[0] == '\0' || !migration_is_reversed(state, own.text))
        text_copy(own.text, sizeof own.text, name);
    return own;
}
