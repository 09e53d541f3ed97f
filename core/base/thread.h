/* Threads that log under the task of the thread that started them. */
#ifndef RUNNEL_THREAD_H
#define RUNNEL_THREAD_H

#include <pthread.h>

/* `name` shows in ps and perf; at most 15 bytes. Aborts on failure, as allocation does. */
pthread_t thread_start(const char *name, void (*run)(void *argument), void *argument);
void thread_join(pthread_t thread);

#endif
