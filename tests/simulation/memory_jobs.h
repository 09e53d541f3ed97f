/* The memory sink's jobs. Each step finishes at most one table. A table's report also has "snapshot", the
 * number of the last transaction that it was compared with. */
#ifndef RUNNEL_SIMULATION_MEMORY_JOBS_H
#define RUNNEL_SIMULATION_MEMORY_JOBS_H

#include "subscriber/engine/job.h"

void memory_jobs_open(struct job *job, struct status *status, size_t max_writers);
MUST_USE bool memory_jobs_run(struct job *job, bool *has_more, struct error *err);
void memory_jobs_close(struct job *job);
/* Those that are open. */
size_t memory_jobs_count(void);

#endif
