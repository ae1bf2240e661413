#include "cli/jobs.h"

#include "base/install.h"
#include "daemon/job/log.h"

static void print_result(const json_t *job)
{
    if (json_is_text(job, "result", "failed"))
        printf("failed with status %d", (int)json_count(job, "status"));
    else
        printf("%s%s", json_is_text(job, "result", "succeeded") ? "" : "was ", json_text(job, "result"));
}

void job_print_line(const json_t *job)
{
    printf("%s ", json_text(job, "name"));
    if (json_text(job, "result") && !json_is_true(json_object_get(job, "awaited"))) {
        print_result(job);
        fputs(job_has_ended(job) ? "" : ", and ", stdout);
    }
    if (!job_has_ended(job))
        printf("is %s", json_text(job, "state"));
    if (json_text(job, "waiting"))
        printf(", waiting for %s", json_text(job, "waiting"));
    if (json_text(job, "note"))
        printf(": %s", json_text(job, "note"));
    putchar('\n');
}

bool jobs_submitted(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" JOB_LOGS, install_dir());
    return access(geteuid() ? job_log_path("", geteuid(), path) : path, F_OK) == 0;
}
