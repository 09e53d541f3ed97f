#include "core/base/random.h"

#include <stdlib.h>
#include <unistd.h>

uint64_t random_id(void)
{
    uint64_t id;
    if (getentropy(&id, sizeof id) != 0)
        abort();
    return (id >> 1) | 1;
}
