/* Metrics in Prometheus's text format. */
#ifndef RUNNEL_METRICS_H
#define RUNNEL_METRICS_H

#include "core/base/buffer.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* `samples` is an array of sample_new()'s. What a task does not know is left out. */
void metrics_add_tasks(struct buffer *out, const json_t *samples);
void metrics_add_network(struct buffer *out, const json_t *samples);
void metrics_add_process(struct buffer *out, int64_t started_us);
/* One without labels. A name that ends in "_total" is a counter's. */
void metrics_add(struct buffer *out, const char *name, const char *help, double value);

#endif
