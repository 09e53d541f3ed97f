#include "core/base/file.h"

#include "core/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void file_error(struct error *err, const char *verb, const char *path)
{
    bool denied = errno == EACCES || errno == EPERM || errno == EROFS || errno == ENOTDIR;
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    error_set_errno(err, denied ? ERROR_BLOCKING : ERROR_RETRY, "cannot %s \"%s\"", verb, path);
    err->is_disk_failure = true;
    if (denied)
        error_hint(err, "Give this user a folder that it can write to, and name it with --state.");
    if (full)
        error_hint(err, "Free some space on that disk. Runnel goes on by itself.");
}

bool file_sync_folder(const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = fd >= 0 && fsync(fd) == 0;
    if (!ok)
        file_error(err, "sync", path);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool sync_parent(const char *path, struct error *err)
{
    char *copy = memory_string(path);
    bool ok = file_sync_folder(dirname(copy), err);
    free(copy);
    return ok;
}

static bool make_one_folder(const char *path, struct error *err)
{
    if (mkdir(path, 0700) == 0)
        return sync_parent(path, err);
    struct stat found;
    if (errno == EEXIST && stat(path, &found) == 0) {
        if (S_ISDIR(found.st_mode))
            return true;
        errno = ENOTDIR;
    }
    file_error(err, "create the folder", path);
    return false;
}

bool file_make_folder(const char *path, struct error *err)
{
    char *partial = memory_string(path);
    bool ok = true;
    for (char *at = partial; ok && *at != '\0'; at++) {
        if (*at != '/' || at == partial)
            continue;
        *at = '\0';
        ok = make_one_folder(partial, err);
        *at = '/';
    }
    free(partial);
    return ok && make_one_folder(path, err);
}

static int remove_entry(const char *path, const struct stat *found, int type, struct FTW *walk)
{
    (void)found;
    (void)type;
    (void)walk;
    return remove(path);
}

bool file_remove(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0)
        return sync_parent(path, err);
    if (errno == ENOENT)
        return true;
    file_error(err, "remove", path);
    return false;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_write_at(int fd, struct bytes contents, uint64_t offset)
{
    for (size_t done = 0; done < contents.size;) {
        ssize_t written = pwrite(fd, contents.data + done, contents.size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)GREATER(written, 0);
    }
    return true;
}

bool file_read_at(int fd, void *into, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        errno = 0;
        ssize_t got = pread(fd, (char *)into + done, size - done, (off_t)(offset + done));
        if (got <= 0 && errno != EINTR)
            return false;
        done += (size_t)GREATER(got, 0);
    }
    return true;
}

bool file_replace(const char *path, struct bytes contents, struct error *err)
{
    char *draft = memory_format("%s.new", path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = fd >= 0 && file_write_at(fd, contents, 0) && fsync(fd) == 0 && rename(draft, path) == 0;
    if (!ok) {
        file_error(err, "write", path);
        unlink(draft);
    }
    if (fd >= 0)
        close(fd);
    free(draft);
    return ok && sync_parent(path, err);
}
