/* Shows how far a copy or a comparison is: a bar under the log on a terminal, plain log lines otherwise. */
#ifndef RUNNEL_PROGRESS_H
#define RUNNEL_PROGRESS_H

#include "core/base/buffer.h"

#include <jansson.h>

/* Zeroed is idle. */
struct progress {
    char activity[16];
    int64_t start_ms;
    int64_t start_bytes;
    int64_t last_bytes;
    int64_t next_line_ms;
};

/* `report` is the "progress" of subscriber_status(). Anything but an object ends the display. */
void progress_show(struct progress *progress, const json_t *report);

/* Takes in a report and adds its line: with a bar and at most `width` columns, or plain if that is zero. */
void progress_format(struct progress *progress, const json_t *report, int64_t now_ms, size_t width,
                     struct buffer *line);

#endif
