#include "base/cgroup.h"

#include "base/file.h"
#include "base/util.h"

#include <string.h>

bool cgroup_of(pid_t pid, const char *marker, char group[static PATH_MAX])
{
    char text[2 * PATH_MAX];
    const char *line = file_read(text, sizeof text, "/proc/%d/cgroup", pid) ? strstr(text, marker) : NULL;
    if (!line)
        return false;
    line += strlen(marker);
    snprintf(group, PATH_MAX, "%.*s", (int)strcspn(line, "\n"), line);
    return true;
}

bool cgroup_frozen(pid_t pid)
{
    static const struct {
        const char *marker, *mount, *file, *word;
    } freezers[] = {
        {CGROUP_UNIFIED, "/sys/fs/cgroup", "cgroup.events", "frozen 1"},
        {CGROUP_UNIFIED, "/sys/fs/cgroup/unified", "cgroup.events", "frozen 1"},
        {":freezer:", "/sys/fs/cgroup/freezer", "freezer.state", "FROZEN"},
    };
    char group[PATH_MAX], text[256];
    for (size_t i = 0; i < COUNT(freezers); i++)
        if (cgroup_of(pid, freezers[i].marker, group) &&
            file_read(text, sizeof text, "%s%s/%s", freezers[i].mount, group, freezers[i].file) &&
            strstr(text, freezers[i].word))
            return true;
    return false;
}
