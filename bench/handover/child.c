#include "child.h"

#include "base/install.h"
#include "base/process.h"
#include "bench.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

int child_start(struct child *child, const char *name, const char *idle, struct error *err)
{
    char gpudoze[PATH_MAX], subject[PATH_MAX];
    int ends[2];
    if (install_path(BUILD_ROOT "gpudoze", gpudoze, err) < 0 || install_path("handover-subject", subject, err) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "cannot start a subject");
    AUTO(fd_close) int theirs = ends[1];
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE / SECOND},
               sizeof(struct timeval));
    child->channel = fdopen(ends[0], "r");

    char *alone[] = {subject, NULL};
    char *managed[] = {gpudoze, "run", "--name", (char *)name, "--idle", (char *)idle, "--", subject, NULL};
    if (process_spawn(&(struct spawn){name ? managed : alone, NULL, {theirs, theirs, -1}}, &child->pid, err) < 0)
        return -1;
    fd_close(&theirs);
    return child_ask(child, "start", NULL, err);
}

int child_open(struct child *child, const char *name, const char *idle, struct error *err)
{
    return child_start(child, name, idle, err) < 0 ? -1 : child_ask(child, "open", NULL, err);
}

void child_stop(struct child *child)
{
    if (child->pid && kill(child->pid, SIGKILL) == 0)
        while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    file_close(&child->channel);
    json_decref(child->reply);
    *child = (struct child){0};
}

void child_tell(struct child *child, const char *verb, json_t *arguments)
{
    json_auto_t *request = arguments ? arguments : json_object();
    json_object_set_new(request, "do", json_string(verb));
    AUTO(memory_free) char *line = json_dumps(request, JSON_COMPACT);
    /* If it has died, the missing answer says so. */
    dprintf(fileno(child->channel), "%s\n", line);
}

int child_hear(struct child *child, struct error *err)
{
    char line[1024];
    if (bench.interrupted || !fgets(line, sizeof line, child->channel))
        return error_set(err, EIO, bench.interrupted ? "interrupted" : "the subject has stopped answering");
    json_decref(child->reply);
    child->reply = json_loads(line, 0, NULL);
    const char *failure = child->reply ? json_text(child->reply, "error") : line;
    return failure ? error_set(err, EIO, "%s", failure) : 0;
}

int child_ask(struct child *child, const char *verb, json_t *arguments, struct error *err)
{
    child_tell(child, verb, arguments);
    return child_hear(child, err);
}

double child_number(const struct child *child, const char *key)
{
    return json_figure(child->reply, key);
}

int64_t child_ended(const struct child *child)
{
    return (int64_t)json_count(child->reply, "ended");
}

double child_seconds(const struct child *child)
{
    return clock_seconds(child_ended(child) - (int64_t)json_count(child->reply, "began"));
}
