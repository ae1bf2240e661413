#include "base/process.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/syscall.h>

/* Fields of /proc/PID/stat, counted from the state, which follows the command. */
enum { FIELD_PARENT = 1, FIELD_GROUP = 2, FIELD_TERMINAL_GROUP = 5, FIELD_THREADS = 17, FIELD_STARTED = 19 };

static uint64_t stat_field(const char *fields, int index)
{
    for (; index > 0 && fields; index--)
        fields = strchr(fields + 1, ' ');
    return fields ? strtoull(fields, NULL, 10) : 0;
}

bool process_inspect(pid_t pid, struct process_info *info)
{
    char stat[1024], status[2048];
    uint64_t uid, leader;
    if (!file_read(stat, sizeof stat, "/proc/%d/stat", pid) ||
        !file_read(status, sizeof status, "/proc/%d/status", pid) || !text_number(status, "Uid:", &uid) ||
        !text_number(status, "Tgid:", &leader))
        return false;
    const char *open = strchr(stat, '('), *close = strrchr(stat, ')');
    if (!open || !close || !close[1])
        return false;
    const char *fields = close + 2;
    /* A first thread that has left shows as a zombie while the others run on. */
    if ((*fields == 'Z' || *fields == 'X') && stat_field(fields, FIELD_THREADS) <= 1)
        return false;
    *info = (struct process_info){
        .id = {pid, stat_field(fields, FIELD_STARTED)},
        .parent = (pid_t)stat_field(fields, FIELD_PARENT),
        .uid = (uid_t)uid,
        .leader = (pid_t)leader,
        .stopped = *fields == 'T',
        .foreground = stat_field(fields, FIELD_GROUP) == stat_field(fields, FIELD_TERMINAL_GROUP),
    };
    snprintf(info->command, sizeof info->command, "%.*s", (int)(close - open - 1), open + 1);
    return true;
}

bool process_alive(struct process process)
{
    struct process_info info;
    return process_inspect(process.pid, &info) && info.id.started == process.started;
}

bool process_stopped(struct process process)
{
    struct process_info info;
    return process_inspect(process.pid, &info) && info.id.started == process.started && info.stopped;
}

bool process_may_map(pid_t pid, const char *name)
{
    char line[4200];
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    AUTO(file_close) FILE *maps = fopen(line, "re");
    while (maps && fgets(line, sizeof line, maps))
        if (strstr(line, name))
            return true;
    return !maps;
}

int process_watch(struct process process)
{
    AUTO(fd_close) int fd = (int)syscall(SYS_pidfd_open, process.pid, 0);
    return process_alive(process) ? fd_steal(&fd) : -1;
}

void process_signal(struct process process, int signal)
{
    if (process_alive(process))
        kill(process.pid, signal);
}

size_t process_tree(pid_t root, struct process_info *tree, size_t most)
{
    if (most == 0 || !process_inspect(root, &tree[0]))
        return 0;
    struct dirent **names;
    int listed = scandir("/proc", &names, NULL, NULL);
    if (listed < 0)
        return 1;
    AUTO(memory_free) struct process_info *all = must_calloc((size_t)listed, sizeof *all);
    size_t total = 0;
    for (int i = 0; i < listed; i++) {
        pid_t pid = (pid_t)strtol(names[i]->d_name, NULL, 10);
        total += pid > 0 && process_inspect(pid, &all[total]);
        free(names[i]);
    }
    free((void *)names);

    size_t count = 1;
    for (size_t parent = 0; parent < lesser(count, most); parent++)
        for (size_t i = 0; i < total; i++)
            if (all[i].parent == tree[parent].id.pid && count++ < most)
                tree[count - 1] = all[i];
    return count;
}

void process_end_tree(pid_t root, int64_t patience)
{
    struct process_info tree[128];
    size_t count = lesser(process_tree(root, tree, COUNT(tree)), COUNT(tree));
    if (count)
        process_signal(tree[0].id, SIGTERM);
    int64_t deadline = clock_now() + patience;
    for (size_t i = 0; i < count; i++) {
        while (process_alive(tree[i].id) && clock_now() < deadline)
            clock_sleep(2 * MILLISECOND);
        process_signal(tree[i].id, SIGKILL);
    }
}

static char **environment_with(const char *setting)
{
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    char **copy = (char **)must_calloc(count + 2, sizeof *copy);
    for (size_t i = 0; i < count; i++)
        if (!setting || strncmp(environ[i], setting, strcspn(setting, "=") + 1) != 0)
            copy[kept++] = environ[i];
    copy[kept] = (char *)setting;
    return copy;
}

int process_spawn(const struct spawn *spawn, pid_t *pid, struct error *err)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (int fd = 0; fd < 3; fd++)
        if (spawn->stdio[fd] >= 0)
            posix_spawn_file_actions_adddup2(&files, spawn->stdio[fd], fd);
    posix_spawn_file_actions_addclosefrom_np(&files, 3);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    char **environment = environment_with(spawn->setting);
    int code = posix_spawn(pid, spawn->argv[0], &files, &attributes, spawn->argv, environment);
    free((void *)environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    errno = code;
    return code ? error_errno(err, "cannot start %s", spawn->argv[0]) : 0;
}
