/* For LD_PRELOAD: notes how much of each journal segment would outlast a power cut.
 *
 * After each sync of a segment, a file of the same name in $SYNCED_SIZES_FOLDER holds the size that the
 * segment had when the sync began, as a native 64-bit integer. A sync returns only once that is written, so
 * the process never relies on more than is noted. */
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SUFFIX ".seg"

static void note_size(int fd, int64_t size)
{
    const char *folder = getenv("SYNCED_SIZES_FOLDER");
    char link[32];
    char path[PATH_MAX] = {0};
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (folder == NULL || readlink(link, path, sizeof path - 1) < 0)
        return;
    const char *name = strrchr(path, '/');
    char *suffix = name != NULL ? strstr(name, SUFFIX) : NULL;
    if (suffix == NULL)
        return;
    suffix[strlen(SUFFIX)] = '\0'; /* a new segment is synced under a longer name, and then renamed */

    char note[2 * PATH_MAX];
    (void)snprintf(note, sizeof note, "%s%s", folder, name);
    int out = open(note, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (out < 0 || write(out, &size, sizeof size) != (ssize_t)sizeof size) {
        perror(note);
        abort();
    }
    close(out);
}

static int sync_and_note(long call, int fd)
{
    struct stat before;
    if (fstat(fd, &before) != 0 || syscall(call, fd) != 0)
        return -1;
    if (S_ISREG(before.st_mode))
        note_size(fd, before.st_size);
    return 0;
}

int fsync(int fd)
{
    return sync_and_note(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return sync_and_note(SYS_fdatasync, fildes);
}
