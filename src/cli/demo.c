/* Three services that cannot fit on one GPU together, asked in turn, under a daemon of their own. */
#include "base/clock.h"
#include "base/file.h"
#include "base/hostmem.h"
#include "base/install.h"
#include "base/process.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "nvidia/cards.h"
#include "wire/spec.h"

#include <errno.h>
#include <fcntl.h>

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define SIMULATED_GPU "1x1GiB"
#define ROUNDS 2
#define PATIENCE (2 * MINUTE)

struct service {
    char *name;
    pid_t pid;
    FILE *channel;
};

struct demo {
    bool quiet;
    char dir[32];
    const struct card *card;
    uint64_t size, weights; /* of each service */
    struct service services[3];
    json_t *handovers;
};

static volatile sig_atomic_t interrupted;

#define SAY(demo, ...) ((void)((demo)->quiet || (printf(__VA_ARGS__), fflush(stdout))))

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static int choose_gpu(struct demo *demo, struct error *err)
{
    static struct cards cards;
    if (!install_simulation() && cards_find(&cards, err) < 0) {
        SAY(demo, "No GPU was found, so this runs on the simulator.\n");
        setenv("GPUDOZE_SIMULATE", SIMULATED_GPU, 1);
    }
    if (install_settle(err) < 0 || (!cards.count && cards_find(&cards, err) < 0))
        return -1;
    uint64_t most = 0;
    for (const struct card *card = cards.items; card < cards.items + cards.count; card++) {
        uint64_t free;
        if (card_free(card, &free) && (!demo->card || free > most)) {
            demo->card = card;
            most = free;
        }
    }
    if (most < 64 * MIB)
        return error_set(err, ENOMEM, "the demo needs a GPU with at least 64 MiB free");
    setenv("CUDA_VISIBLE_DEVICES", demo->card->uuid, 1);
    demo->size = most * 59 / 100 / (2 * MIB) * (2 * MIB);
    /* Like a model server: weights, and a cache that takes the rest of its share. */
    demo->weights =
        lesser(demo->size / 3 * 2, lesser(hostmem_read(getpid()).spare / 4, 16 * GIB)) / (2 * MIB) * (2 * MIB);
    SAY(demo, "%s has %s free. Three services take %s each (%s of it weights), so no two fit.\n%s\n", demo->card->name,
        size_text(most), size_text(demo->size), size_text(demo->weights),
        install_simulation() ? "The times are simulated: they are this CPU's, not a GPU's.\n" : "");
    return 0;
}

static int answer_await(const struct service *service, struct error *err)
{
    char line[200];
    if (!fgets(line, sizeof line, service->channel))
        return error_set(err, EIO, interrupted ? "interrupted" : "%s has stopped answering", service->name);
    return strcmp(line, "ok\n") == 0
               ? 0
               : error_set(err, EILSEQ, "%s says: %.*s", service->name, (int)strcspn(line, "\n"), line);
}

static int ask(const struct service *service, const char *line, struct error *err)
{
    send(fileno(service->channel), line, strlen(line), MSG_NOSIGNAL);
    return answer_await(service, err);
}

static int service_start(const struct demo *demo, struct service *service, struct error *err)
{
    char gpudoze[PATH_MAX], program[PATH_MAX], size[24], weights[24];
    int ends[2];
    if (install_path("gpudoze", gpudoze, err) < 0 || install_path("gpudoze-demo-service", program, err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "cannot start a service");
    AUTO(fd_close) int theirs = ends[1];
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE / SECOND},
               sizeof(struct timeval));
    service->channel = fdopen(ends[0], "r");
    snprintf(size, sizeof size, "%ju", (uintmax_t)demo->size);
    snprintf(weights, sizeof weights, "%ju", (uintmax_t)demo->weights);
    char *argv[] = {gpudoze, "run", "--name", service->name, "--idle", "200ms", "--", program, size, weights, NULL};
    if (process_spawn(&(struct spawn){argv, NULL, {theirs, theirs, -1}}, &service->pid, err) < 0)
        return -1;
    fd_close(&theirs);
    return answer_await(service, err);
}

/* Waits until the service has gone idle and been saved, and gives its entry in `ps`. */
static int await_idle(const struct service *service, json_t **entry, struct error *err)
{
    for (int64_t deadline = clock_now() + PATIENCE; clock_now() < deadline && !interrupted;
         clock_sleep(20 * MILLISECOND)) {
        json_auto_t *status = NULL;
        if (daemon_ask(json_pack("{ss}", "command", "ps"), DAEMON_IF_RUNNING, &status, err) < 0)
            return -1;
        size_t i;
        json_t *workload;
        json_array_foreach (json_object_get(status, "workloads"), i, workload) {
            if (strcmp(json_text(workload, "name"), service->name) != 0)
                continue;
            if (strcmp(json_text(workload, "state"), "running") != 0)
                return *entry = json_incref(workload), 0;
            if (json_text(workload, "limit") && !strstr(json_text(workload, "limit"), "can be parked"))
                return error_set(err, ENOTSUP, "%s cannot be suspended: %s", service->name,
                                 json_text(workload, "limit"));
        }
    }
    return error_set(err, ETIMEDOUT, interrupted ? "interrupted" : "%s does not go idle", service->name);
}

static int hand_over(struct demo *demo, const struct service *from, const struct service *to, struct error *err)
{
    int64_t began = clock_now();
    if (ask(to, "request\n", err) < 0)
        return -1;
    int64_t duration = clock_now() - began;
    json_auto_t *entry = NULL;
    if (ask(to, "check\n", err) < 0 || await_idle(to, &entry, err) < 0)
        return -1;
    uint64_t copied = json_count(json_object_get(entry, "last_resume"), "bytes_copied");
    json_array_append_new(demo->handovers, json_pack("{ss ss sf sI}", "from", from->name, "to", to->name, "seconds",
                                                     clock_seconds(duration), "bytes_copied", (json_int_t)copied));
    SAY(demo, "  %-6s -> %-6s  answered after %-8s  copied %s%s\n", from->name, to->name, duration_text(duration),
        size_text(copied), install_simulation() ? "  (simulated)" : "");
    return 0;
}

static int perform(struct demo *demo, struct error *err)
{
    const size_t count = COUNT(demo->services);
    if (choose_gpu(demo, err) < 0)
        return -1;
    for (struct service *service = demo->services; service < demo->services + count; service++) {
        json_auto_t *entry = NULL;
        if (service_start(demo, service, err) < 0 || await_idle(service, &entry, err) < 0)
            return -1;
        SAY(demo, "  started %s\n", service->name);
    }
    SAY(demo, "\nEach request goes to a service that is off the GPU:\n\n");
    for (size_t i = 0; i < ROUNDS * count; i++)
        if (hand_over(demo, &demo->services[(i + count - 1) % count], &demo->services[i % count], err) < 0)
            return -1;
    SAY(demo, "\nEvery byte was intact after each of the %zu hand-overs.\n", json_array_size(demo->handovers));
    return 0;
}

static void clean_up(struct demo *demo)
{
    for (struct service *service = demo->services; service < demo->services + COUNT(demo->services); service++) {
        file_close(&service->channel);
        if (service->pid && kill(service->pid, SIGTERM) == 0)
            waitpid(service->pid, NULL, 0);
    }
    struct error err;
    json_auto_t *status = NULL;
    if (daemon_ask(json_pack("{ss}", "command", "ps"), DAEMON_IF_RUNNING, &status, &err) == 0)
        process_end_tree((pid_t)json_count(json_object_get(status, "daemon"), "pid"), PATIENCE);
    folder_remove(demo->dir);
}

static int demo(const struct invocation *invocation)
{
    struct error err;
    json_auto_t *handovers = json_array();
    struct demo demo = {.quiet = flag(invocation, "json") != NULL,
                        .dir = "/tmp/gpudoze-demo-XXXXXX",
                        .services = {{.name = "chat"}, {.name = "code"}, {.name = "vision"}},
                        .handovers = handovers};
    if (!mkdtemp(demo.dir) && error_errno(&err, "cannot make a folder in /tmp") < 0)
        return complain(EXIT_FAILURE, &err);
    setenv("GPUDOZE_DIR", demo.dir, 1);
    const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT(endings); i++)
        sigaction(endings[i], &(struct sigaction){.sa_handler = on_interrupt}, NULL);

    int result = perform(&demo, &err);
    clean_up(&demo);
    if (demo.quiet && (result == 0 || err.code == EILSEQ)) {
        json_auto_t *report = json_pack("{sb sb sO}", "simulated", install_simulation() != NULL, "intact", result == 0,
                                        "handovers", handovers);
        print_json(report);
    }
    return result < 0 ? complain(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}

const struct subcommand demo_command = {
    .name = "demo",
    .summary = "Runs three services that cannot fit on the GPU together, and times each hand-over",
    .flags = {JSON_FLAG},
    .run = demo,
};
