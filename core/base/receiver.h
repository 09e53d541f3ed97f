/* Takes bytes in order, or fails and ends the transfer. */
#ifndef RUNNEL_RECEIVER_H
#define RUNNEL_RECEIVER_H

#include "core/base/bytes.h"
#include "core/base/error.h"

struct receiver {
    bool (*take)(void *context, struct bytes bytes, struct error *err);
    void *context;
};

#endif
