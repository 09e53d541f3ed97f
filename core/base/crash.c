#include "core/base/crash.h"

#include "core/base/log.h"
#include "core/base/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef RUNNEL_CRASH_POINTS
static bool is_due(const char *variable, const char *name, atomic_long *passes)
{
    const char *wanted = getenv(variable);
    size_t length = strlen(name);
    if (wanted == NULL || strcspn(wanted, ":") != length || strncmp(wanted, name, length) != 0)
        return false;
    return ++*passes >= (wanted[length] == ':' ? strtol(wanted + length + 1, NULL, 10) : 1);
}

void crash_point(const char *name)
{
    static atomic_long crash_passes;
    static atomic_long hold_passes;
    const char *hold_file = getenv("RUNNEL_HOLD_FILE");
    if (hold_file != NULL && is_due("RUNNEL_HOLD_AT", name, &hold_passes) && access(hold_file, F_OK) == 0) {
        log_info("holding at %s", name);
        while (access(hold_file, F_OK) == 0)
            stop_sleep(NULL, 10);
    }
    if (is_due("RUNNEL_CRASH_AT", name, &crash_passes)) {
        log_info("crashing at %s", name);
        (void)raise(SIGKILL);
    }
}

uint64_t test_size(const char *variable, uint64_t usual)
{
    const char *text = getenv(variable);
    return text != NULL ? strtoull(text, NULL, 10) : usual;
}
#endif
