#include "daemon/service/logs.h"
#include "base/clock.h"
#include "base/install.h"
#include "cli/command.h"

#include <errno.h>
#include <fcntl.h>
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

static int logs(const struct invocation *invocation)
{
    struct error err;
    char name[SPEC_NAME_SIZE], path[PATH_MAX];
    if (install_settle(&err) < 0)
        return complain(EXIT_FAILURE, &err);
    log_name(invocation->operands[0], name);
    AUTO(fd_close) int log = open(log_path(name, path), O_RDONLY | O_CLOEXEC);
    if (log < 0) {
        if (errno == ENOENT)
            error_set(&err, ENOENT, "no service named '%.64s' has been started; 'gpudoze ps' lists them",
                      invocation->operands[0]);
        else
            error_errno(&err, "cannot read %s", path);
        return complain(EXIT_FAILURE, &err);
    }
    for (;; clock_sleep(FOLLOW_INTERVAL)) {
        while (print_some(log))
            continue;
        if (fflush(stdout) != 0 || ferror(stdout)) {
            error_errno(&err, "cannot print the log");
            return complain(EXIT_FAILURE, &err);
        }
        if (!flag(invocation, "follow"))
            return EXIT_SUCCESS;
    }
}

const struct subcommand logs_command = {
    .name = "logs",
    .operands = "SERVICE",
    .summary = "Prints what a service has written; a further replica goes by its workload's name",
    .flags = {{"follow", NULL, "go on printing as it writes"}},
    .run = logs,
};
