#include "publisher/new_table_files.h"

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "publisher/rules.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define PREFIX "new-table-"
#define VERSION 1
#define CHECKSUM_BYTES 8

void new_table_free(struct new_table *table)
{
    buffer_free(&table->rows);
    buffer_free(&table->shape);
    buffer_free(&table->notice);
    free(table);
}

static char *path_of(const struct publisher *publisher, const struct new_table *table)
{
    return memory_format("%s/" PREFIX "%u", publisher->folder, table->xid);
}

static void add_patterns(struct buffer *out, const struct patterns *patterns)
{
    buffer_add_varint(out, patterns->count);
    for (size_t i = 0; i < patterns->count; i++)
        buffer_add_string(out, patterns->items[i].text);
}

/* Of all keys that say what is published. */
static uint64_t digest_rules(const struct publication_config *config)
{
    struct buffer all = {0};
    buffer_add_varint(&all, config->operations);
    add_patterns(&all, &config->tables);
    add_patterns(&all, &config->exclude_tables);
    for (size_t i = 0; i < config->rules.count; i++) {
        add_patterns(&all, &config->rules.items[i].name);
        buffer_add_string(&all, rules_digest(&config->rules.items[i]).text);
    }
    uint64_t digest = XXH3_64bits(all.data, all.size);
    buffer_free(&all);
    return digest;
}

static void warn(const char *verb, const char *path)
{
    struct error err;
    file_error(&err, verb, path);
    log_failure(LOG_LEVEL_WARNING, &err);
}

void new_table_write(const struct publisher *publisher, const struct new_table *table)
{
    struct buffer out = {0};
    buffer_add_byte(&out, VERSION);
    buffer_add_integer(&out, digest_rules(publisher->config), 8);
    buffer_add_integer(&out, table->xid, 4);
    buffer_add_integer(&out, table->message_lsn, 8);
    buffer_add_counted(&out, buffer_bytes(&table->notice));
    buffer_add_counted(&out, buffer_bytes(&table->shape));
    buffer_add_counted(&out, buffer_bytes(&table->rows));
    buffer_add_integer(&out, XXH3_64bits(out.data, out.size), CHECKSUM_BYTES);
    char *path = path_of(publisher, table);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !file_write_at(fd, buffer_bytes(&out), 0)) {
        warn("write", path);
        unlink(path);
    }
    if (fd >= 0)
        close(fd);
    free(path);
    buffer_free(&out);
}

void new_table_sync(const struct publisher *publisher, const struct new_table *table)
{
    struct error err;
    char *path = path_of(publisher, table);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        if (fsync(fd) != 0)
            warn("sync", path);
        else if (!file_sync_folder(publisher->folder, &err))
            log_failure(LOG_LEVEL_WARNING, &err);
        close(fd);
    }
    free(path);
}

/* One that a crash brings back is removed again. */
void new_table_remove(const struct publisher *publisher, const struct new_table *table)
{
    char *path = path_of(publisher, table);
    unlink(path);
    free(path);
}

static struct new_table *decode(const struct publisher *publisher, struct bytes file)
{
    struct reader in = reader_of(file);
    bool is_usable = reader_u8(&in) == VERSION && reader_u64(&in) == digest_rules(publisher->config);
    struct new_table *table = memory_new(sizeof *table);
    table->xid = reader_u32(&in);
    table->message_lsn = reader_u64(&in);
    struct buffer *parts[] = {&table->notice, &table->shape, &table->rows};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buffer_add(parts[i], reader_counted(&in));
    if (is_usable && !in.failed && in.left == CHECKSUM_BYTES &&
        reader_u64(&in) == XXH3_64bits(file.data, file.size - CHECKSUM_BYTES))
        return table;
    new_table_free(table);
    return NULL;
}

static struct new_table *load(const struct publisher *publisher, const char *path)
{
    struct new_table *table = NULL;
    struct stat found;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    if (fstat(fd, &found) == 0) {
        size_t size = (size_t)found.st_size;
        char *contents = memory_new(size + 1);
        if (file_read_at(fd, contents, size, 0))
            table = decode(publisher, (struct bytes){contents, size});
        free(contents);
    }
    close(fd);
    return table;
}

struct new_table *new_table_load_all(const struct publisher *publisher)
{
    struct new_table *first = NULL;
    DIR *folder = opendir(publisher->folder);
    if (folder == NULL)
        return NULL;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (!text_starts_with(entry->d_name, PREFIX))
            continue;
        char *path = memory_format("%s/%s", publisher->folder, entry->d_name);
        struct new_table *table = load(publisher, path);
        if (table != NULL) {
            table->next = first;
            first = table;
        } else {
            unlink(path);
        }
        free(path);
    }
    closedir(folder);
    return first;
}
