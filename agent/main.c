#include "agent/commands/commands.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

/* Were standard error closed, the next file opened would take its place and receive the log. */
static void fill_standard_streams(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int main(int argc, char **argv)
{
#ifdef M_ARENA_MAX
    /* By default each thread keeps what it has freed, and the process outgrows its budgets. */
    mallopt(M_ARENA_MAX, 2);
#endif
    fill_standard_streams();
    raise_file_limit();
    /* A closed link and a file that may grow no further are errors to handle, not reasons to die. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return commands_main(argc, argv);
}
