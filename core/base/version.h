/* The release. packaging/rules.mk reads it here. */
#ifndef RUNNEL_VERSION_H
#define RUNNEL_VERSION_H

#define RUNNEL_VERSION "0.1.0"

#endif
