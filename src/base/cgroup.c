#include "base/cgroup.h"

#include "base/file.h"
#include "base/util.h"

#include <string.h>

bool cgroups_read(pid_t pid, char groups[static CGROUPS_SIZE])
{
    return file_read(groups, CGROUPS_SIZE, "/proc/%d/cgroup", pid);
}

static bool find_group(const char *groups, const char *marker, char group[static PATH_MAX])
{
    const char *line = strstr(groups, marker);
    if (!line)
        return false;
    line += strlen(marker);
    snprintf(group, PATH_MAX, "%.*s", (int)strcspn(line, "\n"), line);
    return true;
}

bool cgroup_of(pid_t pid, const char *marker, char group[static PATH_MAX])
{
    char groups[CGROUPS_SIZE];
    return cgroups_read(pid, groups) && find_group(groups, marker, group);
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
    char groups[CGROUPS_SIZE], group[PATH_MAX], text[256];
    if (!cgroups_read(pid, groups))
        return false;
    for (size_t i = 0; i < COUNT(freezers); i++)
        if (find_group(groups, freezers[i].marker, group) &&
            file_read(text, sizeof text, "%s%s/%s", freezers[i].mount, group, freezers[i].file) &&
            strstr(text, freezers[i].word))
            return true;
    return false;
}
