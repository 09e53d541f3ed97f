/* runnel demo: Runnel at work between two throw-away servers. */
#ifndef RUNNEL_DEMO_H
#define RUNNEL_DEMO_H

/* `argv[0]` is "demo". Returns the exit status. It takes over the process's signals and environment, so call
 * it before any thread is started. */
int demo_main(int argc, char **argv);

#endif
