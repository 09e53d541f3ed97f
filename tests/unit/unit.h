/* What every unit test includes. Each tests/unit/test_NAME.c is a Check program of its own:
 *
 *     START_TEST(test_empty_buffer_has_no_text)
 *     {
 *         ...
 *     }
 *     END_TEST
 *
 *     int main(void)
 *     {
 *         return UNIT_RUN("buffer", test_empty_buffer_has_no_text, ...);
 *     }
 *
 * Each test runs in its own process. RUNNEL_SEED=N repeats a run's random numbers. */
#ifndef RUNNEL_TESTS_UNIT_H
#define RUNNEL_TESTS_UNIT_H

#include <check.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Runs the tests, and gives the program's exit status. */
#define UNIT_RUN(name, ...) unit_run(name, (const TTest *const[]){__VA_ARGS__, NULL})
int unit_run(const char *name, const TTest *const *tests);

/* Fails with the error's message unless the call, which fills in `err`, returns true or a pointer. */
#define ASSERT_OK(call, err) ck_assert_msg((call), "%s failed: %s", #call, (err)->message)

/* Every test starts the same sequence, so a seed repeats a test whichever others run. */
uint64_t unit_random(void);
/* From zero to `bound` - 1. */
size_t unit_random_below(size_t bound);
void unit_random_fill(void *bytes, size_t size);

/* A new, empty folder, whose name lasts for 64 calls. It is removed at the end, also after a failure. */
const char *unit_folder(void);

#endif
