#include "daemon/job/inputs.h"

#include "daemon/job/store.h"
#include "daemon/keeper.h"

#include <errno.h>
#include <inttypes.h>

#define RESTART_PAUSE (10 * SECOND)

static void dismiss(struct user_job *job)
{
    watch_end(&job->watcher);
    job->questions = 0;
}

static void on_answer(void *owner)
{
    struct user_job *job = owner;
    char answer = 0;
    if (recv(watch_fd(job->watcher), &answer, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN)
        return;
    if (answer == INPUTS_SAME) {
        job->questions -= job->questions > 0;
    } else {
        job->stage.inputs_changed = answer == INPUTS_CHANGED;
        job->watch_after = answer ? 0 : clock_now() + RESTART_PAUSE;
        dismiss(job);
    }
    jobs_changed();
}

static int start(struct user_job *job, struct error *err)
{
    AUTO(buffer_free) struct buffer plan = {0};
    plan_add(&plan, PLAN_JOB, "%s", store_path(job, "", (char[PATH_MAX]){0}));
    plan_add(&plan, PLAN_STAMP, "%" PRId64, job->stamp);
    AUTO(fd_close) int channel = keeper_start(job->name, KEEPER_WATCHES, STDERR_FILENO, &(struct process){0}, err);
    if (channel < 0 || keeper_go(channel, &plan, err) < 0)
        return -1;
    job->watcher = watch_start(fd_steal(&channel), on_answer, job);
    return 0;
}

void inputs_tend(struct user_job *job)
{
    const struct stage *stage = &job->stage;
    struct error err;
    if (!stage->has_inputs || stage->inputs_changed || stage->progress.ended || !stage_at_rest(stage)) {
        dismiss(job);
    } else if (!job->watcher && clock_now() >= job->watch_after && start(job, &err) < 0) {
        log_line("%s: its inputs are not being watched: %s", job->name, err.text);
        job->watch_after = clock_now() + RESTART_PAUSE;
    }
}

void inputs_ask(struct user_job *job)
{
    if (job->watcher)
        job->questions += send(watch_fd(job->watcher), "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}
