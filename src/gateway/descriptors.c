#include "gateway/descriptors.h"

#include "base/util.h"

#define SET_ASIDE 64

static size_t open_count, share = SIZE_MAX;

void descriptors_set_limit(size_t of_daemon)
{
    share = of_daemon - lesser(of_daemon / 2, SET_ASIDE);
}

bool descriptor_available(enum descriptor_use use)
{
    return open_count < share / 16 * use;
}

void descriptor_note_open(void)
{
    open_count++;
}

void descriptor_close(int *fd)
{
    fd_close(fd);
    open_count--;
}
