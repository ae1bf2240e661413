/* Asks a backend whether it is ready. The owner is told when there is a result. */
#pragma once

#include "gateway/route.h"

/* Other results are HTTP statuses. */
enum { PROBE_NO_ANSWER = 0, PROBE_CONNECTED = 1 };

struct probe {
    struct request *request; /* NULL unless one is under way */
    int result;
    int64_t began;
};

/* An empty `path` only connects. */
void probe_begin(struct probe *probe, struct backend *backend, const char *path);
void probe_cancel(struct probe *probe);
