/* The demo's output: with colours and a live line on a terminal, as plain lines elsewhere. */
#ifndef RUNNEL_DEMO_SCREEN_H
#define RUNNEL_DEMO_SCREEN_H

#include "core/base/text.h"

enum tone {
    TONE_PLAIN,
    TONE_HEADING,
    TONE_FAINT,
    TONE_GOOD,
    TONE_PENDING,
    TONE_BAD,
};

struct screen {
    bool is_terminal;
    bool has_colours;
    bool has_draft;
    int steps;
};

struct screen screen_of_stdout(void);

/* A numbered heading. */
void screen_step(struct screen *screen, const char *title);
/* A line under the heading. */
PRINTF_LIKE(3, 4) void screen_line(struct screen *screen, enum tone tone, const char *format, ...);
/* The same, but only on a terminal, and only until the next output. */
void screen_draft(struct screen *screen, enum tone tone, const char *text);
void screen_erase_draft(struct screen *screen);

/* "1,234,567" */
struct short_text screen_count(int64_t count);

#endif
