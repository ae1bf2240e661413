#include "ramp/copy.h"

#include "base/clock.h"
#include "base/install.h"
#include "daemon/keeper.h"
#include "daemon/service/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define STOP_PATIENCE (5 * SECOND)

/* keeper_start() cannot tie a child's life to ours. A stop that comes early stays pending until the keeper looks. */
static _Noreturn void become_keeper(char *const *argv, pid_t owner, const int stdio[static 3])
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGPIPE, SIG_DFL);
    signal(KEEPER_STOP, SIG_DFL);
    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(stdio[fd], fd);
    closefrom(3);
    if (prctl(PR_SET_PDEATHSIG, KEEPER_STOP) == 0 && getppid() == owner)
        execv(argv[0], argv);
    _exit(EXIT_FAILURE);
}

int copy_start(struct copy *copy, const char *name, unsigned number, const struct words *words, const char *gpu_uuid,
               struct error *err)
{
    char gpudoze[PATH_MAX], keeper[PATH_MAX], digits[16];
    if (install_path("gpudoze", gpudoze, err) < 0 || install_path("gpudoze-keeper", keeper, err) < 0)
        return -1;
    AUTO(buffer_free) struct buffer plan = {0};
    const char *first[] = {gpudoze, "run", "--name", name};
    for (size_t i = 0; i < COUNT(first); i++)
        plan_add(&plan, PLAN_COMMAND, "%s", first[i]);
    snprintf(digits, sizeof digits, "%u", number);
    for (size_t i = 0; i < words->count; i++) {
        AUTO(buffer_free) struct buffer word = {0};
        text_expand(&word, words->items[i], "COPY", digits);
        plan_add(&plan, PLAN_COMMAND, "%s", buffer_string(&word));
    }
    plan_add(&plan, PLAN_ENVIRONMENT, "CUDA_VISIBLE_DEVICES=%s", gpu_uuid);
    plan_add(&plan, PLAN_TIMEOUT, "%jd", (intmax_t)STOP_PATIENCE);

    int ends[2];
    AUTO(fd_close) int log = memfd_create(name, MFD_CLOEXEC);
    if (log < 0 || fcntl(log, F_SETFL, O_APPEND) < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "cannot start %s", name);
    AUTO(fd_close) int ours = ends[0], theirs = ends[1];
    pid_t owner = getpid(), pid = fork();
    if (pid == 0)
        become_keeper((char *[]){keeper, (char *)name, NULL}, owner, (int[]){theirs, log, log});
    if (pid < 0)
        return error_errno(err, "cannot start %s", name);
    *copy = (struct copy){pid, fd_steal(&log)};
    fd_close(&theirs);
    return keeper_go(ours, &plan, err);
}

static void forget(struct copy *copy)
{
    copy->keeper = 0;
    fd_close(&copy->log);
}

bool copy_ended(struct copy *copy, struct buffer *how)
{
    if (!copy->keeper || waitpid(copy->keeper, NULL, WNOHANG) == 0)
        return false;
    log_explain_file(copy->log, 0, NULL, how);
    forget(copy);
    return true;
}

void copy_dismiss(const struct copy *copy)
{
    if (copy->keeper)
        kill(copy->keeper, KEEPER_STOP);
}

void copy_await_end(struct copy *copy)
{
    if (!copy->keeper)
        return;
    TEMP_FAILURE_RETRY(waitpid(copy->keeper, NULL, 0));
    forget(copy);
}
