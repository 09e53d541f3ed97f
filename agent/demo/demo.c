#include "agent/demo/demo.h"

#include "agent/commands/commands.h"
#include "agent/config/value.h"
#include "agent/demo/tour.h"
#include "core/base/memory.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_DURATION "12s"
#define SHORTEST_MS 1000
/* The comparison holds every row in memory. */
#define LONGEST_MS 600000

static const char help[] =
    "Usage: runnel demo [--duration DURATION] [--postgres DIR]\n\n"
    "Watch Runnel at work on two throw-away servers.\n"
    "Writes live sensor data to one, shows it arriving on the other, kills and restarts the agent, compares\n"
    "both sides and cleans up. It touches no other server. Exits with 3 if the sides differ.\n\n"
    "Flags:\n"
    "  --duration DURATION           How long to write, from 1s to 10m. Default: " DEFAULT_DURATION ".\n"
    "  --postgres DIR                The folder with the programs postgres and initdb. Default: on the\n"
    "                                PATH, where pg_config points, or the newest in /usr/lib/postgresql.\n"
    "  -h, --help                    Print the command's help.\n";

struct flags {
    const char *duration;
    const char *postgres;
    bool help;
};

/* A signal handler can reach nothing but a global, so this one lasts as long as the process. */
static struct stop *interrupt;

static const char **value_slot(struct flags *flags, const char *name)
{
    if (text_equal(name, "--duration"))
        return &flags->duration;
    return text_equal(name, "--postgres") ? &flags->postgres : NULL;
}

static bool read_flags(struct flags *flags, int count, char **words, struct error *err)
{
    for (int i = 0; i < count; i++) {
        if (text_equal(words[i], "--help") || text_equal(words[i], "-h")) {
            flags->help = true;
            continue;
        }
        char *attached = words[i];
        const char *name = strsep(&attached, "=");
        const char **value = value_slot(flags, name);
        if (value == NULL) {
            error_set(err, ERROR_USAGE, "%s is not expected here", value_quote(name).text);
            error_hint(err, "The flags of this command are --duration and --postgres.");
            return false;
        }
        *value = attached != NULL ? attached : i + 1 < count ? words[++i] : "";
        if (**value == '\0') {
            error_set(err, ERROR_USAGE, "%s needs a value", name);
            return false;
        }
    }
    return true;
}

static bool read_duration(const char *text, int64_t *duration_ms, struct error *err)
{
    if (value_duration(text, duration_ms, err)) {
        if (*duration_ms >= SHORTEST_MS && *duration_ms <= LONGEST_MS)
            return true;
        error_set(err, ERROR_USAGE, "%s is not between %s and %s", value_quote(text).text,
                  value_format_duration(SHORTEST_MS).text, value_format_duration(LONGEST_MS).text);
    }
    error_context(err, "--duration");
    return false;
}

/* PGHOSTADDR, PGSERVICE and the like could lead a connection to somebody's real database. */
static void forget_postgres_variables(void)
{
    for (size_t i = 0; environ[i] != NULL;) {
        const char *entry = environ[i];
        if (text_starts_with(entry, "PG")) {
            char *name = memory_format("%.*s", (int)strcspn(entry, "="), entry);
            unsetenv(name);
            free(name);
        }
        /* Removing an entry moves the next one into its place. */
        i += environ[i] == entry;
    }
}

static void hear_signal(int number)
{
    (void)number;
    int saved = errno;
    stop_request(interrupt);
    errno = saved;
}

static void catch_signals(void)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    struct sigaction action = {.sa_handler = hear_signal, .sa_flags = SA_RESTART};
    interrupt = stop_new(NULL);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        sigaction(endings[i], &action, NULL);
    /* Were it ignored, the children's exit statuses would be lost. */
    (void)signal(SIGCHLD, SIG_DFL);
}

static enum exit_status run(const struct flags *flags)
{
    struct error err;
    struct postgres postgres;
    int64_t duration_ms;
    bool equal;
    if (!read_duration(flags->duration, &duration_ms, &err))
        return command_fail(&err);
    forget_postgres_variables();
    catch_signals();
    if (postgres_find(&postgres, flags->postgres, interrupt, &err) &&
        tour_run(&postgres, duration_ms, interrupt, &equal, &err))
        return equal ? EXIT_DONE : EXIT_ANSWER_NO;
    if (err.kind == ERROR_STOPPED)
        error_set(&err, ERROR_STOPPED, "the demo was interrupted");
    return command_fail(&err);
}

int demo_main(int argc, char **argv)
{
    struct flags flags = {.duration = DEFAULT_DURATION};
    struct error err;
    if (!read_flags(&flags, argc - 1, argv + 1, &err))
        return (int)command_fail(&err);
    if (!flags.help)
        return (int)run(&flags);
    (void)fputs(help, stdout);
    return EXIT_DONE;
}
