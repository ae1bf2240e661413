#include "daemon/job/wait.h"

#include "daemon/job/describe.h"
#include "daemon/job/inputs.h"
#include "daemon/job/jobs.h"

#include <errno.h>

struct awaited {
    char name[SPEC_NAME_SIZE];
    uid_t user;
    uint64_t verdicts; /* that it had */
    json_t *answer;
};

struct job_wait {
    enum wait_for what;
    bool alone;
    bool asked; /* the watchers of inputs have been */
    int64_t deadline;
    size_t count;
    struct awaited items[];
};

static struct job_wait *wait_create(struct user_job *const *list, size_t count, enum wait_for what)
{
    struct job_wait *wait = must_calloc(1, sizeof *wait + count * sizeof *wait->items);
    *wait = (struct job_wait){.what = what, .deadline = NEVER, .count = count};
    for (size_t i = 0; i < count; i++) {
        wait->items[i] = (struct awaited){.user = list[i]->stage.user, .verdicts = list[i]->stage.progress.verdicts};
        memcpy(wait->items[i].name, list[i]->name, SPEC_NAME_SIZE);
    }
    jobs_changed();
    return wait;
}

void job_wait_free(struct job_wait *wait)
{
    for (size_t i = 0; wait && i < wait->count; i++)
        json_decref(wait->items[i].answer);
    free(wait);
}

void wait_begin(struct client *client, const struct user_job *job, enum wait_for what)
{
    client->jobs = wait_create((struct user_job *const *)&job, 1, what);
    client->jobs->alone = true;
}

/* As in a shell, waiting for all includes those that have ended unnoticed, but no failure is reported for ever. */
static struct buffer all_of(uid_t user)
{
    AUTO(buffer_free) struct buffer all = jobs_in_order(user, false);
    struct buffer chosen = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&all, struct user_job *); i++) {
        struct user_job *job = BUFFER_ITEMS(&all, struct user_job *)[i];
        if (!job->stage.progress.ended || !job->reported)
            *BUFFER_PUSH(&chosen, struct user_job *) = job;
    }
    return chosen;
}

int serve_wait(struct client *client, const json_t *request, struct error *err)
{
    const json_t *names = json_object_get(request, "names"), *until = json_object_get(request, "until");
    if (json_array_size(names) > JOBS_MOST_LIVE + JOBS_HISTORY)
        return error_set(err, E2BIG, "that is more names than a user can have jobs; leave them out to wait for all");
    AUTO(buffer_free) struct buffer list = json_array_size(names) ? (struct buffer){0} : all_of(client->peer.uid);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!(*BUFFER_PUSH(&list, struct user_job *) = job_find(name ? name : "", client->peer.uid, err)))
            return -1;
    }
    client->jobs = wait_create(BUFFER_ITEMS(&list, struct user_job *), BUFFER_COUNT(&list, struct user_job *),
                               json_is_true(json_object_get(request, "peek")) ? WAIT_FOR_NOTHING : WAIT_FOR_VERDICT);
    if (json_is_integer(until))
        client->jobs->deadline = clock_now() + earlier(later(json_integer_value(until), 0), NEVER / 2) - clock_wall();
    return 0;
}

/* Someone who has just changed a file, and now waits, means the run that it sets off. */
static void ask_watchers(const struct job_wait *wait)
{
    JOBS_EACH (job)
        for (size_t i = 0; job->watcher && i < wait->count; i++)
            if (wait->items[i].user == job->stage.user) {
                inputs_ask(job);
                break;
            }
}

/* Marks the pipelines in which a round may be about to begin. */
static void find_doubts(void)
{
    JOBS_EACH (job)
        job->in_doubt = false;
    JOBS_EACH (job)
        if (job->questions || (job->stage.inputs_changed && job->stage.wait == STAGE_WAITS_ROUND))
            job_of(job->stage.pipeline)->in_doubt = true;
}

static bool is_over(const struct job_wait *wait, const struct awaited *item, const struct user_job *job)
{
    const struct stage *stage = &job->stage;
    if (wait->what == WAIT_FOR_NOTHING || stage->progress.ended)
        return true;
    return wait->what == WAIT_FOR_VERDICT &&
           (stage->progress.verdicts > item->verdicts || (stage_at_rest(stage) && !job_of(stage->pipeline)->in_doubt));
}

static void reply(struct client *client, bool timed_out)
{
    const struct job_wait *wait = client->jobs;
    json_auto_t *answers = json_array();
    for (const struct awaited *item = wait->items; item < wait->items + wait->count; item++) {
        struct user_job *job = job_by_name(item->name, item->user);
        json_t *answer = item->answer ? json_incref(item->answer) : job_describe(job);
        if (!wait->alone)
            json_object_set_new(answer, "awaited", json_boolean(!item->answer));
        json_array_append_new(answers, answer);
        if (job && job->stage.progress.ended && wait->what != WAIT_FOR_NOTHING && !timed_out && !job->reported &&
            item->user == client->peer.uid) {
            job->reported = job->stage.changed = true;
            jobs_changed();
        }
    }
    client_reply(client, wait->alone ? json_incref(json_array_get(answers, 0))
                                     : json_pack("{sb sO}", "timed_out", timed_out, "jobs", answers));
}

void waits_review(void)
{
    bool for_verdicts = false;
    CLIENTS_EACH (client) {
        if (!client->jobs || client->jobs->what != WAIT_FOR_VERDICT)
            continue;
        if (!client->jobs->asked)
            ask_watchers(client->jobs);
        for_verdicts = client->jobs->asked = true;
    }
    if (for_verdicts)
        find_doubts();
    CLIENTS_EACH (client) {
        struct job_wait *wait = client->jobs;
        size_t left = 0;
        bool late = wait && clock_now() >= wait->deadline;
        for (size_t i = 0; wait && i < wait->count; i++) {
            struct awaited *item = &wait->items[i];
            /* A job is forgotten only after a review that has found it ended. */
            const struct user_job *job = item->answer ? NULL : job_by_name(item->name, item->user);
            if (job && (is_over(wait, item, job) || (late && stage_at_rest(&job->stage))))
                item->answer = job_describe(job);
            left += !item->answer;
        }
        if (wait && (!left || late))
            reply(client, left);
    }
}

int64_t waits_deadline(void)
{
    int64_t first = NEVER;
    CLIENTS_EACH (client)
        first = earlier(first, client->jobs ? client->jobs->deadline : NEVER);
    return first;
}
