#include "subscriber/binding.h"

#include "checkpoint/state.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

#define FILE_NAME "target.json"

bool target_binding_load(const char *folder, struct target_binding *binding, struct error *err)
{
    json_t *saved;
    bool ok = state_load(folder, FILE_NAME, &saved, err);
    *binding = (struct target_binding){0};
    if (saved != NULL)
        *binding = (struct target_binding){(uint64_t)number_field(saved, "target_id"),
                                           memory_string(text_field(saved, "url")),
                                           memory_string(text_field(saved, "from"))};
    json_decref(saved);
    return ok;
}

void target_binding_free(struct target_binding *binding)
{
    free(binding->url);
    free(binding->from);
}

bool target_binding_save(const char *folder, uint64_t id, const char *url, const char *from,
                         struct error *err)
{
    json_t *saved;
    if (!state_load(folder, FILE_NAME, &saved, err))
        return false;
    json_t *current = json_pack("{sI so so si}", "target_id", (json_int_t)id, "url", text_to_json(url),
                                "from", text_to_json(from), "version", STATE_VERSION);
    /* Not written without need: the disk may be full, and applying is what frees it. */
    bool ok = json_equal(saved, current) || state_save(folder, FILE_NAME, current, err);
    json_decref(current);
    json_decref(saved);
    return ok;
}
