#include "base/parallel.h"

#include "base/util.h"

#include <pthread.h>
#include <stdatomic.h>

struct loop {
    atomic_size_t next;
    size_t count;
    void (*run)(size_t, void *);
    void *data;
};

static void *work(void *shared)
{
    struct loop *loop = shared;
    for (size_t index; (index = loop->next++) < loop->count;)
        loop->run(index, loop->data);
    return NULL;
}

void parallel_for(size_t count, void (*run)(size_t index, void *data), void *data)
{
    struct loop loop = {.count = count, .run = run, .data = data};
    pthread_t helpers[7];
    size_t started = 0;
    while (started < lesser(excess(count, 1), COUNT(helpers)) &&
           pthread_create(&helpers[started], NULL, work, &loop) == 0)
        started++;
    work(&loop);
    while (started)
        pthread_join(helpers[--started], NULL);
}
