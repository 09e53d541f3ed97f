#include "publisher/filter/sieves.h"

#include "core/base/memory.h"
#include "publisher/catalog/catalog.h"

#include <stdlib.h>

struct known_sieve {
    uint32_t oid;
    char *label;
    json_t *basis;
    struct sieve *sieve;
};

struct sieves {
    struct pg *pg;
    const struct publication_config *config;
    json_t *catalog;
    struct known_sieve *known;
    size_t count;
    struct sieve_list listed;
    bool has_listed;
};

struct sieves *sieves_new(struct pg *pg, const struct publication_config *config)
{
    struct sieves *sieves = memory_new(sizeof *sieves);
    *sieves = (struct sieves){.pg = pg, .config = config};
    return sieves;
}

void sieves_free(struct sieves *sieves)
{
    if (sieves == NULL)
        return;
    sieves_renew(sieves, NULL);
    free(sieves->known);
    free((void *)sieves->listed.items);
    free(sieves);
}

static bool is_current(const struct known_sieve *known, const json_t *catalog)
{
    const json_t *table = json_object_get(json_object_get(catalog, "tables"), known->label);
    json_t *basis = plan_basis(catalog, known->label);
    bool is_same =
        known->sieve != NULL && number_field(table, "oid") == known->oid && json_equal(basis, known->basis);
    json_decref(basis);
    return is_same;
}

void sieves_renew(struct sieves *sieves, json_t *catalog)
{
    size_t kept = 0;
    for (size_t i = 0; i < sieves->count; i++) {
        struct known_sieve *known = &sieves->known[i];
        if (is_current(known, catalog)) {
            sieves->known[kept++] = *known;
            continue;
        }
        sieve_free(known->sieve);
        json_decref(known->basis);
        free(known->label);
    }
    sieves->count = kept;
    sieves->listed.count = 0;
    sieves->has_listed = false;
    json_decref(sieves->catalog);
    sieves->catalog = json_incref(catalog);
}

bool sieves_find(struct sieves *sieves, uint32_t oid, json_t *history, struct sieve **sieve,
                 struct error *err)
{
    struct label label = member_label(history);
    for (size_t i = 0; i < sieves->count; i++) {
        *sieve = sieves->known[i].sieve;
        if (sieves->known[i].oid == oid && text_equal(sieves->known[i].label, label.text))
            return true;
    }
    struct plan *plan;
    if (!plan_bind(sieves->pg, sieves->config, oid, history, &plan, err))
        return false;
    *sieve = plan != NULL ? sieve_new(plan) : NULL;
    *ARRAY_PUSH(sieves->known, sieves->count) =
        (struct known_sieve){oid, memory_string(label.text), plan_basis(sieves->catalog, label.text), *sieve};
    return true;
}

static bool make_list(struct sieves *sieves, struct error *err)
{
    struct sieve_list *list = &sieves->listed;
    const char *label;
    json_t *table;
    list->count = 0;
    json_object_foreach (json_object_get(sieves->catalog, "tables"), label, table) {
        if (json_object_get(table, "tag_table") == NULL &&
            (!flag_field(table, "is_filtered") || flag_field(table, "only_grows")))
            continue;
        struct sieve *sieve = NULL;
        json_t *history = catalog_history_of(sieves->catalog, table);
        bool ok = sieves_find(sieves, (uint32_t)number_field(table, "oid"), history, &sieve, err);
        json_decref(history);
        if (!ok)
            return false;
        if (sieve == NULL)
            continue;
        list->items = (struct sieve **)memory_grow((void *)list->items, list->count, sizeof(struct sieve *));
        list->items[list->count++] = sieve;
    }
    return true;
}

bool sieves_list(struct sieves *sieves, struct sieve_list *list, struct error *err)
{
    sieves->has_listed = sieves->has_listed || make_list(sieves, err);
    *list = sieves->listed;
    return sieves->has_listed;
}
