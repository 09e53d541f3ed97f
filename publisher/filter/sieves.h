/* The sieves of a publication's tables, each made when it is first needed. Capture thread only. */
#ifndef RUNNEL_SIEVES_H
#define RUNNEL_SIEVES_H

#include "publisher/filter/sieve.h"

struct sieves;

/* The connection stays the caller's. */
struct sieves *sieves_new(struct pg *pg, const struct publication_config *config);
void sieves_free(struct sieves *sieves);

/* Notes the remembered catalog, and frees the sieves that it has outdated. */
void sieves_renew(struct sieves *sieves, json_t *catalog);

/* Sets `*sieve` to NULL where plan_bind() gives no plan. */
MUST_USE bool sieves_find(struct sieves *sieves, uint32_t oid, json_t *history, struct sieve **sieve,
                          struct error *err);

struct sieve_list {
    struct sieve **items;
    size_t count;
};

/* Those of the catalog's tables that have a tag table, or a filter and more than inserts. They last until
 * sieves_renew(). */
MUST_USE bool sieves_list(struct sieves *sieves, struct sieve_list *list, struct error *err);

#endif
