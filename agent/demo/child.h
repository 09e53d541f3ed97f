/* A child process that cannot outlive the demo and does not hear the terminal's Ctrl-C. Its output is kept in
 * memory, for when it fails. Main thread only. */
#ifndef RUNNEL_DEMO_CHILD_H
#define RUNNEL_DEMO_CHILD_H

#include "core/base/stop.h"

#include <sys/types.h>

struct account {
    uid_t uid;
    gid_t gid;
};

struct launch {
    const char *label; /* a literal, for messages */
    const char *program;
    const char *const *words;      /* its argv, ending with NULL */
    const struct account *account; /* NULL for this process's own */
    int end_signal;                /* ends it promptly */
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* NULL on failure. */
struct child *child_start(const struct launch *launch, struct error *err);
/* Sends the end signal unless it has exited, and waits until it is gone. */
void child_close(struct child *child);

/* Fails if it has exited, and quotes its last words. */
MUST_USE bool child_check_running(struct child *child, struct error *err);
/* Waits for its exit, and fails likewise unless the status is zero. */
MUST_USE bool child_finish(struct child *child, const struct stop *stop, struct error *err);
/* The last lines that it wrote, until the next call. */
const char *child_last_words(struct child *child);

#endif
