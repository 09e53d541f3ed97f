#include "agent/demo/screen.h"

#include "core/base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MARGIN "   "
#define ERASE_LINE "\r\033[K"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

struct screen screen_of_stdout(void)
{
    const char *terminal = getenv("TERM");
    const char *no_colour = getenv("NO_COLOR");
    bool is_terminal = isatty(STDOUT_FILENO) && terminal != NULL && !text_equal(terminal, "dumb");
    return (struct screen){.is_terminal = is_terminal,
                           .has_colours = is_terminal && (no_colour == NULL || no_colour[0] == '\0')};
}

static void show(struct screen *screen, const char *before, enum tone tone, const char *text,
                 const char *after)
{
    static const char *const colours[] = {[TONE_PLAIN] = "0", [TONE_HEADING] = "1",  [TONE_FAINT] = "2",
                                          [TONE_GOOD] = "32", [TONE_PENDING] = "33", [TONE_BAD] = "31"};
    struct buffer line = {0};
    buffer_format(&line, "%s%s", screen->has_draft ? ERASE_LINE : "", before);
    if (screen->has_colours)
        buffer_format(&line, "\033[%sm", colours[tone]);
    buffer_add_printable(&line, text);
    printf("%s%s%s", buffer_text(&line), screen->has_colours ? "\033[0m" : "", after);
    (void)fflush(stdout);
    screen->has_draft = false;
    buffer_free(&line);
}

void screen_step(struct screen *screen, const char *title)
{
    char heading[128];
    text_format(heading, sizeof heading, "%d. %s", ++screen->steps, title);
    show(screen, screen->steps > 1 ? "\n" : "", TONE_HEADING, heading, "\n");
}

void screen_line(struct screen *screen, enum tone tone, const char *format, ...)
{
    struct buffer text = {0};
    va_list values;
    va_start(values, format);
    buffer_vformat(&text, format, values);
    va_end(values);
    show(screen, MARGIN, tone, buffer_text(&text), "\n");
    buffer_free(&text);
}

void screen_draft(struct screen *screen, enum tone tone, const char *text)
{
    if (!screen->is_terminal)
        return;
    /* Of a line that has wrapped, only the last part could be erased. */
    show(screen, WRAP_OFF MARGIN, tone, text, WRAP_ON);
    screen->has_draft = true;
}

void screen_erase_draft(struct screen *screen)
{
    if (screen->has_draft)
        show(screen, "", TONE_PLAIN, "", "");
}

struct short_text screen_count(int64_t count)
{
    char digits[24];
    struct short_text grouped = {0};
    text_format(digits, sizeof digits, "%lld", (long long)count);
    char *out = grouped.text;
    for (const char *at = digits; *at != '\0'; at++) {
        *out++ = *at;
        if (*at != '-' && at[1] != '\0' && strlen(at + 1) % 3 == 0)
            *out++ = ',';
    }
    return grouped;
}
