#include "feed/service.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "feed/job.h"

#include <stdatomic.h>
#include <stdlib.h>

struct session {
    uint64_t id;
    char *peer;
    char *reader;
    struct feed *feed;
    _Atomic size_t holds; /* its place in the list counts as one */
    struct session *next; /* this and the next are under the service's lock */
    int64_t heard_ms;
    _Atomic bool is_of_query;

    pthread_mutex_t lock;
    bool has_ended;
    uint64_t sequence;
    uint64_t live[WIRE_MAX_JOBS];
    size_t live_count;
    struct job *jobs[WIRE_MAX_JOBS];
    size_t job_count;
};

struct service {
    struct feed_source source;
    struct job_limits limits;
    pthread_mutex_t lock;
    struct session *sessions;
};

struct service *service_new(struct feed_source source, struct answerer answerer, uint64_t max_rate)
{
    struct service *service = memory_new(sizeof *service);
    service->source = source;
    service->limits.answerer = answerer;
    service->limits.throttle.bytes_per_s = max_rate;
    monitor_open(&service->limits.monitor);
    pthread_mutex_init(&service->lock, NULL);
    return service;
}

bool service_is_capturing(const struct service *service)
{
    return service->source.is_capturing(service->source.context);
}

uint64_t service_backlog(const struct service *service, const char *peer)
{
    return service->source.backlog(service->source.context, peer);
}

/* Sessions */

static void release(struct session *session)
{
    if (atomic_fetch_sub(&session->holds, 1) > 1)
        return;
    feed_close(session->feed);
    pthread_mutex_destroy(&session->lock);
    free(session->reader);
    free(session->peer);
    free(session);
}

static void drop_job(struct session *session, size_t index)
{
    job_cancel(session->jobs[index]);
    job_release(session->jobs[index]);
    session->jobs[index] = session->jobs[--session->job_count];
}

/* Ends those of the peer, or of all given NULL, for which `picks` holds. */
static void end_sessions(struct service *service, const char *peer,
                         bool (*picks)(const struct session *, const struct session *),
                         const struct session *other)
{
    struct session *ended = NULL;
    pthread_mutex_lock(&service->lock);
    for (struct session **link = &service->sessions; *link != NULL;) {
        struct session *session = *link;
        if ((peer == NULL || text_equal(session->peer, peer)) && (picks == NULL || picks(session, other))) {
            *link = session->next;
            session->next = ended;
            ended = session;
        } else {
            link = &session->next;
        }
    }
    pthread_mutex_unlock(&service->lock);

    while (ended != NULL) {
        struct session *session = ended;
        ended = session->next;
        pthread_mutex_lock(&session->lock);
        session->has_ended = true;
        while (session->job_count > 0)
            drop_job(session, 0);
        pthread_mutex_unlock(&session->lock);
        release(session);
    }
}

void service_dismiss(struct service *service, const char *peer)
{
    end_sessions(service, peer, NULL, NULL);
}

void service_free(struct service *service)
{
    if (service == NULL)
        return;
    end_sessions(service, NULL, NULL, NULL);
    monitor_close(&service->limits.monitor);
    pthread_mutex_destroy(&service->lock);
    free(service);
}

static bool is_same(const struct session *session, const struct session *other)
{
    return session == other;
}

static bool is_former(const struct session *session, const struct session *current)
{
    return session != current && !session->is_of_query && text_equal(session->reader, current->reader);
}

static bool gives_way(const struct session *session, const struct session *other)
{
    return session->is_of_query != other->is_of_query ? session->is_of_query
                                                      : session->heard_ms <= other->heard_ms;
}

static struct session *hold_session(struct service *service, const char *peer,
                                    const struct wire_request *request)
{
    struct session *found = NULL;
    struct session *stalest = NULL;
    size_t count = 0;
    pthread_mutex_lock(&service->lock);
    for (struct session *session = service->sessions; session != NULL; session = session->next) {
        if (!text_equal(session->peer, peer))
            continue;
        count++;
        found = session->id == request->session ? session : found;
        stalest = stalest == NULL || gives_way(session, stalest) ? session : stalest;
    }
    bool is_crowded = found == NULL && count >= SERVICE_MAX_SESSIONS;
    if (found == NULL) {
        found = memory_new(sizeof *found);
        *found = (struct session){.id = request->session,
                                  .peer = memory_string(peer),
                                  .reader = memory_format("%s/%s", peer, request->subscription),
                                  .holds = 1,
                                  .next = service->sessions};
        found->feed = service->source.open(service->source.context, peer, found->reader);
        pthread_mutex_init(&found->lock, NULL);
        service->sessions = found;
    }
    found->holds++;
    found->heard_ms = clock_steady_ms();
    pthread_mutex_unlock(&service->lock);
    if (is_crowded)
        end_sessions(service, peer, is_same, stalest);
    return found;
}

/* Jobs. These need the session's lock. */

static bool is_live(const struct session *session, uint64_t job)
{
    for (size_t i = 0; i < session->live_count; i++)
        if (session->live[i] == job)
            return true;
    return false;
}

/* Requests overtake each other, and only the latest says what holds. */
static void take_news(struct session *session, const struct wire_request *request)
{
    if (request->sequence <= session->sequence)
        return;
    session->sequence = request->sequence;
    session->live_count = request->live_count;
    memcpy(session->live, request->live, request->live_count * sizeof *request->live);
    for (size_t i = session->job_count; i-- > 0;)
        if (!is_live(session, session->jobs[i]->id))
            drop_job(session, i);
    if (request->applied.epoch != 0)
        session->feed->ask->acknowledge(session->feed, &request->applied);
}

static bool lost(struct error *err)
{
    error_set(err, ERROR_RETRY, "the publisher has restarted, or has given up the request");
    error_hint(
        err,
        "If this keeps happening, two subscribers share a token and a subscription name. Give each its own.");
    return false;
}

static struct job *find_job(struct service *service, struct session *session,
                            const struct wire_request *request, struct error *err)
{
    for (size_t i = 0; i < session->job_count; i++)
        if (session->jobs[i]->id == request->job)
            return session->jobs[i];
    if (session->has_ended || request->part != 0 || !is_live(session, request->job)) {
        lost(err);
        return NULL;
    }
    struct job *job = job_new(request->job, request->call, &service->limits);
    if (job == NULL) {
        wire_malformed("a call", err);
        return NULL;
    }
    if (job->call.kind == CALL_QUERY)
        session->is_of_query = true;
    /* A feed has one position of each kind. */
    for (size_t i = session->job_count; call_reads_blocks(&job->call) && i-- > 0;)
        if (session->jobs[i]->call.kind == job->call.kind)
            drop_job(session, i);
    job_start(job, session->feed, session->peer);
    return session->jobs[session->job_count++] = job;
}

/* Answering */

static bool answer(struct service *service, struct session *session, const struct wire_request *request,
                   const struct stop *stop, struct wire_reply *reply, struct buffer *content,
                   struct error *err)
{
    pthread_mutex_lock(&session->lock);
    take_news(session, request);
    struct job *job = request->job != 0 ? find_job(service, session, request, err) : NULL;
    if (job != NULL)
        job_hold(job);
    pthread_mutex_unlock(&session->lock);
    if (session->is_of_query && request->live_count == 0)
        end_sessions(service, session->peer, is_same, session);
    if (job == NULL)
        return request->job == 0;

    if (request->part == 0 && (job->call.kind == CALL_BLOCKS || job->call.kind == CALL_SNAPSHOT))
        end_sessions(service, session->peer, is_former, session);
    bool ok = outbox_take(job->outbox, request, stop, reply, content) || lost(err);
    job_release(job);
    return ok;
}

bool service_answer(struct service *service, const char *peer, struct bytes request, const struct stop *stop,
                    struct buffer *out)
{
    char waiting_for[512] = "";
    struct wire_request decoded;
    struct wire_reply reply = {.kind = REPLY_LAST_PART, .waiting_for = waiting_for};
    struct buffer content = {0};
    struct error err;
    bool is_well_formed = wire_decode_request(request, &decoded);
    bool ok = false;
    if (is_well_formed) {
        struct session *session = hold_session(service, peer, &decoded);
        ok = answer(service, session, &decoded, stop, &reply, &content, &err);
        reply.is_dry =
            session->feed->ask->waiting_for(session->feed, waiting_for, sizeof waiting_for) != FEED_FLOWING;
        release(session);
    } else {
        wire_malformed("a request", &err);
    }
    if (!ok) {
        reply.kind = REPLY_ERROR;
        wire_encode_error(&content, &err);
    }
    reply.is_capturing = service_is_capturing(service);
    reply.content = buffer_bytes(&content);
    wire_encode_reply(out, &reply);
    buffer_free(&content);
    return is_well_formed;
}
