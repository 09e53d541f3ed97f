#include "subscriber/stream/table_ids.h"

#include "core/base/text.h"

void table_ids_add(struct table_ids *ids, const char *schema, const char *name, uint32_t oid)
{
    if (ids->by_oid == NULL)
        *ids = (struct table_ids){json_object(), json_object()};
    json_object_set_new(ids->by_oid, text_number(oid).text,
                        json_pack("[oo]", json_string_nocheck(schema), json_string_nocheck(name)));
    json_object_set_new_nocheck(ids->by_label, name_label(schema, name).text, json_integer(oid));
}

void table_ids_free(struct table_ids *ids)
{
    json_decref(ids->by_oid);
    json_decref(ids->by_label);
}

enum id_match table_ids_match(const struct table_ids *ids, uint32_t oid, const char **schema,
                              const char **name)
{
    if (oid == 0 || ids->by_oid == NULL)
        return MATCH_BY_NAME;
    int64_t holder = number_field(ids->by_label, name_label(*schema, *name).text);
    if (holder == oid)
        return MATCH_SAME;
    const json_t *listed = json_object_get(ids->by_oid, text_number(oid).text);
    if (listed == NULL)
        return holder != 0 ? MATCH_STRANGER : MATCH_BY_NAME;
    *schema = json_string_value(json_array_get(listed, 0));
    *name = json_string_value(json_array_get(listed, 1));
    return MATCH_RENAMED;
}

void table_ids_forget(struct table_ids *ids, uint32_t oid, const char *label, bool frees_name)
{
    json_object_del(ids->by_oid, text_number(oid).text);
    if (frees_name)
        json_object_del(ids->by_label, label);
}
