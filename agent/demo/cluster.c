#include "agent/demo/cluster.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A socket's whole path may take 107 bytes. */
#define LONGEST_TMPDIR 56
#define START_PATIENCE_MS 60000
#define STALL_TIMEOUT_MS 30000
#define POLL_MS 20

/* The path goes unquoted into a URL and a setting, and the servers' user must get through every level. */
static bool suits_servers(const char *path, const struct postgres *postgres)
{
    char partial[LONGEST_TMPDIR + 1];
    if (path == NULL || path[0] != '/' || strlen(path) > LONGEST_TMPDIR)
        return false;
    for (size_t i = 0; path[i] != '\0'; i++) {
        if (!isalnum((unsigned char)path[i]) && strchr("/._-", path[i]) == NULL)
            return false;
        struct stat found;
        bool ends_level = path[i + 1] == '/' || path[i + 1] == '\0';
        text_copy(partial, i + 2, path);
        if (ends_level && postgres->is_other_user &&
            (stat(partial, &found) != 0 || (found.st_mode & S_IXOTH) == 0))
            return false;
    }
    return true;
}

char *cluster_make_parent(const struct postgres *postgres, struct error *err)
{
    const char *wanted = getenv("TMPDIR");
    const char *base = suits_servers(wanted, postgres) ? wanted : "/tmp";
    char *path = memory_format("%s/runnel-demo-XXXXXX", base);
    bool made = mkdtemp(path) != NULL;
    if (made && (!postgres->is_other_user || chmod(path, 0711) == 0))
        return path;
    error_set_errno(err, ERROR_BLOCKING, "cannot create a folder in \"%s\"", base);
    error_hint(err, "Set TMPDIR to a short path that this user can write to.");
    if (made)
        rmdir(path);
    free(path);
    return NULL;
}

bool cluster_create(struct cluster *cluster, const struct postgres *postgres, const char *parent,
                    const char *side, struct error *err)
{
    cluster->folder = memory_format("%s/%s", parent, side);
    cluster->url = memory_format("postgresql://postgres@/postgres?host=%s&port=5432", cluster->folder);
    if (mkdir(cluster->folder, 0700) != 0 ||
        (postgres->is_other_user &&
         chown(cluster->folder, postgres->account.uid, postgres->account.gid) != 0)) {
        error_set_errno(err, ERROR_BLOCKING, "cannot create the folder \"%s\"", cluster->folder);
        return false;
    }
    cluster->process = postgres_start(postgres, "initdb",
                                      WORDS("initdb", "-D", cluster->folder, "--username=postgres",
                                            "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"),
                                      err);
    return cluster->process != NULL;
}

static bool connect_when_ready(struct cluster *cluster, const char *side, const struct stop *stop,
                               struct error *err)
{
    struct pg_address address = {cluster->url, side, STALL_TIMEOUT_MS, .gives_way = false};
    int64_t deadline_ms = clock_steady_ms() + START_PATIENCE_MS;
    do {
        stop_sleep(stop, POLL_MS);
        if (!child_check_running(cluster->process, err))
            return false;
        cluster->pg = pg_open(&address, PG_SQL, stop, err);
    } while (cluster->pg == NULL && err->kind == ERROR_RETRY && clock_steady_ms() < deadline_ms);
    return cluster->pg != NULL;
}

bool cluster_start(struct cluster *cluster, const struct postgres *postgres, const char *side,
                   const struct stop *stop, struct error *err)
{
    if (!child_finish(cluster->process, stop, err))
        return false;
    child_close(cluster->process);
    cluster->process =
        postgres_start(postgres, "the PostgreSQL server",
                       WORDS("postgres", "-D", cluster->folder, "-k", cluster->folder, "--port=5432",
                             "--listen_addresses=", "--wal_level=logical", "--logging_collector=off"),
                       err);
    return cluster->process != NULL && connect_when_ready(cluster, side, stop, err);
}

void cluster_close(struct cluster *cluster)
{
    pg_close(cluster->pg);
    child_close(cluster->process);
    free(cluster->url);
    free(cluster->folder);
    *cluster = (struct cluster){0};
}
