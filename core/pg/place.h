/* The very server that a connection has reached, of all that its URL may name. */
#ifndef RUNNEL_PLACE_H
#define RUNNEL_PLACE_H

#include <stdbool.h>

/* Zeroed is none. */
struct pg_place {
    char host[256];
    char hostaddr[64];
    char port[16];
    bool is_standby;
};

#endif
