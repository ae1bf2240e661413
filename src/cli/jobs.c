#include "cli/jobs.h"

#include "base/clock.h"
#include "base/install.h"
#include "base/units.h"
#include "daemon/job/log.h"

#define ENDED_SHOWN 10
#define COMMAND_SHOWN 60

static bool is(const json_t *job, const char *key, const char *value)
{
    return json_text(job, key) && strcmp(json_text(job, key), value) == 0;
}

bool job_has_ended(const json_t *job)
{
    return is(job, "result", json_text(job, "state"));
}

static void print_result(const json_t *job)
{
    if (is(job, "result", "failed"))
        printf("failed with status %d", (int)json_count(job, "status"));
    else
        printf("%s%s", is(job, "result", "succeeded") ? "" : "was ", json_text(job, "result"));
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

/* On one line, and cut between characters. */
static void print_command(const char *command)
{
    for (size_t shown = 0; command && *command; command++) {
        if ((*command & 0xc0) != 0x80 && shown++ == COMMAND_SHOWN) {
            fputs("...", stdout);
            break;
        }
        putchar((unsigned char)*command < ' ' || *command == 0x7f ? ' ' : *command);
    }
    putchar('\n');
}

static void print_row(const json_t *job, int width)
{
    char status[16] = "-", time[32] = "-";
    const json_t *seconds = json_object_get(job, "seconds");
    if (json_is_integer(json_object_get(job, "status")))
        snprintf(status, sizeof status, "%d", (int)json_count(job, "status"));
    if (json_is_number(seconds))
        duration_format(time, (int64_t)(json_number_value(seconds) * 1000) * MILLISECOND);
    printf("%-*s  %-9s  %5ju  %6s  %8s  ", width, json_text(job, "name"), json_text(job, "state"),
           (uintmax_t)json_count(job, "runs"), status, time);
    print_command(json_text(job, "command"));
    /* The table of workloads says what a running one waits for. */
    if (json_text(job, "waiting") && !json_text(job, "workload"))
        printf("    waiting for %s\n", json_text(job, "waiting"));
    if (json_text(job, "note"))
        printf("    %s\n", json_text(job, "note"));
}

void jobs_print(const json_t *status)
{
    json_t *list = json_object_get(status, "jobs"), *workloads = json_object_get(status, "workloads"), *job;
    for (size_t i = json_array_size(workloads); i--;)
        if (json_is_null(json_object_get(json_array_get(workloads, i), "pid")))
            json_array_remove(workloads, i);
    size_t i, ended = 0, width = strlen("JOB");
    json_array_foreach (list, i, job) {
        ended += job_has_ended(job);
        width = greater(width, strlen(json_text(job, "name")));
    }
    if (!json_array_size(list))
        return;
    printf("%-*s  %-9s  %5s  %6s  %8s  %s\n", (int)width, "JOB", "STATE", "RUNS", "STATUS", "TIME", "COMMAND");
    size_t hidden = excess(ended, ENDED_SHOWN), passed = 0;
    json_array_foreach (list, i, job)
        if (!job_has_ended(job) || passed++ >= hidden)
            print_row(job, (int)width);
    if (hidden)
        printf("and %zu that %s ended, which --json lists\n", hidden, hidden == 1 ? "has" : "have");
    putchar('\n');
}

bool jobs_submitted(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" JOB_LOGS, install_dir());
    return access(geteuid() ? job_log_path("", geteuid(), path) : path, F_OK) == 0;
}
