#include "jupyter/python.h"

#include "base/buffer.h"

const char *python_resolve(const char *program, const char *prefix, char path[static PATH_MAX])
{
    char link[32], parent[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", getppid());
    /* A prefix such as /usr may hold several versions. */
    const char *version = readlink(link, parent, sizeof parent - 1) > 0 ? basename(parent) : "";
    const char *names[] = {span_starts(span_of(version), "python") ? version : "python3", "python3", "python"};
    bool replaced = false;
    for (size_t i = 0; i < COUNT(names); i++)
        replaced |= strcmp(program, names[i]) == 0;
    for (size_t i = 0; replaced && i < COUNT(names); i++)
        if (snprintf(path, PATH_MAX, "%s/bin/%s", prefix, names[i]) < PATH_MAX && access(path, X_OK) == 0)
            return path;
    return program;
}
