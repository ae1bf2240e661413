#include "base/curl.h"

#include <dlfcn.h>
#include <errno.h>

struct curl curl;

int curl_load(struct error *err)
{
    if (curl.global_init)
        return 0;
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    if (!library)
        return error_set(err, ENOENT, "this needs libcurl: install libcurl4, or your system's equivalent (%s)",
                         dlerror());
#define BIND(name) curl.name = (__typeof__(curl.name))dlsym(library, "curl_" #name);
    CURL_FUNCTIONS(BIND)
#undef BIND
    CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
    return code ? error_set(err, EIO, "libcurl does not start: %s", curl.easy_strerror(code)) : 0;
}
