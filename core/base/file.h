/* Files and folders that survive a crash. Everything created here is private to its owner. */
#ifndef RUNNEL_FILE_H
#define RUNNEL_FILE_H

#include "core/base/bytes.h"
#include "core/base/error.h"

/* Creates the folder and any missing parents. */
MUST_USE bool file_make_folder(const char *path, struct error *err);
MUST_USE bool file_sync_folder(const char *path, struct error *err);
/* Removes a file, or a folder with all in it. One that is not there is no error. */
MUST_USE bool file_remove(const char *path, struct error *err);
bool file_exists(const char *path);

/* After a crash the file has either its old contents or the new ones. One writer per path. */
MUST_USE bool file_replace(const char *path, struct bytes contents, struct error *err);

/* Both return false with errno set; a file that ends too soon sets it to zero. */
MUST_USE bool file_write_at(int fd, struct bytes contents, uint64_t offset);
MUST_USE bool file_read_at(int fd, void *into, size_t size, uint64_t offset);

/* Describes errno: a full or failing disk may pass, a missing permission needs a person. */
void file_error(struct error *err, const char *verb, const char *path);

#endif
