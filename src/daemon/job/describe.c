#include "daemon/job/describe.h"

#include "base/units.h"
#include "daemon/job/jobs.h"
#include "daemon/status.h"

const char *verdict_name(enum verdict verdict)
{
    static const char *const names[VERDICT_COUNT] = {NULL, "succeeded", "failed", "skipped", "cancelled"};
    return names[verdict];
}

const char *job_state_name(const struct stage_progress *progress)
{
    return progress->ended     ? verdict_name(progress->verdict)
           : progress->running ? "running"
           : progress->due     ? "queued"
                               : "scheduled";
}

static const char *time_until(int64_t time, char text[static 32])
{
    return duration_format(text, (int64_t)round_up((uint64_t)later(time - clock_wall(), 1), SECOND));
}

static void say_what_makes_stale(const struct stage *stage, struct buffer *out)
{
    if (stage->every)
        buffer_printf(out, "its next time, in %s", time_until(stage->progress.stale_at, (char[32]){0}));
    if (stage->has_inputs)
        buffer_printf(out, "%sa change in its inputs", out->size ? ", or " : "");
    for (size_t i = 0; i < stage->after_count; i++) {
        if (!stage->after[i]->progress.ended) {
            buffer_printf(out, "%s%s to run again", out->size ? ", or " : "", job_of(stage->after[i])->name);
            break;
        }
    }
}

static json_t *waiting_json(const struct user_job *job, const struct workload *workload)
{
    const struct stage *stage = &job->stage;
    const struct stage_progress *progress = &stage->progress;
    const struct user_job *blocker = job_of(stage->blocker);
    AUTO(buffer_free) struct buffer out = {0};
    const char *room = workload ? status_wait_text(workload, workload->uid, (char[REASON_SIZE]){0}) : NULL;
    switch (stage->wait) {
    case STAGE_WAITS_NOT:
        return room ? json_string(room) : json_null();
    case STAGE_WAITS_EARLIER:
        buffer_printf(&out, "%s, which it comes after, to finish", blocker->name);
        break;
    case STAGE_WAITS_SUCCESS:
        buffer_printf(&out, "%s, which it comes after, to run again and succeed", blocker->name);
        break;
    case STAGE_WAITS_ROUND:
        buffer_printf(&out, "%s to finish the last round", blocker->name);
        break;
    case STAGE_WAITS_STALE:
        say_what_makes_stale(stage, &out);
        break;
    case STAGE_WAITS_PAUSE:
        if (progress->failures)
            buffer_printf(&out, "retry %u of %u", progress->failures, stage->retries);
        buffer_printf(&out, "%s, in %s", out.size ? "" : "another try to start it",
                      time_until(progress->not_before, (char[32]){0}));
        break;
    case STAGE_WAITS_PLACE:
        buffer_printf(&out, "a place: %zu %s may run at once (max_jobs)", stages_places(&jobs.stages),
                      stages_places(&jobs.stages) == 1 ? "job" : "jobs");
        break;
    case STAGE_WAITS_GPU_LOAD:
        buffer_printf(&out, "a place: %d jobs for each GPU are taking turns already", STAGES_LOAD_PER_GPU);
        break;
    case STAGE_WAITS_OWNERS:
        buffer_text(&out, "the exclusive jobs before it to leave enough GPUs");
        break;
    case STAGE_WAITS_DRAINED:
        buffer_text(&out, "a drained GPU, which 'gpudoze drain --undo' puts back in use");
        break;
    }
    return json_string(buffer_string(&out));
}

/* In seconds since 1970, whole, since reals are printed to six digits. */
static json_t *time_json(int64_t time)
{
    return time ? json_integer(time / SECOND) : json_null();
}

json_t *job_describe(const struct user_job *job)
{
    const struct stage *stage = &job->stage;
    const struct stage_progress *progress = &stage->progress;
    const struct workload *workload = job_workload(job);
    int64_t lasted = progress->running ? later(clock_wall() - progress->began, 0) : progress->lasted;
    json_t *status = progress->verdict || progress->failures ? json_integer(progress->status) : json_null();
    json_t *entry = json_pack("{ss ss sI so ss? so so sI si ss? sO? sO? sO? so so so so so}",               //
                              "name", job->name,                                                            //
                              "state", job_state_name(progress),                                            //
                              "uid", (json_int_t)stage->user,                                               //
                              "waiting", waiting_json(job, workload),                                       //
                              "result", verdict_name(progress->verdict),                                    //
                              "status", status,                                                             //
                              "note", *job->note ? text_json(span_of(job->note)) : json_null(),             //
                              "runs", (json_int_t)progress->runs,                                           //
                              "retries", (int)stage->retries,                                               //
                              "workload", workload ? workload->spec.name : NULL,                            //
                              "command", json_object_get(job->request, "line"),                             //
                              "after", json_object_get(job->request, "after"),                              //
                              "inputs", json_object_get(job->request, "inputs"),                            //
                              "every", stage->every ? json_real(clock_seconds(stage->every)) : json_null(), //
                              "submitted", time_json(stage->submitted),                                     //
                              "started", time_json(progress->began),                                        //
                              "finished", time_json(progress->finished),                                    //
                              "seconds", progress->runs ? json_real(clock_seconds(lasted)) : json_null());
    json_object_set_new(entry, "priority", json_integer(stage->terms.priority));
    json_object_set_new(entry, "team", *stage->terms.team ? text_json(span_of(stage->terms.team)) : json_null());
    return entry;
}

static int by_submission(const void *first, const void *second)
{
    int64_t a = (*(struct user_job *const *)first)->stage.submitted,
            b = (*(struct user_job *const *)second)->stage.submitted;
    return (a > b) - (a < b);
}

struct buffer jobs_in_order(uid_t user, bool everyones)
{
    struct buffer list = {0};
    JOBS_EACH (job)
        if (everyones || job->stage.user == user)
            *BUFFER_PUSH(&list, struct user_job *) = job;
    if (list.size)
        qsort(list.bytes, BUFFER_COUNT(&list, struct user_job *), sizeof(struct user_job *), by_submission);
    return list;
}

void jobs_describe(json_t *status, uid_t caller)
{
    json_t *entries = json_array();
    AUTO(buffer_free) struct buffer list = jobs_in_order(caller, caller == 0);
    for (size_t i = 0; i < BUFFER_COUNT(&list, struct user_job *); i++) {
        const struct user_job *job = BUFFER_ITEMS(&list, struct user_job *)[i];
        json_t *entry = job_describe(job);
        if (!stage_at_rest(&job->stage) && !job_workload(job))
            json_array_append_new(json_object_get(status, "workloads"),
                                  json_pack("{ss ss sI s[] sn s[] sO}", "name", job->name, "state",
                                            job_state_name(&job->stage.progress), "uid", (json_int_t)job->stage.user,
                                            "gpus", "pid", "pids", "waiting", json_object_get(entry, "waiting")));
        json_array_append_new(entries, entry);
    }
    json_object_set_new(status, "jobs", entries);
}
