#include "product.h"

#include "base/install.h"
#include "base/process.h"
#include "base/units.h"
#include "bench.h"
#include "cli/client.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#define POLL_INTERVAL (5 * MILLISECOND)
#define IDLE (100 * MILLISECOND)
#define EXIT_PATIENCE MINUTE

/* Only the benchmark parks anything, a swap waits out nobody's turn, and no time spent on a disk passes for RAM's. */
static const char settings[] = "park_after: 1d\nturn: 0\nspill_dir: none\n";

static int status_ask(json_t **status, struct error *err)
{
    if (bench.interrupted)
        return error_set(err, EINTR, "interrupted");
    return daemon_ask(json_pack("{ss}", "command", "ps"), DAEMON_IF_RUNNING, status, err);
}

static int file_create(const char *name, int flags, char path[static PATH_MAX], struct error *err)
{
    snprintf(path, PATH_MAX, "%s/%s", install_dir(), name);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
    return fd < 0 ? error_errno(err, "cannot write %s", path) : fd;
}

int product_start(pid_t *daemon, struct error *err)
{
    char gpudoze[PATH_MAX], config_path[PATH_MAX], log_path[PATH_MAX];
    AUTO(fd_close) int config = file_create("config.yaml", O_TRUNC, config_path, err);
    AUTO(fd_close) int log = file_create("daemon.log", O_APPEND, log_path, err);
    if (config < 0 || log < 0 || install_path(BUILD_ROOT "gpudoze", gpudoze, err) < 0)
        return -1;
    dprintf(config, "%s", settings);
    char *argv[] = {gpudoze, "daemon", "--config", config_path, NULL};
    if (process_spawn(&(struct spawn){argv, NULL, {-1, log, log}}, daemon, err) < 0)
        return -1;

    struct process_info info;
    for (int64_t deadline = clock_now() + PATIENCE; clock_now() < deadline && process_inspect(*daemon, &info);
         clock_sleep(POLL_INTERVAL)) {
        json_auto_t *status = NULL;
        if (status_ask(&status, err) == 0)
            return 0;
        if (err->code != ECONNREFUSED)
            return -1;
    }
    return error_set(err, EIO, "the daemon does not start; see %.200s", log_path);
}

void product_stop(pid_t *daemon)
{
    if (!*daemon)
        return;
    process_end_tree(*daemon, EXIT_PATIENCE);
    waitpid(*daemon, NULL, 0);
    *daemon = 0;
}

int product_run(struct child *child, const char *name, bool idles, struct error *err)
{
    return child_open(child, name, idles ? duration_text(IDLE) : "1d", err);
}

int product_move(const char *name, const char *state, json_t **reply, struct error *err)
{
    return daemon_ask(json_pack("{ss ss ss*}", "command", state ? "suspend" : "resume", "target", name, "to", state),
                      DAEMON_IF_RUNNING, reply, err);
}

static json_t *entry_of(const json_t *status, const char *name)
{
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(status, "workloads"), i, entry)
        if (strcmp(json_text(entry, "name"), name) == 0)
            return entry;
    return NULL;
}

int product_await(const char *name, const char *state, json_t **entry, struct error *err)
{
    for (int64_t deadline = clock_now() + PATIENCE;; clock_sleep(POLL_INTERVAL)) {
        json_auto_t *status = NULL;
        if (status_ask(&status, err) < 0)
            return -1;
        json_t *found = entry_of(status, name);
        if (!found)
            return error_set(err, ESRCH, "%s has ended", name);
        if (strcmp(json_text(found, "state"), state) == 0) {
            if (entry)
                *entry = json_incref(found);
            return 0;
        }
        const char *limit = json_text(found, "limit");
        if (clock_now() > deadline)
            return error_set(err, ETIMEDOUT, "%s is still not %s: %s", name, state, limit ? limit : "no reason given");
    }
}

int product_await_saved(const char *name, struct error *err)
{
    /* No save can begin sooner, and until then `ps` may still be showing the one before. */
    clock_sleep(IDLE);
    return product_await(name, "saved", NULL, err);
}
