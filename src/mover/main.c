/*
 * gpudoze-mover NAME [SPILL_DIR]
 *
 * The daemon's helper for everything that enters the driver. NAME is "checkpoint", or the UUID of the one GPU that it
 * can see. It keeps nothing that a workload needs, so it can be killed at any moment.
 */
#include "base/clock.h"
#include "base/install.h"
#include "mover/gpu.h"
#include "mover/jobs.h"
#include "mover/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_ended = PTHREAD_COND_INITIALIZER;
static unsigned tasks;

static void tasks_add(int change)
{
    pthread_mutex_lock(&lock);
    tasks += (unsigned)change;
    pthread_cond_signal(&task_ended);
    pthread_mutex_unlock(&lock);
}

static void *task_thread(void *task)
{
    task_run(task);
    free(task);
    tasks_add(-1);
    return NULL;
}

static void announce(const struct place *place)
{
    answer_send(
        (struct answer){
            .kind = ANSWER_IMAGE, .member = place->member, .in_ram = place->in_ram, .on_disk = place->on_disk},
        0, NULL);
}

/* The last daemon's mover may still be writing an image. */
static int await_predecessor(const char *name, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/mover-%s.lock", install_dir(), name);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 || flock(fd, LOCK_EX) < 0 ? error_errno(err, "cannot lock %s", path) : 0;
}

static int start(const char *name, struct error *err)
{
    if (cuda_load(err) < 0)
        return -1;
    if (strcmp(name, CHECKPOINT_MOVER) == 0)
        return 0;
    if (await_predecessor(name, err) < 0)
        return -1;
    while (gpu_open(err) < 0) {
        struct pollfd daemon = {.fd = STDIN_FILENO, .events = POLLRDHUP};
        if (err->code != ENOMEM || poll(&daemon, 1, 50) != 0)
            return -1;
    }
    return 0;
}

static void serve(void)
{
    for (struct task task = {0}; channel_receive(STDIN_FILENO, &task.job, sizeof task.job, &task.channel, 1, 0) == 1;) {
        struct task *copy = must_calloc(1, sizeof *copy);
        *copy = task;
        task_queue(copy);
        tasks_add(+1);
        pthread_t thread;
        if (pthread_create(&thread, NULL, task_thread, copy) == 0)
            pthread_detach(thread);
        else
            task_thread(copy);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2 || !install_dir()) {
        fprintf(stderr, "gpudoze-mover is started by 'gpudoze daemon'\n");
        return 2;
    }
    /* A spill that outgrows a size limit is an error, not the end. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    shelf_init(argv[2], announce);

    struct error err;
    int result = start(argv[1], &err);
    answer_send((struct answer){.kind = ANSWER_STARTED}, result, &err);
    if (result < 0)
        return EXIT_FAILURE;
    serve();

    /* The daemon is gone. A copy can be dropped at any point; a checkpoint or a restore must run to its end. */
    pthread_mutex_lock(&lock);
    while (tasks && !gpu.context)
        pthread_cond_wait(&task_ended, &lock);
    if (tasks)
        _exit(EXIT_SUCCESS);
    pthread_mutex_unlock(&lock);
    return EXIT_SUCCESS;
}
