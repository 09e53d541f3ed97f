/* The help and the reference page, both from the tables of commands, flags and options. */
#ifndef RUNNEL_HELP_H
#define RUNNEL_HELP_H

#include "agent/commands/commands.h"

#include <stdio.h>

void help_print_overview(FILE *to);
void help_print_command(const struct command *command);
/* Markdown: docs/reference.md. */
void help_print_reference(void);

/* Calls `row` with each flag that the syntax takes: how it is written, and what it does. */
void help_each_flag(const struct syntax *syntax, void (*row)(const char *spelling, const char *meaning));

#endif
