#include "feed/http/tls.h"

#include "core/base/clock.h"
#include "core/base/memory.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ALTERNATIVE_NAMES 32
#define NAME_SIZE 256

static gnutls_datum_t datum_of(const char *text)
{
    return (gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)};
}

static gnutls_certificate_credentials_t new_store(void)
{
    gnutls_certificate_credentials_t store;
    if (gnutls_certificate_allocate_credentials(&store) != 0)
        abort();
    return store;
}

bool tls_check_pair(const char *cert, const char *key, struct error *err)
{
    gnutls_certificate_credentials_t store = new_store();
    gnutls_datum_t pair[] = {datum_of(cert), datum_of(key)};
    int code = gnutls_certificate_set_x509_key_mem(store, &pair[0], &pair[1], GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(store);
    if (code < 0) {
        error_set(err, ERROR_USAGE, "the certificate and the key cannot be used: %s", gnutls_strerror(code));
        error_hint(err, "Both must be PEM files, and the key must be the certificate's, with no passphrase.");
    }
    return code >= 0;
}

bool tls_check_authorities(const char *ca, struct error *err)
{
    gnutls_certificate_credentials_t store = new_store();
    gnutls_datum_t text = datum_of(ca);
    int count = gnutls_certificate_set_x509_trust_mem(store, &text, GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(store);
    if (count <= 0) {
        error_set(err, ERROR_USAGE, "the file holds no certificate");
        error_hint(err, "Name a PEM file with the certificate of the authority.");
    }
    return count > 0;
}

static int64_t expiry_of(gnutls_x509_crt_t certificate)
{
    return gnutls_x509_crt_get_expiration_time(certificate) * 1000000LL;
}

int64_t tls_expiry_us(const char *pem, enum tls_bundle bundle)
{
    gnutls_x509_crt_t *list = NULL;
    unsigned count = 0;
    gnutls_datum_t text = datum_of(pem);
    int64_t end_us = 0;
    if (gnutls_x509_crt_list_import2(&list, &count, &text, GNUTLS_X509_FMT_PEM, 0) < 0)
        return 0;
    for (unsigned i = 0; i < count; i++) {
        if (i == 0 || (expiry_of(list[i]) < end_us) == (bundle == TLS_CHAIN))
            end_us = expiry_of(list[i]);
        gnutls_x509_crt_deinit(list[i]);
    }
    gnutls_free(list);
    return end_us;
}

bool tls_check_current(const char *cert, struct error *err)
{
    int64_t end_us = tls_expiry_us(cert, TLS_CHAIN);
    if (end_us <= 0 || end_us > clock_wall_us())
        return true;
    error_set(err, ERROR_USAGE, "the certificate in tls.cert expired on %.10s, so peers will refuse it",
              clock_format(end_us).text);
    error_hint(err, "Renew it, and send the agent SIGHUP.");
    return false;
}

/* One with a NUL in it would pass for a shorter one. */
static void add_name(struct name_list *names, const char *name, size_t size)
{
    if (size < NAME_SIZE && strnlen(name, size + 1) == size)
        *ARRAY_PUSH(names->items, names->count) = memory_string(name);
}

/* Returns when it expires. */
static int64_t read_certificate(const gnutls_datum_t *encoded, struct name_list *names)
{
    int64_t expires_us = 0;
    gnutls_x509_crt_t certificate;
    char name[NAME_SIZE] = "";
    size_t size = sizeof name;
    if (gnutls_x509_crt_init(&certificate) != 0)
        abort();
    if (gnutls_x509_crt_import(certificate, encoded, GNUTLS_X509_FMT_DER) == 0) {
        expires_us = expiry_of(certificate);
        if (gnutls_x509_crt_get_dn_by_oid(certificate, GNUTLS_OID_X520_COMMON_NAME, 0, 0, name, &size) == 0)
            add_name(names, name, size);
        for (unsigned i = 0; i < MAX_ALTERNATIVE_NAMES; i++) {
            size = sizeof name;
            if (gnutls_x509_crt_get_subject_alt_name(certificate, i, name, &size, NULL) == GNUTLS_SAN_DNSNAME)
                add_name(names, name, size);
        }
    }
    gnutls_x509_crt_deinit(certificate);
    return expires_us;
}

bool tls_read_client(void *session, struct name_list *names, int64_t *expires_us, struct error *err)
{
    unsigned count = 0;
    unsigned status = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    if (chain == NULL || count == 0)
        return true;
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID, (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    if (gnutls_certificate_verify_peers(session, &purpose, 1, &status) == 0 && status == 0) {
        *expires_us = read_certificate(chain, names);
        return true;
    }
    error_set(err, ERROR_RETRY, "the client certificate %s",
              (status & GNUTLS_CERT_SIGNER_NOT_FOUND) != 0   ? "is signed by an unknown authority"
              : (status & GNUTLS_CERT_EXPIRED) != 0          ? "has expired"
              : (status & GNUTLS_CERT_NOT_ACTIVATED) != 0    ? "is not valid yet"
              : (status & GNUTLS_CERT_PURPOSE_MISMATCH) != 0 ? "is not one for clients"
                                                             : "is not valid");
    error_hint(err, "Show a current one, signed by the \"tls.client_ca\" of the agent that listens.");
    return false;
}
