#include "keeper/inputs.h"

#include "base/clock.h"
#include "keeper/job.h"

#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <xxhash.h>

#define LOOK_INTERVAL SECOND
#define REST_PER_WORK 50  /* so a large tree costs 2% of a core */
#define MOST_UNSETTLED 30 /* looks, after which an input that keeps changing counts as it is */

static uint64_t sum;

static int add_file(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)walk;
    struct stat target;
    if (kind == FTW_SL && stat(path, &target) == 0)
        file = &target;
    /* A folder's own time changes with every temporary file. A sum does not depend on the order of the listing. */
    if (kind != FTW_NS && !S_ISDIR(file->st_mode)) {
        const int64_t facts[] = {file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec};
        sum += XXH64(path, strlen(path), XXH64(facts, sizeof facts, 0));
    }
    return 0;
}

int64_t inputs_stamp(void)
{
    char path[PATH_MAX];
    sum = 0;
    for (size_t i = 0; i < plan[PLAN_INPUT].count; i++)
        if (realpath(plan[PLAN_INPUT].items[i], path))
            nftw(path, add_file, 16, FTW_PHYS);
    return (int64_t)(sum >> 1 | 1);
}

static bool say(char answer)
{
    return write(STDIN_FILENO, &answer, 1) == 1;
}

int inputs_watch(void)
{
    /* Questions follow the plan. */
    setvbuf(stdin, NULL, _IONBF, 0);
    if (!plan_read())
        return EXIT_FAILURE;
    job_become_user();
    int64_t known = plan_number(PLAN_STAMP) ? plan_number(PLAN_STAMP) : inputs_stamp(), last = known;
    for (unsigned asked = 0, unsettled = 0;;) {
        int64_t began = clock_now(), stamp = inputs_stamp();
        unsettled = stamp == known ? 0 : unsettled + 1;
        /* Not while a file is still being written, unless someone wants to know now. */
        if (unsettled && (asked || stamp == last || unsettled > MOST_UNSETTLED))
            return !say(INPUTS_CHANGED);
        if (asked && !say(INPUTS_SAME))
            return EXIT_SUCCESS;
        last = stamp;
        struct timespec pause = clock_timespec(later(LOOK_INTERVAL, REST_PER_WORK * (clock_now() - began)));
        asked = ppoll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, &pause, NULL) > 0;
        if (asked && getchar() == EOF)
            return EXIT_SUCCESS;
    }
}
