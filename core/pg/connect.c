/* libpq's asynchronous connect ignores connect_timeout, and so never gets past a host that drops packets.
 * The blocking one does, so it runs on a thread that a stopped caller leaves behind. */
#include "core/pg/connect.h"

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/base/thread.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>

#define MAX_OPTIONS 24

struct attempt {
    struct arena texts;
    const char *keywords[MAX_OPTIONS + 1];
    const char *values[MAX_OPTIONS + 1];
    PGconn *conn;
    struct bell finished;
    atomic_bool one_has_left; /* of the caller and the thread, the second to leave frees this */
};

static void attempt_free(struct attempt *attempt)
{
    PQfinish(attempt->conn);
    bell_close(&attempt->finished);
    arena_free(&attempt->texts);
    free(attempt);
}

static void run_attempt(void *argument)
{
    struct attempt *attempt = argument;
    attempt->conn = PQconnectdbParams(attempt->keywords, attempt->values, 1);
    if (attempt->conn == NULL)
        abort();
    bell_ring(&attempt->finished);
    if (atomic_exchange(&attempt->one_has_left, true))
        attempt_free(attempt);
}

PGconn *connect_unless_stopped(const char *const *keywords, const char *const *values,
                               const struct stop *stop)
{
    struct attempt *attempt = memory_new(sizeof *attempt);
    for (size_t i = 0; keywords[i] != NULL; i++) {
        assert(i < MAX_OPTIONS);
        attempt->keywords[i] = arena_string(&attempt->texts, keywords[i]);
        attempt->values[i] = values[i] != NULL ? arena_string(&attempt->texts, values[i]) : NULL;
    }
    bell_open(&attempt->finished);
    pthread_t thread = thread_start("connect", run_attempt, attempt);

    enum wait_result result;
    do
        result = bell_wait(&attempt->finished, stop, 60000);
    while (result == WAIT_TIMEOUT);
    /* A healthy server answers within this grace, and then nothing is left behind. */
    if (result == WAIT_STOPPED && bell_wait(&attempt->finished, NULL, 200) != WAIT_READY) {
        pthread_detach(thread);
        if (atomic_exchange(&attempt->one_has_left, true))
            attempt_free(attempt);
        return NULL;
    }
    thread_join(thread);
    PGconn *conn = attempt->conn;
    attempt->conn = NULL;
    attempt_free(attempt);
    return conn;
}
