/* Positions in the write-ahead log, as PostgreSQL prints them: 16/B374D848. */
#ifndef RUNNEL_LSN_H
#define RUNNEL_LSN_H

#include "core/base/text.h"

struct short_text lsn_format(uint64_t lsn);
/* Zero if the text does not start with one. */
uint64_t lsn_parse(const char *text);

#endif
