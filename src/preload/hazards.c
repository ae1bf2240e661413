#include "preload/hazards.h"

#include "wire/agent.h"

#include <dirent.h>
#include <link.h>

static const char *const rdma_devices[] = {"/dev/infiniband/uverbs", "/dev/gdrdrv", "/dev/nvidia-fs"};

/* These queue work through the driver's private tables, on engines that a context's synchronise does not wait for. */
static const char *const media_libraries[] = {"/libnvcuvid.so", "/libnvidia-encode.so", "/libnvidia-opticalflow.so",
                                              "/libnvoptix.so"};

static bool mentions_any(const char *text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(text, words[i]))
            return true;
    return false;
}

static int is_media_library(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size;
    (void)data;
    return mentions_any(object->dlpi_name, media_libraries, COUNT(media_libraries));
}

static bool has_rdma_device(void)
{
    DIR *fds = opendir("/proc/self/fd");
    int folder = fds ? dirfd(fds) : -1;
    bool found = false;
    for (const struct dirent *fd; folder >= 0 && !found && (fd = readdir(fds));) {
        char target[64] = {0};
        found = readlinkat(folder, fd->d_name, target, sizeof target - 1) > 0 &&
                mentions_any(target, rdma_devices, COUNT(rdma_devices));
    }
    if (fds)
        closedir(fds);
    return found;
}

unsigned hazards_find(void)
{
    return (has_rdma_device() ? LIMIT_RDMA : 0) | (dl_iterate_phdr(is_media_library, NULL) ? LIMIT_GRAPHICS : 0);
}
