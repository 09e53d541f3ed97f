#include "tests/unit/unit.h"

#include "core/base/random.h"
#include "core/base/text.h"

#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define TIMEOUT_SECONDS 120
#define MAX_FOLDERS 64

static uint64_t random_state;
static char scratch[PATH_MAX];

/* SplitMix64. */
uint64_t unit_random(void)
{
    random_state += 0x9e3779b97f4a7c15;
    uint64_t mixed = random_state;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

size_t unit_random_below(size_t bound)
{
    return (size_t)(unit_random() % bound);
}

void unit_random_fill(void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)unit_random();
}

const char *unit_folder(void)
{
    static char folders[MAX_FOLDERS][PATH_MAX];
    static size_t count;
    char *folder = folders[count++ % MAX_FOLDERS];
    text_format(folder, PATH_MAX, "%s/XXXXXX", scratch);
    ck_assert_ptr_nonnull(mkdtemp(folder));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static int count_failures(const char *name, const TTest *const *tests)
{
    TCase *cases = tcase_create(name);
    tcase_set_timeout(cases, TIMEOUT_SECONDS);
    for (; *tests != NULL; tests++)
        tcase_add_test(cases, *tests);
    Suite *suite = suite_create(name);
    suite_add_tcase(suite, cases);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failures = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failures;
}

int unit_run(const char *name, const TTest *const *tests)
{
    const char *temporary = getenv("TMPDIR");
    text_format(scratch, sizeof scratch, "%s/runnel-unit-XXXXXX", temporary != NULL ? temporary : "/tmp");
    if (mkdtemp(scratch) == NULL) {
        perror(scratch);
        return EXIT_FAILURE;
    }

    const char *given = getenv("RUNNEL_SEED");
    uint64_t seed = given != NULL ? strtoull(given, NULL, 10) : random_id() % INT32_MAX;
    random_state = seed;
    int failures = count_failures(name, tests);
    if (failures > 0)
        printf("repeat with RUNNEL_SEED=%" PRIu64 "\n", seed);

    (void)nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
