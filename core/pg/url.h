/* Connection strings: anything that libpq accepts. Nothing here repeats a password. */
#ifndef RUNNEL_URL_H
#define RUNNEL_URL_H

#include "core/base/arena.h"
#include "core/base/error.h"

#include <libpq-fe.h>

/* Checks the syntax without connecting. Fails with ERROR_USAGE. */
MUST_USE bool url_check(const char *url, struct error *err);

/* These take a URL that passed url_check(). The caller frees what they return. */

/* "user@host:port/database", for messages. */
char *url_label(const char *url);
/* A connection string with the same options but no password, fit to be stored. */
char *url_without_password(const char *url);
/* The same for a program that is to reach the very server of `conn`, with these further "-c name=value". */
char *url_for_program(const char *url, PGconn *conn, const char *application_name, const char *settings);
bool url_has_password(const char *url);

/* By its target_session_attrs. */
enum standby_wish {
    STANDBY_UNASKED,
    STANDBY_PREFERRED,
    STANDBY_REQUIRED,
};

enum standby_wish url_standby_wish(const char *url);
/* Also by the environment or a service file. */
bool url_has_several_hosts(PGconn *conn);

/* Values for libpq's options of these names. Where one is NULL or empty, the URL's own holds. */
struct url_hosts {
    const char *host;
    const char *hostaddr;
    const char *port;
};

/* The hosts that are listed after the one at which `conn` failed. False if there are none. */
bool url_hosts_after(PGconn *conn, struct arena *arena, struct url_hosts *rest);

#endif
