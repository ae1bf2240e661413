/* `stop` and `reload`. */
#include "base/install.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/jobs.h"
#include "daemon/record.h"

static int ask(json_t *request, bool may_start, json_t **reply)
{
    struct error err;
    if (install_settle(&err) < 0)
        json_decref(request);
    else if (daemon_ask(request,
                        may_start && (jobs_submitted() || records_count_alive()) ? DAEMON_START : DAEMON_IF_RUNNING,
                        reply, &err) == 0)
        return EXIT_SUCCESS;
    return complain(EXIT_FAILURE, &err);
}

static int stop(const struct invocation *invocation)
{
    json_auto_t *reply = NULL;
    char target[256];
    snprintf(target, sizeof target, "%s", invocation->operands[0]);
    int status =
        ask(json_pack("{ss ss sb}", "command", "stop", "target", target, "force", flag(invocation, "force") != NULL),
            true, &reply);
    if (reply && flag(invocation, "json"))
        print_json(reply);
    else if (json_text(reply, "result"))
        job_print_line(reply);
    else if (reply)
        printf("%s is stopped%s\n", json_text(reply, "name"),
               json_text(reply, "kind") ? "" : " until its next request");
    return status;
}

static int reload(const struct invocation *invocation)
{
    (void)invocation;
    json_auto_t *reply = NULL;
    int status = ask(json_pack("{ss}", "command", "reload"), false, &reply);
    if (reply)
        printf("Reloaded, with %ju service%s.\n", (uintmax_t)json_count(reply, "services"),
               json_count(reply, "services") == 1 ? "" : "s");
    return status;
}

const struct subcommand stop_command = {
    .name = "stop",
    .operands = "NAME|PID",
    .summary = "Cancels a job and those after it, ends a workload, or stops a service until its next request",
    .flags = {{"force", NULL, "kill it now, without waiting for it or for its requests"}, JSON_FLAG},
    .run = stop,
};

const struct subcommand reload_command = {
    .name = "reload",
    .summary = "Has the daemon read its configuration again, and says what is wrong with it",
    .run = reload,
};
