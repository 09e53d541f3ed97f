/* The subscriber's end of dial-out: where its requests wait until the publisher calls and takes them away.
 * Any thread may call.
 *
 * One publisher holds the line at a time. Another with the same identity gets it once the holder has hung up
 * or gone silent, or if it has its source and the holder does not. But one that was seen capturing while the
 * holder was too is another machine, and never gets it: its database would replace the holder's. */
#ifndef RUNNEL_LINE_H
#define RUNNEL_LINE_H

#include "feed/carrier.h"
#include "feed/wire.h"

struct line;

struct line *line_new(const char *peer);
/* No call may be under way. */
void line_free(struct line *line);

/* As the operations of a carrier. */
enum exchange_result line_exchange(struct line *line, struct bytes request, int64_t timeout_ms,
                                   const struct stop *stop, struct buffer *reply, struct error *err);
void line_tell(struct line *line, struct bytes request);
void line_waiting_for(struct line *line, char *text, size_t size);

/* Why a call was turned away. The subscriber shows it until a publisher holds the line. */
void line_note_refusal(struct line *line, const char *why);
/* Takes the reply that the poll brings. Fails if another publisher holds the line. */
MUST_USE bool line_deliver(struct line *line, const struct wire_poll *poll, struct error *err);
/* Then waits for a request, and adds an order to `out`. `socket` is only looked at for a hang-up. */
void line_await_order(struct line *line, const struct wire_poll *poll, int socket, const struct stop *stop,
                      struct buffer *out);

#endif
