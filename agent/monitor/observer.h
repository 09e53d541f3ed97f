/* What the agent shows to the outside: metrics, probes, alerts and word to systemd. All come from the samples
 * that the supervisor brings on its rounds, so no request touches a task or waits for a reload.
 *
 * The supervisor's thread calls these. Any thread may use the routes. */
#ifndef RUNNEL_OBSERVER_H
#define RUNNEL_OBSERVER_H

#include "agent/config/config.h"
#include "feed/http/routes.h"

enum phase {
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_RELOADING,
    PHASE_STOPPING,
};

/* Who may read the metrics where no token is set. */
enum audience {
    AUDIENCE_LOCAL,
    AUDIENCE_ANY,
};

struct observer *observer_new(void);
/* Close the ports that have its routes first. */
void observer_free(struct observer *observer);

/* Copies what it needs. */
void observer_configure(struct observer *observer, const struct monitoring_config *config);
/* The state folder must be locked from the first of these to the second. Samples come between them. */
void observer_start(struct observer *observer, const char *state);
void observer_finish(struct observer *observer);
void observer_set_phase(struct observer *observer, enum phase phase);
/* Why the last reload failed, or NULL after one that did not. */
void observer_note_reload(struct observer *observer, const struct error *failure);
/* Takes over an array with a sample of each task, and that of sample_network(). It is also the sign that the
 * agent lives. */
void observer_take(struct observer *observer, json_t *samples, json_t *network);

/* /metrics, /healthz and /readyz. */
struct routes observer_routes(struct observer *observer, enum audience audience);

#endif
