/* What a check found. Zeroed is empty. */
#ifndef RUNNEL_FINDINGS_H
#define RUNNEL_FINDINGS_H

#include "core/base/error.h"

struct finding {
    bool is_warning;    /* replication can start despite it */
    bool is_note;       /* a warning only in that sense: nothing is amiss */
    struct error error; /* ERROR_RETRY where a server could not be reached */
    char *sql;          /* statements that fix it, or NULL */
    const char *side;   /* where they run: "source" or "target" */
};

struct findings {
    struct finding *items;
    size_t count;
};

void findings_free(struct findings *findings);
/* With `sql`, an error that has no hint gets one that quotes it. `side` must be a literal. */
void findings_add_problem(struct findings *findings, const char *side, const struct error *err,
                          const char *sql);
void findings_add_warning(struct findings *findings, const char *side, const struct error *err,
                          const char *sql);
void findings_add_note(struct findings *findings, const char *side, const struct error *note);
/* Those whose message it does not have yet. */
void findings_add_new(struct findings *findings, const struct findings *more);
/* Sets "problems" and "warnings" of the object. Each is as error_to_json(), with "side" and "sql". */
void findings_to_json(const struct findings *findings, json_t *object);
/* False, with the first problem in `err`, if there is one. */
MUST_USE bool findings_pass(const struct findings *findings, struct error *err);

#endif
