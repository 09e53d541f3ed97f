/* Certificates, for the agent that listens. */
#ifndef RUNNEL_TLS_H
#define RUNNEL_TLS_H

#include "core/change/name.h"

/* These take PEM text, and fail with ERROR_USAGE. */
MUST_USE bool tls_check_pair(const char *cert, const char *key, struct error *err);
MUST_USE bool tls_check_authorities(const char *ca, struct error *err);
/* Fails only if it has expired. */
MUST_USE bool tls_check_current(const char *cert, struct error *err);

enum tls_bundle {
    TLS_CHAIN,       /* lasts as long as each of its certificates */
    TLS_AUTHORITIES, /* as long as any */
};

/* Zero if the PEM text has no certificate. */
int64_t tls_expiry_us(const char *pem, enum tls_bundle bundle);

/* Verifies the certificate that the client of a GnuTLS session has shown, which the handshake does not. Adds
 * its common name and its DNS names. Fails if there is one and it is bad. */
MUST_USE bool tls_read_client(void *session, struct name_list *names, int64_t *expires_us, struct error *err);

#endif
