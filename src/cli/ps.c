#include "base/install.h"
#include "base/units.h"
#include "base/util.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/jobs.h"
#include "daemon/job/store.h"
#include "daemon/record.h"

#include <errno.h>

static const char *bytes_cell(const json_t *object, const char *key, char text[static 32])
{
    return json_is_integer(json_object_get(object, key)) ? size_format(text, json_count(object, key)) : "unknown";
}

#define BYTES(object, key) bytes_cell(object, key, (char[32]){0})

/* Only where they are not the defaults. */
static void print_terms(const json_t *workload)
{
    AUTO(buffer_free) struct buffer text = {0};
    int priority = (int)json_integer_value(json_object_get(workload, "priority"));
    if (priority != (json_text(workload, "service") ? PRIORITY_SERVICE : PRIORITY_BATCH))
        buffer_printf(&text, ", priority %d", priority);
    if (json_text(workload, "team"))
        buffer_printf(&text, ", team %s%s", json_text(workload, "team"),
                      json_is_true(json_object_get(workload, "guaranteed")) ? " (guaranteed)" : "");
    if (json_is_true(json_object_get(workload, "exclusive")))
        buffer_text(&text, ", exclusive");
    if (json_is_true(json_object_get(workload, "moving")))
        buffer_text(&text, ", moving to another GPU");
    if (text.size)
        printf("    %s\n", buffer_string(&text) + 2);
}

static void print_workload(const json_t *workload, int name_width)
{
    char gpus[64] = "", state[32];
    size_t i;
    json_t *gpu;
    json_array_foreach (json_object_get(workload, "gpus"), i, gpu)
        snprintf(strchr(gpus, '\0'), sizeof gpus - strlen(gpus), "%s%d", i ? "," : "", (int)json_integer_value(gpu));
    snprintf(state, sizeof state, "%s%s", json_text(workload, "state"),
             json_is_true(json_object_get(workload, "held"))     ? " (held)"
             : json_is_true(json_object_get(workload, "frozen")) ? ", frozen"
                                                                 : "");
    printf("%-*s  %7d  %-16s  %-4s %9s  %9s  %9s  %9s\n", name_width, json_text(workload, "name"),
           (int)json_count(workload, "pid"), state, *gpus ? gpus : "-", BYTES(workload, "bytes_total"),
           BYTES(workload, "bytes_resident"), BYTES(workload, "bytes_image"), BYTES(workload, "bytes_spilled"));
    print_terms(workload);
    if (json_text(workload, "waiting"))
        printf("    waiting for %s\n", json_text(workload, "waiting"));
    if (json_text(workload, "limit"))
        printf("    limit: %s\n", json_text(workload, "limit"));
}

static size_t name_width(const json_t *list, const char *title)
{
    size_t i, width = strlen(title);
    json_t *item;
    json_array_foreach (list, i, item)
        width = greater(width, strlen(json_text(item, "name")));
    return width;
}

static void print_services(const json_t *list)
{
    static const char *const notes[][2] = {{"delay", "it "}, {"last_failure", "last failure: "}, {"advice", ""}};
    int width = (int)name_width(list, "SERVICE");
    printf("%-*s  %-8s  %8s  %7s  %9s  %8s  %5s  %9s\n", width, "SERVICE", "STATE", "REPLICAS", "WAITING", "IN FLIGHT",
           "REQUESTS", "WAKES", "NEEDS");
    size_t i;
    json_t *service;
    json_array_foreach (list, i, service) {
        printf("%-*s  %-8s  %8zu  %7ju  %9ju  %8ju  %5ju  %9s\n", width, json_text(service, "name"),
               json_text(service, "state"), json_array_size(json_object_get(service, "replicas")),
               (uintmax_t)json_count(service, "waiting"), (uintmax_t)json_count(service, "in_flight"),
               (uintmax_t)json_count(service, "requests"), (uintmax_t)json_count(service, "wakes"),
               BYTES(service, "memory_need"));
        for (size_t note = 0; note < COUNT(notes); note++)
            if (json_text(service, notes[note][0]))
                printf("    %s%s\n", notes[note][1], json_text(service, notes[note][0]));
    }
    putchar('\n');
}

static void print_teams(const json_t *list)
{
    static const char *const keys[] = {"guarantee", "using", "borrowing", "waiting"};
    int width = (int)name_width(list, "TEAM");
    printf("%-*s  %9s  %9s  %9s  %9s  (in GPUs)\n", width, "TEAM", "GUARANTEE", "USING", "BORROWING", "WAITING");
    size_t i;
    json_t *team;
    json_array_foreach (list, i, team) {
        printf("%-*s", width, json_text(team, "name"));
        for (size_t key = 0; key < COUNT(keys); key++)
            printf("  %9.2f", json_number_value(json_object_get(team, keys[key])));
        putchar('\n');
    }
    putchar('\n');
}

static void print_status(const json_t *status)
{
    const json_t *workloads = json_object_get(status, "workloads"), *served = json_object_get(status, "services");
    size_t i, width = name_width(workloads, "NAME");
    json_t *item;
    if (json_array_size(served))
        print_services(served);
    jobs_print(status);
    if (json_array_size(workloads))
        printf("%-*s  %7s  %-16s  %-4s %9s  %9s  %9s  %9s\n", (int)width, "NAME", "PID", "STATE", "GPU", "MEMORY",
               "ON GPU", "IN RAM", "ON DISK");
    else
        printf("No workloads. Start one with %s'gpudoze run -- COMMAND'.\n",
               json_array_size(served) ? "a request, or with " : "");
    json_array_foreach (workloads, i, item)
        print_workload(item, (int)width);
    putchar('\n');
    if (json_array_size(json_object_get(status, "teams")))
        print_teams(json_object_get(status, "teams"));
    json_array_foreach (json_object_get(status, "gpus"), i, item)
        printf("GPU %zu: %s%s%s, %s free of %s; gpudoze itself takes %s\n", i, json_text(item, "name"),
               json_is_true(json_object_get(item, "dedicated")) ? ", dedicated" : "",
               json_is_true(json_object_get(item, "drained")) ? ", drained" : "", BYTES(item, "free"),
               BYTES(item, "total"), BYTES(item, "mover"));
}

static int without_daemon(bool json, struct error *err)
{
    size_t left = greater(records_count_alive(), store_count_live());
    if (left) {
        error_set(err, ECONNREFUSED, "no daemon is running in %s, and %zu %s left; start one with 'gpudoze daemon'",
                  install_dir(), left, left == 1 ? "workload is" : "workloads are");
        return complain(EXIT_FAILURE, err);
    }
    json_auto_t *nothing = json_pack("{sb sn s[] s[] s[] s[]}", "simulated", install_simulation() != NULL, "daemon",
                                     "gpus", "workloads", "services", "teams");
    json_object_set_new(nothing, "jobs", json_array());
    if (json)
        print_json(nothing);
    else
        printf("No workloads, and no daemon is running. Start both with 'gpudoze run -- COMMAND'.\n");
    return EXIT_SUCCESS;
}

static int ps(const struct invocation *invocation)
{
    struct error err;
    json_auto_t *status = NULL;
    if (install_settle(&err) < 0 ||
        daemon_ask(json_pack("{ss}", "command", "ps"), DAEMON_IF_RUNNING, &status, &err) < 0)
        return err.code == ECONNREFUSED ? without_daemon(flag(invocation, "json"), &err) : complain(EXIT_FAILURE, &err);
    if (flag(invocation, "json"))
        print_json(status);
    else
        print_status(status);
    return EXIT_SUCCESS;
}

const struct subcommand ps_command = {
    .name = "ps",
    .summary = "Lists the services, the jobs, the workloads and the GPUs",
    .flags = {JSON_FLAG},
    .run = ps,
};
