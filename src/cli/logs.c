#include "daemon/service/logs.h"
#include "base/clock.h"
#include "base/install.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/jobs.h"
#include "daemon/job/log.h"
#include "daemon/job/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FOLLOW_INTERVAL (100 * MILLISECOND)

/* Skips what has been trimmed, and starts over if someone has emptied the log. */
static bool print_some(int log)
{
    static char bytes[64 * KIB];
    off_t at = lseek(log, 0, SEEK_CUR);
    struct stat file;
    if (fstat(log, &file) == 0 && file.st_size < at)
        at = lseek(log, 0, SEEK_SET);
    off_t data = lseek(log, at, SEEK_DATA);
    ssize_t size = data < 0 ? 0 : read(log, bytes, sizeof bytes);
    return size > 0 && fwrite(bytes, 1, (size_t)size, stdout) == (size_t)size;
}

/* Never waits, as it would for a FIFO: to root, the folder is another's. */
static int open_job_log(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

/* The caller's own, or for root anyone's. Fails with ENOENT if there is none. */
static int find_job_log(const char *name, struct error *err)
{
    char path[PATH_MAX];
    if (!spec_name_valid(name))
        return error_set(err, ENOENT, "no job has that name");
    AUTO(fd_close) int log = open_job_log(job_log_path(name, geteuid(), path));
    if (log >= 0 || errno != ENOENT || geteuid() != 0)
        return log < 0 ? error_errno(err, "cannot read %s", path) : fd_steal(&log);
    snprintf(path, sizeof path, "%s/" JOB_LOGS, install_dir());
    DIR *users = opendir(path);
    size_t matches = 0;
    for (const struct dirent *user; users && (user = readdir(users));) {
        int found = open_job_log(job_log_path(name, (uid_t)strtoul(user->d_name, NULL, 10), path));
        if (found >= 0 && matches++)
            close(found);
        else if (found >= 0)
            log = found;
    }
    if (users)
        closedir(users);
    return matches == 1 ? fd_steal(&log)
                        : error_set(err, matches ? EINVAL : ENOENT,
                                    "several users have a job named '%s': act as the one that you mean", name);
}

static int find_log(const char *given, bool *of_job, struct error *err)
{
    char name[SPEC_NAME_SIZE], path[PATH_MAX];
    struct stat ours, theirs;
    log_name(given, name);
    AUTO(fd_close) int job = find_job_log(given, err);
    if (job < 0 && err->code != ENOENT)
        return -1;
    AUTO(fd_close) int service = open(log_path(name, path), O_RDONLY | O_CLOEXEC);
    if (job < 0 && service < 0)
        return errno == ENOENT || errno == EACCES
                   ? error_set(err, ENOENT,
                               "you have no such job, and no service named '%.64s' has been started; what "
                               "'gpudoze run' starts has no log",
                               given)
                   : error_errno(err, "cannot read %s", path);
    /* The name may have passed from one to the other. */
    *of_job = job >= 0 &&
              (service < 0 || fstat(service, &theirs) < 0 || fstat(job, &ours) < 0 || ours.st_mtime >= theirs.st_mtime);
    return fd_steal(*of_job ? &job : &service);
}

/* A run keeps the log locked. Whether another will come only a daemon can say, so we give one time to come back. */
static bool job_goes_on(const char *name, int log)
{
    static int64_t absent_since;
    struct stat file;
    if (flock(log, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return true;
    flock(log, LOCK_UN);
    struct error err;
    json_auto_t *reply = NULL;
    if (daemon_ask(json_pack("{ss s[s] sb}", "command", "wait", "names", name, "peek", true), DAEMON_IF_RUNNING, &reply,
                   &err) < 0) {
        absent_since = absent_since ? absent_since : clock_now();
        return (err.code == ECONNREFUSED || err.code == ECONNRESET) && store_count_live() &&
               clock_now() - absent_since < RESTART_PATIENCE;
    }
    absent_since = 0;
    /* One that has been submitted under its name since has a log of its own. */
    return !job_has_ended(json_array_get(json_object_get(reply, "jobs"), 0)) && fstat(log, &file) == 0 && file.st_nlink;
}

static int logs(const struct invocation *invocation)
{
    struct error err;
    bool of_job = false;
    AUTO(fd_close) int log = install_settle(&err) < 0 ? -1 : find_log(invocation->operands[0], &of_job, &err);
    if (log < 0)
        return complain(EXIT_FAILURE, &err);
    for (;; clock_sleep(FOLLOW_INTERVAL)) {
        bool more = flag(invocation, "follow") && (!of_job || job_goes_on(invocation->operands[0], log));
        while (print_some(log))
            continue;
        if (fflush(stdout) != 0 || ferror(stdout)) {
            error_errno(&err, "cannot print the log");
            return complain(EXIT_FAILURE, &err);
        }
        if (!more)
            return EXIT_SUCCESS;
    }
}

const struct subcommand logs_command = {
    .name = "logs",
    .operands = "JOB|SERVICE",
    .summary = "Prints what a job or a service has written; a further replica goes by its workload's name",
    .flags = {{"follow", NULL, "go on printing as it writes, until a job ends"}},
    .run = logs,
};
