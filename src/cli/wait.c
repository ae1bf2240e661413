#include "base/clock.h"
#include "base/install.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/jobs.h"

#include <errno.h>

#define EXIT_TIMEOUT 124 /* as timeout(1) has it */
#define RECONNECT_INTERVAL (50 * MILLISECOND)

/* Returns whether there is one. */
static bool start_daemon(void)
{
    static bool told;
    struct error err;
    json_auto_t *reply = NULL;
    if (daemon_ask(json_pack("{ss sb}", "command", "wait", "peek", true), DAEMON_START, &reply, &err) == 0)
        return true;
    /* A user of root's daemon cannot start one. */
    if (!told)
        fprintf(stderr, "gpudoze: waiting for a daemon: %s\n", err.text);
    told = true;
    return false;
}

static int ask_until_answered(json_t *request, int64_t until, json_t **reply, struct error *err)
{
    for (int64_t absent_since = 0;; clock_sleep(RECONNECT_INTERVAL)) {
        int64_t asked_at = clock_now();
        if (daemon_ask(json_incref(request), DAEMON_IF_RUNNING, reply, err) == 0)
            return 0;
        if (err->code != ECONNREFUSED && err->code != ECONNRESET)
            return -1;
        if (!jobs_submitted())
            return error_set(err, ENOENT, "no job has been submitted in %s", install_dir());
        if (err->code == ECONNRESET || clock_now() - asked_at > RECONNECT_INTERVAL)
            absent_since = clock_now();
        if (clock_now() - absent_since > RESTART_PATIENCE) {
            bool started = start_daemon();
            absent_since = clock_now();
            if (started)
                continue;
        }
        if (clock_wall() > until)
            return error_set(err, ETIMEDOUT, "timed out with no daemon running in %s", install_dir());
    }
}

static int report(const json_t *reply, bool as_json)
{
    int status = EXIT_SUCCESS;
    size_t i;
    json_t *job;
    json_array_foreach (json_object_get(reply, "jobs"), i, job) {
        status = status ? status : (int)json_count(job, "status");
        if (!as_json)
            job_print_line(job);
    }
    if (as_json)
        print_json(reply);
    if (!json_is_true(json_object_get(reply, "timed_out")))
        return status;
    fflush(stdout);
    return complain(EXIT_TIMEOUT, &(struct error){ETIMEDOUT, "timed out; the jobs go on"});
}

static int wait_for_jobs(const struct invocation *invocation)
{
    struct error err;
    int64_t timeout = 0;
    const char *given = flag(invocation, "timeout");
    if (given && duration_parse(given, &timeout, &err) < 0 && error_wrap(&err, "--timeout") < 0)
        return complain(EXIT_USAGE, &err);
    int64_t until = given ? clock_wall() + timeout : NEVER;
    json_auto_t *reply = NULL, *request = json_pack("{ss s[] so*}", "command", "wait", "names", "until",
                                                    given ? json_integer(until) : NULL);
    for (char **name = invocation->operands; *name; name++)
        json_array_append_new(json_object_get(request, "names"), text_json(span_of(*name)));
    if (install_settle(&err) < 0 || ask_until_answered(request, until, &reply, &err) < 0) {
        if (err.code != ENOENT || *invocation->operands)
            return complain(err.code == ETIMEDOUT ? EXIT_TIMEOUT : EXIT_FAILURE, &err);
        reply = json_pack("{sb s[]}", "timed_out", false, "jobs");
    }
    return report(reply, flag(invocation, "json"));
}

const struct subcommand wait_command = {
    .name = "wait",
    .operands = "[JOB...]",
    .summary = "Waits for jobs, or for all of yours, and exits with the status of the first that has not succeeded",
    .flags = {{"timeout", "TIME", "give up after this long, with status 124"}, JSON_FLAG},
    .run = wait_for_jobs,
};
