#include "ramp/copy.h"

#include "base/clock.h"
#include "base/install.h"
#include "daemon/service/logs.h"
#include "wire/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define STOP_PATIENCE (5 * SECOND)

/* process_spawn() cannot tie a child's life to ours. A stop that comes early stays pending until the keeper looks. */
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
    AUTO(fd_close) int plan = memfd_create("plan", MFD_CLOEXEC), log = memfd_create(name, MFD_CLOEXEC);
    if (plan < 0 || log < 0 || fcntl(log, F_SETFL, O_APPEND) < 0)
        return error_errno(err, "cannot start %s", name);
    const char *first[] = {gpudoze, "run", "--name", name};
    for (size_t i = 0; i < COUNT(first); i++)
        dprintf(plan, "%c%s%c", PLAN_COMMAND, first[i], '\0');
    snprintf(digits, sizeof digits, "%u", number);
    for (size_t i = 0; i < words->count; i++) {
        AUTO(buffer_free) struct buffer word = {0};
        text_expand(&word, words->items[i], "COPY", digits);
        dprintf(plan, "%c%s%c", PLAN_COMMAND, buffer_string(&word), '\0');
    }
    dprintf(plan, "%cCUDA_VISIBLE_DEVICES=%s%c", PLAN_ENVIRONMENT, gpu_uuid, '\0');
    dprintf(plan, "%c%jd%c", PLAN_TIMEOUT, (intmax_t)STOP_PATIENCE, '\0');
    dprintf(plan, "%cgo%c", PLAN_GO, '\0');
    lseek(plan, 0, SEEK_SET);
    pid_t owner = getpid(), pid = fork();
    if (pid == 0)
        become_keeper((char *[]){keeper, (char *)name, NULL}, owner, (int[]){plan, log, log});
    if (pid < 0)
        return error_errno(err, "cannot start %s", name);
    copy->keeper = pid;
    copy->log = fd_steal(&log);
    return 0;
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
