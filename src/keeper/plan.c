#include "keeper/plan.h"

#include <fcntl.h>
#include <limits.h>

struct words plan[128];

static struct arena *arena;

const char *plan_value(enum plan_tag tag)
{
    return plan[tag].count ? plan[tag].items[0] : NULL;
}

int64_t plan_number(enum plan_tag tag)
{
    return plan_value(tag) ? strtoll(plan_value(tag), NULL, 10) : 0;
}

int plan_open(const char *ending, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", plan_value(PLAN_JOB), ending);
    return open(path, flags | O_CLOEXEC, 0600);
}

static bool read_until_go(FILE *from)
{
    AUTO(memory_free) char *word = NULL;
    size_t capacity = 0;
    while (from && getdelim(&word, &capacity, '\0', from) > 1) {
        if (*word == PLAN_GO)
            return true;
        words_add(&plan[*word & 0x7f], arena, span_of(word + 1));
    }
    return false;
}

bool plan_read(void)
{
    arena = arena_create();
    if (!read_until_go(stdin))
        return false;
    if (!plan_value(PLAN_JOB))
        return true;
    int fd = plan_open(JOB_PLAN, O_RDONLY);
    AUTO(file_close) FILE *stored = fd < 0 ? NULL : fdopen(fd, "r");
    /* A part of it could be another command. */
    if (!read_until_go(stored) || plan_number(PLAN_VERSION) != JOB_FORMAT)
        plan[PLAN_VERSION].count = 0;
    return true;
}
