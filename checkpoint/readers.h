/* How far each subscriber has read a journal, so that retention keeps what one lacks. Any thread may call. */
#ifndef RUNNEL_READERS_H
#define RUNNEL_READERS_H

#include "checkpoint/journal.h"
#include "core/base/error.h"
#include "core/change/name.h"

struct readers;

struct readers *readers_open(const char *folder, struct error *err);
void readers_close(struct readers *readers);

/* A reader that is new holds every segment. */
void readers_add(struct readers *readers, const char *name);
void readers_remove(struct readers *readers, const char *name);
/* The names that start with `prefix`, as a JSON array. */
json_t *readers_list(struct readers *readers, const char *prefix);
/* The reader has durably applied all up to `marker`, and needs segments from number `segment` on. */
void readers_advance(struct readers *readers, const char *name, const struct marker *marker,
                     uint64_t segment);

struct block_end {
    uint64_t lsn, segment, offset;
};

/* It has been handed that block. */
void readers_note_fetch(struct readers *readers, const char *name, struct block_end end);

/* Peers that may read. Until each has a reader, nothing counts as applied. */
void readers_await_peers(struct readers *readers, const struct name_list *peers);
/* [{"name", "applied_through": the time of the last commit that it has said it has, since readers_open(),
 * "applied_lsn": its end, "backlog_bytes": of the journal, which it has yet to apply}] */
json_t *readers_status(struct readers *readers, struct journal *journal);
/* The greatest backlog among the peer's readers; the whole journal if it has none. */
uint64_t readers_backlog(struct readers *readers, struct journal *journal, const char *peer);
/* One of those that need the lowest segment, or "". */
void readers_laggard(struct readers *readers, char *name, size_t size);

/* The lowest segment that any reader needs; UINT64_MAX if there is no reader. */
uint64_t readers_held_segment(struct readers *readers);
/* The LSN that all have applied in this epoch; zero if any has not said so since readers_open(). */
uint64_t readers_applied_lsn(struct readers *readers, uint64_t epoch);

/* Writes the held segments, if they changed. A stale file only keeps more than is needed. */
MUST_USE bool readers_save(struct readers *readers, struct error *err);

#endif
