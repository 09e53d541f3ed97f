/* A new table's definition in the journal (NOTICE_DEFINED). The stream stops before it, so that a sink which
 * keeps more than the source's present rows can list the table there, and take all its changes. A snapshot
 * would come too late for the rows that the source has since updated or deleted, or for a dropped table. */
#ifndef RUNNEL_ENGINE_DEFINITIONS_H
#define RUNNEL_ENGINE_DEFINITIONS_H

#include "subscriber/engine/engine.h"

/* All before the definition is applied, and the lanes are closed. The stream passes it afterwards. */
MUST_USE bool definitions_meet(struct subscriber *engine, const struct batch_definition *met,
                               struct error *err);

#endif
