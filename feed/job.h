/* One call of a remote subscriber, carried out on the publisher's own feed by a thread of its own. */
#ifndef RUNNEL_JOB_H
#define RUNNEL_JOB_H

#include "core/base/monitor.h"
#include "feed/call.h"
#include "feed/outbox.h"

#include <pthread.h>

#define JOB_MAX_READING 16
#define JOB_MAX_QUERIES 4

/* What the jobs of one publication share. */
struct job_limits {
    struct throttle throttle;
    struct monitor monitor;
    size_t reading; /* each on a connection to the source */
    struct answerer answerer;
    _Atomic size_t queries;
};

struct job {
    /* These do not change. */
    uint64_t id;
    struct call call;
    struct outbox *outbox;

    /* The rest is private to job.c. */
    _Atomic size_t holds;
    struct arena arena;
    struct job_limits *limits;
    struct feed *feed;
    const char *peer;
    struct stop *stop;
    pthread_t thread;
    struct ZSTD_CCtx_s *compressor;
    uint64_t snapshot;
};

/* Not yet started, and held once. NULL if the bytes are not a call. */
struct job *job_new(uint64_t id, struct bytes call, struct job_limits *limits);
void job_start(struct job *job, struct feed *feed, const char *peer);
/* Of one that was started: ends its work, closes its snapshot, and fails the requests that wait for it. */
void job_cancel(struct job *job);

/* Any thread may call these. The last release frees it. */
void job_hold(struct job *job);
void job_release(struct job *job);

#endif
