/* Named crash points between durable steps. Test builds only: releases contain none of this.
 *
 *   RUNNEL_CRASH_AT=name[:N]   SIGKILL the process the Nth time that it passes the point (default 1)
 *   RUNNEL_HOLD_AT=name[:N]    from the Nth time on, wait there while the file $RUNNEL_HOLD_FILE exists,
 *                              after logging "holding at NAME"
 *
 * Test builds also let the environment shrink a size, so that a small test reaches a large table's paths.
 */
#ifndef RUNNEL_CRASH_H
#define RUNNEL_CRASH_H

#include <stdint.h>

#ifdef RUNNEL_CRASH_POINTS
void crash_point(const char *name);
uint64_t test_size(const char *variable, uint64_t usual);
#else
#define crash_point(name) ((void)0)
#define test_size(variable, usual) ((uint64_t)(usual))
#endif

#endif
