#include "unit.h"

#include <ftw.h>
#include <limits.h>

/* Not /tmp, which is often in RAM and then takes no spill file. */
static char folder[] = "/var/tmp/gpudoze-unit-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void scratch_remove(void)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_dir(void)
{
    static bool made;
    if (!made) {
        assert_non_null(mkdtemp(folder));
        atexit(scratch_remove);
        made = true;
    }
    return folder;
}

const char *scratch_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_dir(), name);
    return path;
}
