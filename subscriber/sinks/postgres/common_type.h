/* Advice for a shared table, where origins give one column different types. A peer may not retype it. */
#ifndef RUNNEL_COMMON_TYPE_H
#define RUNNEL_COMMON_TYPE_H

#include "core/change/shape.h"
#include "subscriber/sinks/postgres/tables.h"

/* The statement that gives the column a type which holds its values and those of the source's type. */
const char *common_type_statement(struct arena *arena, const struct target_table *table,
                                  const struct target_column *there, uint32_t source_type);

/* If the target has refused a value, and this column may be why, it adds that statement to the hint. */
void common_type_advise(const struct target_table *table, const char *column, uint32_t source_type,
                        struct error *refusal);

#endif
